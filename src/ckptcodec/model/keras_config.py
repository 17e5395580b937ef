"""A Keras configuration of any version, as one tree of layers with today's names.

    Keras 1     Convolution2D(nb_filter, border_mode), and a Sequential's config is a bare list
    Keras 2     a call is [[layer, call, port, kwargs], ...], or for a TFOpLambda one such item
    Keras 3     a call is {"args": ..., "kwargs": ...}, with a "__keras_tensor__" for each tensor

A Sequential is given the connections of a Functional model, so that there is one kind of network.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from ckptcodec.core import limits
from ckptcodec.errors import CorruptCheckpointError, LimitExceededError

NETWORKS = ("Functional", "Sequential")

_KINDS = {
    "Model": "Functional",
    "TimeDistributedDense": "Dense",
    **{f"{atrous}Convolution{n}D": f"Conv{n}D" for atrous in ("", "Atrous") for n in (1, 2, 3)},
    "SeparableConvolution2D": "SeparableConv2D",
    **dict.fromkeys(
        ("BatchNormalizationV1", "BatchNormalizationV2", "SyncBatchNormalization"),
        "BatchNormalization",
    ),
}
_SETTINGS_OF_KERAS_1 = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "concat_axis": "axis",
    "dot_axes": "axes",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "input_dtype": "dtype",
    "length": "size",
    "nb_filter": "filters",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_MERGES |= {"concat": "Concatenate", "dot": "Dot"}
_OF_A_MERGE = ("mode", "mode_type", "output_shape_type", "output_mask_type", "arguments")
_WORD_START = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")
_KERAS_MODULE = re.compile(r"(?:tf_|tensorflow\.(?:python\.)?)?keras(?:\..*)?")


class Ref(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int = 0
    port: int = 0
    #: Keras 3 notes it.
    shape: tuple[int | None, ...] | None = None


class Weight(NamedTuple):
    key: str
    #: Such as "kernel". None if we do not know the layer.
    role: str | None
    is_trainable: bool


@dataclass(eq=False)
class Layer:
    name: str
    kind: str
    config: dict[str, Any]
    #: Whether it is known to be of a class that is not Keras's own.
    is_custom: bool = False
    is_trainable: bool = True
    #: The arguments and keyword arguments of each call, with a ``Ref`` for each tensor.
    calls: list[tuple[list[Any], dict[str, Any]]] = field(default_factory=list)
    #: Of a network, its layers. Of a wrapper, what it wraps, each with its ``attribute``.
    layers: list[Layer] = field(default_factory=list)
    attribute: str = ""
    #: Of a network: ``Ref``s, nested as the model takes and gives them.
    inputs: Any = None
    outputs: Any = None
    #: Its own, and not those of its ``layers``. ``keras_weights`` fills them in.
    weights: list[Weight] = field(default_factory=list)
    #: Of a layer that is one function of tensors, such as tf.reshape or keras.ops.reshape.
    function: str | None = None
    #: Its class as the file has it, where ``kind`` is today's name for what it computes.
    class_name: str = ""
    #: Whether Keras 2 was told training=False for it, or for a model that it is in.
    is_never_training: bool = False

    def walk(self) -> Iterator[Layer]:
        yield self
        for layer in self.layers:
            yield from layer.walk()


def version_of(text: object) -> tuple[int, ...]:
    """(2, 2) for "2.2.4-tf". A file without a version is from Keras 1."""
    return tuple(map(int, re.findall("[0-9]{1,4}", str(text))[:2])) or (1, 0)


def parse(config: Any, version: tuple[int, ...], file: str) -> Layer:
    """``config`` is JSON, or what that decodes to."""
    try:
        decoded = json.loads(config) if isinstance(config, str) else config
        match decoded:
            case {"config": {"layers": list()}}:  # the layers have their names even with no class
                decoded = {"class_name": "Sequential"} | decoded
        return _layer(_plain(decoded), version, is_trainable=True, depth=0)
    except RecursionError:
        raise LimitExceededError("the model's layers are nested too deeply", file=file) from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise damaged("it is not a model's", file) from None


def damaged(what: str, file: str) -> CorruptCheckpointError:
    advice = "the weights can be read without it"
    return CorruptCheckpointError(
        f"Keras's configuration is damaged: {what}", file=file, advice=advice
    )


def snake_case(kind: str) -> str:
    return _WORD_START.sub("_", kind).lower()


def leaves(nested: Any) -> list[Any]:
    """In the order in which Keras flattens them, which for a dict is that of its keys."""
    if isinstance(nested, dict):
        return leaves([nested[key] for key in sorted(nested)])
    return [leaf for each in nested for leaf in leaves(each)] if type(nested) is list else [nested]


def mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, dict):
        return {key: mapped(function, each) for key, each in nested.items()}
    return [mapped(function, each) for each in nested] if type(nested) is list else function(nested)


def _plain(value: Any) -> Any:
    """Without the wrappers by which Keras gets Python's values into JSON."""
    match value:
        case list():
            return list(map(_plain, value))
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return _plain(items)
        case {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": inner}:
            return _plain(inner["value"] if isinstance(inner, dict) else inner)
        case {"class_name": "__keras_tensor__", "config": inner}:
            return _ref(inner["keras_history"])._replace(shape=tuple(_plain(inner["shape"])))
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": inner}:
            return _plain(inner)  # as Keras 2 has it: start, stop and step
        case {"type": "ndarray", "value": inner}:
            return inner
        case dict():
            return {key: _plain(each) for key, each in value.items() if key != "shared_object_id"}
    return value


def _ref(item: list[Any]) -> Ref:
    return Ref(str(item[0]), int(item[1]), int(item[2]))


def _is_ref(item: Any) -> bool:
    is_long_enough = isinstance(item, list) and len(item) in (3, 4)
    return is_long_enough and isinstance(item[0], str) and isinstance(item[1], int)


def _with_refs(nested: Any, kwargs: dict[str, Any]) -> Any:
    """Keras 2 repeats a call's keyword arguments after each of its inputs."""
    if _is_ref(nested):
        kwargs.update(_with_refs(nested[3], {}) if nested[3:] else {})
        return nested[2] if nested[0] == "_CONSTANT_VALUE" else _ref(nested)
    if isinstance(nested, dict):
        return {key: _with_refs(each, kwargs) for key, each in nested.items()}
    return [_with_refs(each, kwargs) for each in nested] if isinstance(nested, list) else nested


def _call(node: Any) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return list(node["args"]), dict(node["kwargs"])
    kwargs: dict[str, Any] = {}
    first = _with_refs(node, kwargs)
    return [first[0] if type(first) is list and len(first) == 1 else first], kwargs


def _layer(entry: Any, version: tuple[int, ...], *, is_trainable: bool, depth: int) -> Layer:
    if depth > limits.MAX_CALL_DEPTH:
        raise RecursionError
    kind, config = str(entry["class_name"]), entry.get("config") or {}
    config = {"layers": config} if isinstance(config, list) else dict(config)
    module = entry.get("module", "keras")
    is_custom = not _KERAS_MODULE.fullmatch(str(module)) or ">" in kind
    is_subclass = kind == "Model" and "layers" not in config  # a user's class of that name
    kind = kind if is_custom or is_subclass else _KINDS.get(kind, kind)
    if version < (2,):
        kind, config = _from_keras_1(kind, config)
    if "batch_input_shape" in config:
        config["batch_shape"] = config.pop("batch_input_shape")
    if kind == "LeakyReLU" and "alpha" in config:
        config["negative_slope"] = config.pop("alpha")
    is_trainable &= config.get("trainable") is not False
    name = str(entry.get("name") or config.get("name") or kind.lower())
    layer = Layer(name, kind, config, is_custom, is_trainable, class_name=str(entry["class_name"]))
    layer.calls = list(map(_call, entry.get("inbound_nodes", ())))
    if kind in ("TFOpLambda", "SlicingOpLambda") and not is_custom:
        layer.function = str(config.pop("function"))
    elif str(module).startswith("keras.src.ops"):
        layer.function = f"keras.ops.{snake_case(kind)}"

    def inner(entry: Any, attribute: str = "") -> Layer:
        found = _layer(entry, version, is_trainable=is_trainable, depth=depth + 1)
        found.attribute = attribute
        return found

    if "input_layers" in config or kind == "Sequential":
        layer.kind, layer.is_custom = kind if kind in NETWORKS else "Functional", False
        layer.layers = list(map(inner, config.pop("layers")))
        _connect(layer, entry.get("build_config"))
    elif kind == "TimeDistributed" and not is_custom:
        layer.layers = [inner(config.pop("layer"), "layer")]
    elif kind == "Bidirectional" and not is_custom:
        forward, backward = config.pop("layer"), config.pop("backward_layer", None)
        layer.layers = [
            inner(forward, "forward_layer"),
            inner(backward or forward, "backward_layer"),
        ]
        if not backward:
            layer.layers[1].config["go_backwards"] = not forward["config"].get("go_backwards")
    elif kind == "RNN" and not is_custom:
        cell = inner(config["cell"])
        if cell.kind in ("LSTMCell", "GRUCell", "SimpleRNNCell") and not cell.is_custom:
            del config["cell"]
            layer.kind, layer.config = cell.kind.removesuffix("Cell"), cell.config | config
    flags = [kwargs.get("training") for _, kwargs in layer.calls]
    for each in layer.walk() if version < (3,) and flags and all(f is False for f in flags) else ():
        each.is_never_training = True
    return layer


def _connect(network: Layer, built: Any) -> None:
    config, layers = network.config, network.layers
    if "input_layers" in config:
        ends = (_with_refs(config.pop(key), {}) for key in ("input_layers", "output_layers"))
        network.inputs, network.outputs = ends
        return
    if not layers or layers[0].kind != "InputLayer":
        first = layers[0] if layers else network
        stated = first.layers[0].config if first.kind in NETWORKS and first.layers else first.config
        shape = stated.get("batch_shape") or config.get("build_input_shape")
        settings = {"batch_shape": shape or (built or {}).get("input_shape")}
        settings["dtype"] = stated.get("dtype")
        layers.insert(0, Layer(f"{first.name}_input", "InputLayer", settings))
    for before, layer in pairwise(layers):
        layer.calls = [([Ref(before.name)], {})]
    network.inputs, network.outputs = Ref(layers[0].name), Ref(layers[-1].name)


def _from_keras_1(kind: str, old: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    config = {_SETTINGS_OF_KERAS_1.get(key, key): value for key, value in old.items()}
    if "output_dim" in config and kind != "Embedding":
        config["units"] = config.pop("output_dim")
    for sides in (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3")):
        if sides[0] in config:
            config["kernel_size"] = [config.pop(side) for side in sides]
    if ordering := config.pop("dim_ordering", None):
        config["data_format"] = {"th": "channels_first", "tf": "channels_last"}[ordering]
    if kind == "Merge" and config.get("mode") in _MERGES and "layers" not in config:
        kind = _MERGES[config["mode"]]
        unused = {"axis", "axes"} - {{"Concatenate": "axis", "Dot": "axes"}.get(kind)}
        config = {k: v for k, v in config.items() if k not in unused and k not in _OF_A_MERGE}
    return kind, config
