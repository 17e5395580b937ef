"""Calling a Keras model's layers in order, to make its forward pass."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any, NamedTuple

from ckptcodec.core import limits
from ckptcodec.errors import LimitExceededError
from ckptcodec.model import keras_functions, keras_order, ops
from ckptcodec.model.keras_call import LayerCall, Masked, NotSupportedError, Weights
from ckptcodec.model.keras_config import NETWORKS, Layer, damaged, leaves
from ckptcodec.model.keras_layers import KEEP_THE_MASK, ROWS
from ckptcodec.model.keras_model import KerasModel
from ckptcodec.model.nodes import Node, Value, product
from ckptcodec.tensors.sets import TensorSet

#: The settings that say nothing of what a trained layer computes.
IDLE_SETTING = re.compile(
    r".*(?:_initializer|_regularizer|_constraint)|name|trainable|dtype|batch_shape|seed|init"
    r"|input_(?:dim|length|shape)|synchronized|fused|autocast|(?:beta|gamma)_init|training"
    r"|renorm_(?:momentum|clipping)"
)
WRAPPERS = ("Bidirectional", "TimeDistributed", "TensorFlowOpLayer")
_MERGES = {"sum": "Add", "mul": "Mul", "ave": "Add"}


class Applied(NamedTuple):
    """One call of a layer. A layer of a nested model is named as in "base/conv1"."""

    name: str
    layer: Layer
    inputs: list[Value]
    outputs: list[Value]
    #: The names of the layers and the model's inputs that feed it.
    sources: list[str]
    call: LayerCall


class Network:
    """``cuts`` are the names of layers whose outputs are to be inputs of the model instead.

    ``shape_of`` may tell the shape of the output of a layer that we do not know, by its name.
    """

    def __init__(
        self,
        model: KerasModel,
        tensors: TensorSet,
        cuts: Container[str] = (),
        shape_of: Callable[[str], Any] = lambda name: None,
    ) -> None:
        self.weights, self._cuts, self._shape_of = Weights(model, tensors), cuts, shape_of
        self.calls: list[Applied] = []
        self.inputs: dict[str, Value] = {}
        self._file, self._sources = model.file, dict[int, str]()
        self._kept: list[Masked] = []  # so that no id in ``_sources`` is used again
        self._budget = (
            limits.MAX_INLINING * sum(1 for _ in model.network.walk()) + limits.SPARE_NODES
        )
        network = model.network
        try:
            given = list(map(self._input, keras_order.input_layers(network)))
            found = self._run(network, given, "")
            names = [ref.layer for ref in leaves(network.outputs)]
        except ops.MISFIT:
            raise damaged("its layers do not connect", self._file) from None
        self.outputs = {
            f"{name}:{i}" if name in names[:i] else name: each.value
            for i, (name, each) in enumerate(zip(names, found, strict=True))
        }
        #: If the model takes or returns a dict of several tensors, which has no order: its keys,
        #: in the order of ``inputs`` and of ``outputs``.
        self.input_keys, self.output_keys = (
            sorted(each) if isinstance(each, dict) and len(each) == len(leaves(each)) > 1 else []
            for each in (network.inputs, network.outputs)
        )

    def _input(self, layer: Layer) -> Masked:
        shape, dtype = layer.config.get("batch_shape"), type_of(layer) or "float32"
        sizes = shape and [None, *(n if type(n) is int and n >= 0 else None for n in shape[1:])]
        value = self._new_input(layer.name, dtype, sizes)
        if layer.config.get("sparse") or layer.config.get("ragged"):
            value.node.fault = "a sparse or ragged input is not supported"
        return self._from(layer.name, Masked(value))

    def _new_input(self, name: str, dtype: str, shape: Any) -> Value:
        self.inputs[name] = Node(name, "Input").add_output(dtype, shape)
        return self.inputs[name]

    def _from(self, name: str, found: Masked) -> Masked:
        self._kept.append(found := Masked(*found))
        self._sources[id(found)] = name
        return found

    def _run(self, network: Layer, given: list[Masked], prefix: str) -> list[Masked]:
        return leaves(keras_order.run(network, given, partial(self._listed, prefix)))

    def _listed(
        self, prefix: str, layer: Layer, args: Any, kwargs: Any, shape: Any
    ) -> list[Masked]:
        name = prefix + layer.name
        call = LayerCall(name, layer, args, kwargs, self.weights)
        found = self._apply(call, shape)
        if layer.kind not in NETWORKS:
            given = [each for each in leaves([args, kwargs]) if type(each) is Masked]
            sources = [self._sources.get(id(each), name) for each in given]
            values = [[each.value for each in side] for side in (given, found)]
            self.calls.append(Applied(name, layer, values[0], values[1], sources, call))
        if name in self._cuts:
            value = found[0].value
            found = [
                Masked(self._new_input(name, value.dtype, value.known_shape), found[0].mask),
                *found[1:],
            ]
        elif layer.kind in NETWORKS:
            return found
        return [self._from(name, each) for each in found]

    def _apply(self, call: LayerCall, stated_shape: Any = None) -> list[Masked]:
        """A layer that cannot be computed still has an output, with the reason on its node."""
        self._budget -= 1
        if self._budget < 0:
            raise LimitExceededError("the model's layers are called too often", file=self._file)
        layer, found = call.layer, []
        if layer.kind in NETWORKS:
            return self._run(layer, call.inputs, f"{call.name}/")
        try:
            found = self._computed(call)
            given = {**layer.config, **call.kwargs}
            unread = (
                key for key in given if key not in call.used and not IDLE_SETTING.fullmatch(key)
            )
            if odd := [key for key in unread if given[key] not in (None, False)]:
                raise NotSupportedError(f"its setting {', '.join(odd)} is not supported")
            return found
        except NotSupportedError as error:
            why = str(error)
        except ops.MISFIT:
            why = "its settings are not supported, or do not fit its input"
        inputs = [
            each.value
            for each in leaves([list(call.args), dict(call.kwargs)])
            if type(each) is Masked
        ]
        if not found:
            value = ops.refused(
                call.name,
                layer.kind,
                inputs,
                why,
                stated_shape or self._shape_of(call.name) or _stated_shape(call),
            )
            return [Masked(value)]
        return [
            Masked(
                ops.refused(call.name, layer.kind, inputs, why, value.known_shape, value.dtype),
                mask,
            )
            for value, mask in found
        ]

    def _computed(self, call: LayerCall) -> list[Masked]:
        layer = call.layer
        if layer.function:
            found = keras_functions.function(call)
        elif layer.kind == "Lambda":
            raise NotSupportedError("a Lambda is stored as Python's bytecode, which is never run")
        elif layer.is_custom or layer.kind not in (*ROWS, *WRAPPERS):
            raise NotSupportedError("this layer is custom, or is not supported")
        elif layer.kind == "TensorFlowOpLayer":
            found = keras_functions.graph_node(call)
        elif layer.kind in WRAPPERS:
            found = (
                self._both_ways(call) if layer.kind == "Bidirectional" else self._each_step(call)
            )
        else:
            if "float" in (dtype := type_of(layer) or ""):
                cast = (
                    v._replace(value=call.cast(v.value, dtype)) if "float" in v.value.dtype else v
                    for v in call.inputs
                )
                call.inputs = list(cast)
            found = ROWS[layer.kind](call)
        mask = call.mask if layer.kind in KEEP_THE_MASK and not layer.function else None
        return [each if type(each) is Masked else Masked(each, mask) for each in leaves([found])]

    def _each_step(self, call: LayerCall) -> Masked:
        (inner,), x = call.layer.layers, call.x
        is_pointwise = inner.kind in ("Dense", "Activation", "Dropout")
        if not is_pointwise:
            x = call.make("Reshape", x, shape=(product(x.shape[:2]), *x.shape[2:]))
        mask = call.mask if is_pointwise else None
        if (
            call.mask
            and not is_pointwise
            and (call.version < (3,) and inner.kind not in KEEP_THE_MASK)
        ):
            raise NotSupportedError("a mask for the inner layer is not supported")
        (found,) = self._apply(LayerCall(call.name, inner, [Masked(x, mask)], {}, self.weights))
        y = found.value
        if not is_pointwise:
            y = call.make("Reshape", y, shape=(*call.x.shape[:2], *y.shape[1:]))
        return Masked(y, call.mask_after_steps)

    def _both_ways(self, call: LayerCall) -> list[Masked]:
        states = [
            each for each in leaves([call.inputs[1:], call.argument("initial_state")]) if each
        ]
        half, sides = len(states) // 2, []
        x, is_whole = call.x, call.layer.layers[0].config.get("return_sequences")
        if rate := call.layer.layers[0].config.get("dropout"):
            x = call.make("Dropout", x, rate=rate)
        for inner, own in zip(call.layer.layers, (states[:half], states[half:]), strict=True):
            is_recent = call.version >= (2, 3) or (
                call.weights.model.stated_version or ""
            ).endswith("tf")
            inner.config["zero_output_for_mask"] = bool(is_whole and is_recent)
            name, given = f"{call.name}/{inner.attribute[:-6]}", [Masked(x, call.mask), *own]
            inner_call = LayerCall(name, inner, given, {}, self.weights)
            inner_call.overridden = {"dropout": 0}
            sides.append(self._apply(inner_call))
        (forward, *first_states), (backward, *second_states) = sides
        pair = [forward.value, backward.value]
        if is_whole:
            axis = 0 if call.layer.layers[0].config.get("time_major") else 1
            pair[1] = call.make("Reverse", pair[1], axis=(axis,))
        if (mode := call.setting("merge_mode", None)) == "concat":
            pair = [call.make("Concatenate", *pair, axis=-1)]
        elif mode:
            y = call.make(_MERGES[mode], *pair)
            pair = [call.make("RealDiv", y, 2) if mode == "ave" else y]
        return [*(Masked(each, forward.mask) for each in pair), *first_states, *second_states]


def type_of(layer: Layer) -> str | None:
    """Under mixed precision the weights are float32, and so is what we compute."""
    stated = layer.config.get("dtype")
    if isinstance(stated, Mapping):
        stated = stated.get("config", {}).get("name")
    return None if stated is None else "float32" if "mixed" in stated else ops.known_type(stated)


def _stated_shape(call: LayerCall) -> Any:
    """That of a Lambda, if its author gave it."""
    shape = call.layer.config.get("output_shape") if call.layer.kind == "Lambda" else None
    is_plain = isinstance(shape, list) and all(n is None or type(n) is int for n in shape)
    return [None, *shape] if is_plain and shape is not None else None
