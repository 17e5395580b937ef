"""The flow of a Keras model, whether it is a stored configuration or a live model of Keras 3.

Both are read into a forward pass, so that different spellings of one function compare as equal.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import np
from ckptcodec.errors import CheckpointError
from ckptcodec.model import keras_config, ops
from ckptcodec.model.keras_config import NETWORKS, Weight
from ckptcodec.model.keras_config import Layer as Config
from ckptcodec.model.keras_model import KerasModel
from ckptcodec.model.keras_network import Network
from ckptcodec.model.keras_weights import roles_of
from ckptcodec.model.nodes import UNSUPPORTED, Node, Value, upstream, weights_in
from ckptcodec.porting.layers.flow import Flow, Layer, Step, spelt
from ckptcodec.porting.layers.partners import is_default_name
from ckptcodec.tensors.derived import Filled
from ckptcodec.tensors.sets import TensorSet

LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")
STATE = "rnn_state"  # of a stateful layer, which is no weight in Keras 2

_PASSED_OVER = ("Cast", "Dropout", "ExpandDims", "Flatten", "Reshape", "Squeeze")
_IDLE_ATTRIBUTES = ("dtype", "frozen", "keepdims", "momentum", "output_size", "sizes")


@dataclass(eq=False)
class KerasLayer(Layer):
    """A layer of a network or of one nested in it. A wrapper counts as one with what it wraps."""

    config: Config = field(kw_only=True)

    def parts(self) -> list[Config]:
        """Those that have weights."""
        return [each for each in self.config.walk() if each.weights]

    def stored_keys(self) -> list[str]:
        return [weight.key for part in self.parts() for weight in part.weights]


class KerasFlow(Flow):
    is_literal = True

    def __init__(self, model: KerasModel, tensors: TensorSet) -> None:
        super().__init__()
        self.model, self._tensors = model, tensors
        network = Network(model, tensors)
        self._converted = network.weights.of_layers
        self.units = [self._unit(each) for each in _leaves(model.network)]
        self.layers = list(self.units)
        self.by_key = {key: unit for unit in self.units for key in unit.stored_keys()}
        owners = {part: unit for unit in self.units for part in unit.config.walk()}
        self._by_name = {call.name: owners.get(call.layer) for call in network.calls}
        places = zip(network.inputs.values(), network.input_keys or count(), strict=False)
        steps: dict[Value, Step | None] = {each: self.add(f"input {at}") for each, at in places}
        for node in upstream(network.outputs.values()):
            if node.op != "Input":
                given = [steps[each] for each in node.inputs]
                try:
                    step = self._step(node, given)
                except ops.MISFIT:  # its settings do not fit its input
                    step = self.add(node.kind, given, self._by_name.get(node.name), is_known=False)
                steps[node.outputs[0]] = step
                for port, value in enumerate(node.outputs[1:], 1):
                    steps[value] = self.add(f"state {port}", [step])
        keys, outputs = network.output_keys, map(steps.get, network.outputs.values())
        self.finish(outputs, keys or list(network.outputs), are_in_order=not keys)

    def weights_of(self, part: Config) -> dict[str | None, Value | str]:
        """By role: the key, or the value if it is not stored in Keras 3's layout."""
        found: dict[str | None, Value | str] = {each.role: each.key for each in part.weights}
        converted = self._converted.get(part, {})
        return found | {role: each for role, each in converted.items() if each.op != "Weight"}

    def _unit(self, config: Config) -> KerasLayer:
        parts = [each for each in config.walk() if each.weights]
        shapes = []
        for part in parts:
            converted = self._converted.get(part, {}).values()
            stored = (self._tensors[w.key].shape for w in part.weights if w.key in self._tensors)
            own = [each.shape for each in converted] or list(stored)
            is_known = all(weight.role for weight in part.weights)
            shapes.append(tuple(own[:1] if is_known else sorted(n for n in own if n)))
        kinds = tuple(kind_of(part) for part in parts or [config])
        own_name = None if is_default_name(config.name, kind_of(config)) else config.name
        detail = sum(len(self._converted.get(part, part.weights)) for part in parts)
        return KerasLayer(config.name, (kinds, tuple(shapes)), detail, own_name, config=config)

    def _step(self, node: Node, given: list[Step | None]) -> Step | None:
        if node.op == "Const" or node.outputs[0].is_weight:
            return self._constant(node.outputs[0])
        keys = (each.attrs["key"] for each in weights_in(node.needs()))
        layer = next(filter(None, map(self.by_key.get, keys)), None)
        if node.op == UNSUPPORTED:
            name = node.name if node.name in self._by_name else node.name.rpartition("/")[0]
            return self.add(node.kind, given, layer or self._by_name.get(name), is_known=False)
        if node.op in _PASSED_OVER:
            return given[0]
        settings = _settings(node)
        shown = ", ".join(f"{key}={value}" for key, value in sorted(settings.items()))
        op = node.op + f"({shown})" * bool(shown)
        op = shown.replace("activation=", "") if node.op == "Activation" else op
        is_known = not any(node.dims()) or node.op in ("ConvTranspose", "Resize")
        return self.add(op, given, layer, is_known=is_known, settings=settings if layer else {})

    def _constant(self, value: Value) -> Step | None:
        if any(each.attrs["key"] for each in weights_in([value])):
            return None
        if value.const is not None and value.const.dtype == object:
            return self.add("a size", is_known=False)
        numbers = ops.array_of(value).astype(np.float64).reshape(-1)
        return self.add(spelt(numbers.tolist()) if numbers.size < 16 else f"{numbers.sum():.4g}...")


def of_live_model(
    model: Any, names: Mapping[int, str], keras: Any
) -> tuple[KerasFlow, dict[Config, Any]] | None:
    """With the live layer for each in its configuration. ``names`` has the variables', by id.

    None for a subclassed model, or one whose configuration cannot be had.
    """
    network = config_of(model, keras)
    if network is None or network.kind not in NETWORKS:
        return None
    live = dict(_bound(network, model, names))
    zero, float32 = np.zeros((), np.float32), dtypes.BY_NAME["float32"]
    stand_ins = {names[id(v)]: Filled(zero, float32, tuple(v.shape)) for v in model.weights}
    with suppress(CheckpointError):
        return KerasFlow(KerasModel("", keras.__version__, network), TensorSet(stand_ins)), live
    return None


def config_of(layer: Any, keras: Any) -> Config | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            config = json.dumps(keras.saving.serialize_keras_object(layer), default=repr)
            return keras_config.parse(config, keras_config.version_of(keras.__version__), "")
        except Exception:  # get_config may be the user's code
            return None


def variables_of(layer: Any) -> list[Any]:
    return [each for each in layer.weights if each.name != STATE]


def kind_of(config: Config) -> str:
    return config.kind.rpartition(">")[2].removeprefix("CuDNN")


def _leaves(network: Config) -> Iterator[Config]:
    for layer in network.layers:
        if layer.kind in NETWORKS:
            yield from _leaves(layer)
        elif layer.kind in LOOKUPS or any(each.weights for each in layer.walk()):
            yield layer


def _bound(config: Config, live: Any, names: Mapping[int, str]) -> Iterator[tuple[Config, Any]]:
    """Give each layer of a live model's configuration its variables, as a file's has its keys."""
    yield config, live
    by_name = {each.name: each for each in live.layers} if config.kind in NETWORKS else {}
    for inner in config.layers:
        part = getattr(live, inner.attribute) if inner.attribute else by_name.get(inner.name)
        if part is not None:
            yield from _bound(inner, part, names)
    if not config.layers:
        variables, roles = variables_of(live), roles_of(config)
        config.weights = [Weight(names[id(each)], None, True) for each in variables]
        if len(roles) == len(variables):
            pairs = zip(config.weights, roles, strict=True)
            config.weights = [Weight(w.key, role.label, role.is_trained) for w, role in pairs]


def _settings(node: Node) -> dict[str, str]:
    """In a form that depends on neither the spelling nor the size of the input."""
    attrs = {key: each for key, each in node.attrs.items() if key not in _IDLE_ATTRIBUTES}
    shape = node.inputs[0].known_shape if node.inputs else None
    if (axis := attrs.get("axis")) is not None and shape:
        axes = axis if isinstance(axis, tuple) else (axis,)
        attrs["axis"] = sorted(each - len(shape) if each >= 0 else each for each in axes)
    if "padding" in attrs and set(attrs.get("strides", ())) == {1} and node.op != "ConvTranspose":
        pads = ops.padding_of(node, attrs["strides"])
        same = [((span - 1) // 2, span // 2) for span in ops.spans_of(node)]
        is_valid = not any(map(any, pads))
        attrs["padding"] = "valid" if is_valid else "same" if pads == same else pads
    if node.op == "Resize":
        sizes = list(zip(attrs.pop("size"), (shape or [None] * 3)[1:], strict=False))
        if all(type(new) is int and old for new, old in sizes):
            is_whole = not any(new % old for new, old in sizes)
            attrs["size"] = [f"{new // old}x" if is_whole else new for new, old in sizes]
        if attrs["method"] == "nearest":
            attrs.pop("half_pixel_centers")
    if attrs.get("alpha") == 1 or attrs.get("channels_first") is False:
        attrs.pop("alpha" if "alpha" in attrs else "channels_first")
    return {key: spelt(value) for key, value in attrs.items()}
