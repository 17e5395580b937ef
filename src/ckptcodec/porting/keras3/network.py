"""Connecting Keras 3's layers as the original's were, with its nested models still nested."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from typing import Any

from ckptcodec.model import keras_order
from ckptcodec.model.keras_call import Masked, NotSupportedError
from ckptcodec.model.keras_config import NETWORKS, Layer, leaves, mapped
from ckptcodec.model.keras_network import Applied, Network
from ckptcodec.model.nodes import Value, upstream
from ckptcodec.porting.keras3 import functions, layers

_PASSED_ON = ("attention_mask", "initial_state", "key", "query", "value")
_PASSED_ON += ("return_attention_scores", "use_causal_mask")  # type: ignore[assignment]


class Rebuilt:
    """``faults`` has each layer that Keras 3 cannot compute alike, and why."""

    def __init__(self, keras: Any, root: Layer, network: Network) -> None:
        self._keras, self._weights = keras, network.weights
        self._in_use = set(upstream(network.outputs.values()))
        self._calls: defaultdict[Layer, deque[Applied]] = defaultdict(deque)
        for call in network.calls:
            self._calls[call.layer].append(call)
        self._masks: dict[Value, Any] = {}  # Keras 3's, in the model that is being built
        #: Keras 3's layer for each of the original's.
        self.made: dict[Layer, Any] = {}
        self.faults: list[tuple[Applied, str]] = []
        given = zip(keras_order.input_layers(root), network.inputs.values(), strict=True)
        self.model = self._model(
            root, [self._input(each, v.known_shape, v.dtype) for each, v in given]
        )

    def _input(self, layer: Layer, shape: Any, dtype: str) -> Any:
        return self._keras.Input(batch_shape=shape, dtype=dtype, name=_name(layer))

    def _model(self, network: Layer, inputs: list[Any]) -> Any:
        outer, self._masks = self._masks, {}
        outputs = keras_order.run(network, inputs, self._apply)
        self._masks = outer
        if self.faults:
            return None
        by_ref = dict(zip(leaves(network.inputs), inputs, strict=True))
        ends = [_single(each) for each in (mapped(by_ref.get, network.inputs), outputs)]
        model = self._keras.Model(*ends, name=_name(network))
        if network.kind == "Sequential" and len(model.operations) == len(model.layers):
            return self._keras.Sequential([*inputs, *model.layers[1:]], name=_name(network))
        return model

    def _apply(self, layer: Layer, args: list[Any], kwargs: dict[str, Any], _: Any) -> list[Any]:
        if layer.kind in NETWORKS:
            return self._nested(layer, leaves(args))
        applied = self._calls[layer].popleft()
        try:
            _require_same_function(applied, self._in_use)
            carried = getattr(leaves([args, kwargs])[0], "_keras_mask", None)
            if (
                carried is not None
                and applied.call.inputs
                and (mask := applied.call.inputs[0].mask)
            ):
                self._masks.setdefault(mask, carried)
            found = self._computed(applied, args, kwargs)
            ours, theirs = applied.outputs[0].known_shape, found[0] is not None and found[0].shape
            if any(
                None not in (a, b) and a != b
                for a, b in zip(ours or (), theirs or (), strict=False)
            ):
                raise NotSupportedError(f"in Keras 3 its output's shape is {theirs}")
            return found
        except NotSupportedError as error:
            self.faults.append((applied, str(error)))
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            self.faults.append((applied, f"Keras 3 says: {str(error).strip().splitlines()[0]}"))
        return [self._keras.KerasTensor(v.known_shape or (), v.dtype) for v in applied.outputs]

    def _nested(self, network: Layer, tensors: list[Any]) -> list[Any]:
        if network not in self.made:
            pairs = zip(keras_order.input_layers(network), tensors, strict=True)
            inputs = [self._input(each, _input_shape(each, x), x.dtype) for each, x in pairs]
            self.made[network] = self._model(network, inputs)
        if self.made[network] is None:
            return tensors[:1]
        by_ref = dict(zip(leaves(network.inputs), tensors, strict=True))
        return _flat(self.made[network](_single(mapped(by_ref.get, network.inputs))))

    def _computed(self, applied: Applied, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
        layer, keras = applied.layer, self._keras
        if layer.function or layer.kind == "TensorFlowOpLayer":
            given = zip(
                leaves([[*applied.call.args], {**applied.call.kwargs}]),
                leaves([args, kwargs]),
                strict=True,
            )
            return functions.applied(
                keras, applied.call, [new for old, new in given if type(old) is Masked]
            )
        passed = {
            key: each for key, each in kwargs.items() if key in _PASSED_ON and each is not None
        }
        passed |= {"use_causal_mask": True} if layer.config.get("causal") else {}
        inner = layer.layers[0] if layer.kind == "Bidirectional" else layer
        if "return_sequences" in inner.config or layer.kind == "GlobalAveragePooling1D":
            passed |= self._mask_for(applied, leaves(args)[0])
        if "return_sequences" not in inner.config:
            if layer.kind == "Activation" and layers.is_steeper(applied.call):
                args = [
                    keras.layers.Rescaling(layers.STEEPER, name=f"{_name(layer)}_steeper")(*args)
                ]
            if (
                layer.kind == "Resizing" and "int" in args[0].dtype
            ):  # Keras 3 would round the result
                args = [keras.ops.cast(args[0], "float32")]
            return _flat(self._layer(layer)(*args, **passed))
        x, *states = leaves([args, passed.pop("initial_state", [])])

        def swap(x: Any) -> Any:
            return keras.ops.transpose(x, (1, 0, 2)) if inner.config.get("time_major") else x

        found = _flat(
            self._layer(layer)(swap(x), **passed, **({"initial_state": states} if states else {}))
        )
        return [swap(each) if len(each.shape) == 3 else each for each in found]

    def _mask_for(self, applied: Applied, x: Any) -> dict[str, Any]:
        """The versions of Keras 3 differ in which layers pass a mask on, so it is spelt out."""
        wanted, carried = applied.call.mask, getattr(x, "_keras_mask", None)
        if wanted and (mask := self._masks.get(wanted, carried)) is not None:
            return {"mask": mask}
        if wanted or carried is not None:
            raise NotSupportedError("in Keras 3, an earlier layer would not pass the mask on alike")
        return {}

    def _layer(self, layer: Layer) -> Any:
        if layer in self.made:
            return self.made[layer]
        options = {"name": _name(layer), "trainable": layer.is_trainable}
        if layer.kind == "Bidirectional":
            forward, backward = map(self._layer, layer.layers)
            mode = layer.config.get("merge_mode")
            made = self._keras.layers.Bidirectional(
                forward, mode, backward_layer=backward, **options
            )
            self.made |= dict(
                zip(layer.layers, (made.forward_layer, made.backward_layer), strict=True)
            )
        elif layer.kind == "TimeDistributed":
            (inner,) = layer.layers
            if inner.kind in NETWORKS:
                first = self._calls[next(each for each in inner.walk() if self._calls[each])][
                    0
                ].inputs[0]
                self._nested(inner, [self._keras.KerasTensor(first.known_shape, first.dtype)])
            elif inner.kind == "Activation" and inner.config["activation"] == "hard_sigmoid":
                raise NotSupportedError("Keras 3 has no activation like its hard_sigmoid")
            made = self._keras.layers.TimeDistributed(self._layer(inner), **options)
        else:
            name = _name(layer) + "_backward" * (layer.attribute == "backward_layer")
            made = layers.make(self._keras, layer, name, self._weights)
        return self.made.setdefault(layer, made)


def _require_same_function(applied: Applied, in_use: set[Any]) -> None:
    """Refuse what Keras 3 would accept, and then compute in another way."""
    call, layer, node = applied.call, applied.layer, applied.outputs[0].node
    if call.version >= (3,):
        return
    if call.kwargs.get("training"):
        raise NotSupportedError("Keras 3 would not keep its training=True")
    if (
        layer.config.get("output_padding") is not None
        and None in (node.outputs[0].known_shape or ())[1:]
    ):
        raise NotSupportedError("Keras 3 gives output_padding another meaning")
    if layer.kind in ("UpSampling2D", "Resizing"):
        attrs = (node.inputs[0].node if node.op == "Transpose" else node).attrs
        if attrs["method"] == "bicubic" or (attrs["method"], attrs["half_pixel_centers"]) == (
            "bilinear",
            False,
        ):
            raise NotSupportedError(f"Keras 3 does its {attrs['method']} resizing in another way")
    given = [each for each in leaves([[*call.args], {**call.kwargs}]) if type(each) is Masked]
    masks = {each.mask for each in given}
    if any(masks) and layer.kind in ("Maximum", "Minimum", "Multiply"):
        raise NotSupportedError("Keras 3 treats its masked steps in another way")
    if call.kwargs.get("mask") is None and not any(mask and mask.node in in_use for mask in masks):
        return
    inner = layer.layers[0].config if layer.kind == "Bidirectional" else layer.config
    is_filled_alike = (
        layer.kind != "Bidirectional" or inner["zero_output_for_mask"] == inner["return_sequences"]
    )
    is_joined = layer.kind == "Concatenate" and len(masks) > 1
    is_special = (
        layer.kind == "MultiHeadAttention" or inner.get("time_major") or call.kwargs.get("mask")
    )
    if is_joined or is_special or not is_filled_alike:
        raise NotSupportedError("Keras 3 treats its mask in another way")


def _name(layer: Layer) -> str:
    """Keras 3 allows no slash, and its back ends no other odd character."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", layer.name)


def _input_shape(layer: Layer, given: Any) -> Any:
    """A nested model may take more sizes than its first caller gives it."""
    stated = layer.config.get("batch_shape")
    return (None, *stated[1:]) if stated and len(stated) == len(given.shape) else given.shape


def _single(nested: Any) -> Any:
    return nested[0] if type(nested) is list and len(nested) == 1 else nested


def _flat(found: Any) -> list[Any]:
    return leaves(list(found) if isinstance(found, tuple) else found)
