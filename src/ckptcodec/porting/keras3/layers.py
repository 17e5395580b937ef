"""One layer in Keras 3: its class, its settings and its weights, where Keras 3 changed any."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model import ops
from ckptcodec.model.keras_call import LayerCall, NotSupportedError, Weights
from ckptcodec.model.keras_config import Layer
from ckptcodec.model.keras_layers import margins_of
from ckptcodec.model.keras_network import IDLE_SETTING, type_of
from ckptcodec.model.keras_sequences import GATES
from ckptcodec.model.nodes import Value

#: The hard sigmoid of Keras 1 and 2, of x, is that of Keras 3, of this many times x.
STEEPER = 1.2
_CONSTRAINTS = ("MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm")
_DROPPED = ("output_padding", "use_cudnn", "flash_attention")
_OF_NORMALIZATION = {"mean": "adapt_mean", "variance": "adapt_variance"}


def is_steeper(call: LayerCall, key: str = "activation") -> bool:
    return key in call.layer.config and call.activation(key) == "hard_sigmoid_keras2"


def make(keras: Any, layer: Layer, name: str, weights: Weights) -> Any:
    """A layer that wraps no other. ``Network`` has checked its settings."""
    call = LayerCall(layer.name, layer, (), {}, weights)
    kind, settings = layer.kind.removeprefix("CuDNN"), {**layer.config}
    for key in ("activation", "recurrent_activation"):
        if key in settings:
            settings[key] = call.activation(key).removesuffix("_keras2")
    if kind == "ThresholdedReLU":
        kind, settings = "ReLU", {"threshold": settings["theta"]}
    elif kind == "BatchNormalization" and isinstance(settings["axis"], list):
        (settings["axis"],) = settings["axis"]
    elif kind.startswith(("ZeroPadding", "Cropping")):
        key = "padding" if kind.startswith("Zero") else "cropping"
        pairs = tuple(margins_of(call, key).values())
        settings[key] = pairs if pairs[1:] else pairs[0]
    elif kind == "LSTM" and is_steeper(call):
        raise NotSupportedError("Keras 3 has no activation like its hard_sigmoid")
    elif kind == "GRU":
        settings["reset_after"] = bool(settings.get("reset_after", layer.kind == "CuDNNGRU"))
    settings["data_format"] = settings.get("data_format") or "channels_last"

    made = getattr(keras.layers, kind)
    accepted = inspect.signature(made.__init__).parameters.keys() - {"self", "kwargs", *_DROPPED}
    accepted |= {"zero_output_for_mask"} if kind in GATES else set()
    chosen = {
        key: value
        for key, value in settings.items()
        if key in accepted and not IDLE_SETTING.fullmatch(key) and not isinstance(value, dict)
    }
    chosen |= {"input_dim": settings["input_dim"]} if kind == "Embedding" else {}
    chosen |= {key: each for key, each in _penalties(keras, settings) if key in accepted}
    if "float" in (dtype := type_of(layer) or ""):
        chosen["dtype"] = dtype
    return made(
        **chosen,
        name=name,
        **({} if layer.is_trainable or not layer.weights else {"trainable": False}),
    )


def _penalties(keras: Any, settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Keras's own regularizers and constraints, so that training goes on as before."""
    for key, value in settings.items():
        match value:
            case {"class_name": "L1" | "L2" | "L1L2", "config": dict(own)} if key.endswith(
                "_regularizer"
            ):
                yield key, keras.regularizers.L1L2(float(own.get("l1", 0)), float(own.get("l2", 0)))
            case {"class_name": str(kind), "config": dict(own)} if kind in _CONSTRAINTS:
                yield key, getattr(keras.constraints, kind)(**own)


def variables_of(made: Any, layer: Layer, weights: Weights) -> Iterator[tuple[Any, Value, Any]]:
    """Each of the new layer's variables, its value, and the factor that that needs."""
    call, kind = LayerCall(layer.name, layer, (), {}, weights), layer.kind.removeprefix("CuDNN")
    for role, value in weights.of_layers.get(layer, {}).items():
        owner = made.cell if kind in GATES else made
        part, _, name = role.rpartition("/")
        if kind == "Normalization":
            name = _OF_NORMALIZATION[role]
        elif kind.startswith("Depthwise"):
            name = name.removeprefix("depthwise_")
        variable = getattr(getattr(owner, part) if part else owner, name)
        is_first_of_two = kind.startswith("Separable") and role == "depthwise_kernel"
        yield variable, value, 1 if is_first_of_two else _factor(call, kind, value)


def _factor(call: LayerCall, kind: str, value: Value) -> float | Array:
    if kind not in GATES:
        return STEEPER if is_steeper(call) else 1
    keys = ["activation" if gate in "ch" else "recurrent_activation" for gate in GATES[kind]]
    factors = [STEEPER if is_steeper(call, key) else 1 for key in keys]
    return np.repeat(factors, value.shape[-1] // len(factors))


def values_of(value: Value, factor: float | Array) -> Array:
    array = ops.array_of(value)
    return array if np.all(factor == 1) else np.asarray(array * factor, array.dtype)
