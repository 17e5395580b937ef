"""One call of a Keras layer: its inputs, its settings, and its weights in Keras 3's layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptcodec.errors import CheckpointError, CorruptCheckpointError
from ckptcodec.model import ops
from ckptcodec.model.keras_config import Layer, leaves
from ckptcodec.model.keras_model import KerasModel
from ckptcodec.model.keras_weights import roles_of
from ckptcodec.model.layers import make
from ckptcodec.model.nodes import Dim, Value
from ckptcodec.tensors.sets import TensorSet

_REQUIRED: Any = object()


class NotSupportedError(ValueError):
    """Says why a layer cannot be computed. It is noted on the layer, and never reaches a user."""


class Masked(NamedTuple):
    """A tensor, and the mask that Keras carries along with it: true for each step that counts."""

    value: Value
    mask: Value | None = None


@dataclass
class Weights:
    """The weights of a whole model."""

    model: KerasModel
    tensors: TensorSet
    #: By layer and role. Each is in Keras 3's layout, whatever wrote the file.
    of_layers: dict[Layer, dict[str, Value]] = field(default_factory=dict)
    #: Where the stored tensors are not those that the configuration needs.
    faults: list[CheckpointError] = field(default_factory=list)
    _stored: dict[str, Value] = field(default_factory=dict)

    def stored(self, layer: Layer, role: str) -> Value:
        found = next((each for each in layer.weights if each.role == role), None)
        if found is None or found.key not in self.tensors:
            count = sum(each.key in self.tensors for each in layer.weights)
            if count > len(roles_of(layer)):
                raise NotSupportedError("it has more weights than usual, as when it is quantized")
            why = f"the layer {layer.name!r} needs a {role}, and has {count} stored weights"
            raise self.misfit(why, found and found.key)
        if found.key not in self._stored:
            tensor = self.tensors[found.key]
            self._stored[found.key] = ops.weight(
                f"{layer.name}/{role}",
                tensor.dtype.name,
                tensor.shape,
                tensor.read_all,
                found.key,
                found.is_trainable,
            )
        return self._stored[found.key]

    def misfit(self, why: str, key: str | None) -> NotSupportedError:
        advice = "the configuration and the weights are of different models, or one was edited"
        error = CorruptCheckpointError(
            why, file=self.model.file, tensor=key, kind="mismatched", advice=advice
        )
        self.faults.append(error)
        return NotSupportedError(why)


class LayerCall:
    def __init__(
        self, name: str, layer: Layer, args: Sequence[Any], kwargs: Mapping[str, Any], all: Weights
    ) -> None:
        """Among ``args`` and ``kwargs``, each tensor is a ``Masked``."""
        self.name, self.layer, self.args, self.kwargs = name, layer, args, kwargs
        self.weights, self.version = all, all.model.version
        self.inputs: list[Masked] = [each for each in leaves(list(args)) if type(each) is Masked]
        #: The settings and keyword arguments that have been taken into account.
        self.used: set[str] = set()
        #: The settings that a wrapper has already taken care of.
        self.overridden: Mapping[str, Any] = {}

    @property
    def x(self) -> Value:
        return self.inputs[0].value

    @property
    def mask(self) -> Value | None:
        given = self.argument("mask")
        return given.value if type(given) is Masked else self.inputs[0].mask

    @property
    def mask_after_steps(self) -> Value | None:
        """What a recurrent layer or a TimeDistributed passes on. Keras 3.16 drops the mask."""
        if not self.mask or self.version <= (3, 16):
            return self.mask if self.version < (3, 16) else None
        why = "a later layer needs its mask, and we do not know if this Keras passes it on"
        return ops.refused(self.name, self.layer.kind, [self.mask], why, self.mask.known_shape)

    @property
    def is_channels_first(self) -> bool:
        return bool(self.setting("data_format", None) == "channels_first")

    def setting(self, key: str, default: Any = _REQUIRED) -> Any:
        self.used.add(key)
        if (value := self.overridden.get(key, self.layer.config.get(key))) is not None:
            return value
        if default is _REQUIRED:
            raise NotSupportedError(f"it lacks the setting {key}, which Keras's own layer has")
        return default

    def sizes(self, key: str, rank: int, default: Any = _REQUIRED) -> tuple[int, ...]:
        """A setting that has a number for each spatial axis, or one for all of them."""
        value = self.setting(key, default)
        sizes = tuple(value) if isinstance(value, list | tuple) else (value,) * rank
        if len(sizes) != rank or not all(type(n) is int and n > 0 for n in sizes):
            raise self.unsupported(key)
        return sizes

    def argument(self, key: str, position: int | None = None) -> Any:
        self.used.add(key)
        is_positional = position is not None and position < len(self.args)
        return self.args[position or 0] if is_positional else self.kwargs.get(key)

    def unsupported(self, key: str) -> NotSupportedError:
        return NotSupportedError(f"{key}={self.layer.config.get(key)!r} is not supported")

    def size(self, axis: int, value: Value | None = None) -> Any:
        """Of an input. It is None if not known."""
        shape = (value or self.x).shape
        return None if shape is None or isinstance(shape[axis], Dim) else shape[axis]

    def stored(self, role: str) -> Value:
        return self.weights.stored(self.layer, role)

    def weight(self, role: str, shape: Sequence[Any], found: Value | None = None) -> Value:
        """``found`` is for a weight that is stored in another layout. None stands for any size."""
        found = found or self.stored(role)
        sizes = zip(found.shape or (), shape, strict=False)
        if len(found.shape or ()) != len(shape) or any(b not in (a, None) for a, b in sizes):
            why = f"the layer {self.layer.name!r} needs a {role} of shape {list(shape)}"
            key = found.node.attrs.get("key")
            raise self.weights.misfit(f"{why}, and has {list(found.shape or ())}", key)
        return self.weights.of_layers.setdefault(self.layer, {}).setdefault(role, found)

    def optional(self, setting: str, role: str, *shape: Any) -> dict[str, Value]:
        return {role: self.weight(role, shape)} if self.setting(setting, True) else {}

    def make(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        """An input may be a plain number, which takes the type of the first tensor."""
        dtype = next(each.dtype for each in inputs if isinstance(each, Value))
        values = [v if isinstance(v, Value) else ops.constant(v, dtype) for v in inputs]
        return make(self.name, op, values, attrs)

    def layer_of(self, op: str, x: Value, weights: Mapping[str, Value], **attrs: Any) -> Value:
        dtype = next((each.dtype for each in weights.values()), x.dtype)
        return make(self.name, op, [self.cast(x, dtype)], attrs, weights)

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.make("Cast", x, dtype=dtype)

    def activation(self, key: str = "activation", default: Any = _REQUIRED) -> str:
        """By its name in ``ops``. The hard sigmoid of Keras 3 is not that of earlier versions."""
        name = self.setting(key, default)
        match name:
            case {"class_name": "function", "module": str(module), "config": str(inner)}:
                name = inner if module.startswith("keras.") else name
        name = {"silu": "swish", "hard_silu": "hard_swish"}.get(str(name), str(name))
        if name not in _ACTIVATIONS or self.version < _ACTIVATIONS[name]:  # else a user's own
            raise self.unsupported(key)
        return "hard_sigmoid_keras2" if name == "hard_sigmoid" and self.version < (3,) else name

    def activated(self, x: Value) -> Value:
        match name := self.activation():
            case "linear":
                return x
            case "softmax" | "log_softmax":
                return self.make(name.title().replace("_", ""), x, axis=-1)
            case "exponential":
                return self.make("Exp", x)
            case "leaky_relu":
                return self.make("Activation", x, activation=name, alpha=0.2)
        return self.make("Activation", x, activation=name)


#: With the first version of Keras in which the name has one meaning.
_ACTIVATIONS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("linear", "relu", "sigmoid", "tanh", "softmax", "softplus"), ()),
    **dict.fromkeys(("softsign", "hard_sigmoid", "elu", "selu", "exponential", "relu6"), ()),
    **dict.fromkeys(("swish", "log_softmax", "mish"), ()),
    "gelu": (2, 4),
    "leaky_relu": (2, 4),
    "hard_swish": (3,),
}
KERAS_ACTIVATIONS = sorted([*_ACTIVATIONS, "silu", "hard_silu"])
