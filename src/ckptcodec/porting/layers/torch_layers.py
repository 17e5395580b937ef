"""The layers of a PyTorch model, as the names in its ``state_dict`` and its classes tell them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ckptcodec.core import folding
from ckptcodec.core.regions import Shape
from ckptcodec.porting.layers.cells import GATES
from ckptcodec.porting.layers.flow import Layer, spelt

RECURRENT = re.compile(r"(?:(.*)\.)?((?:weight|bias)_(?:ih|hh|hr))(?:_l([0-9]+)(_reverse)?)?")

_PLAIN = re.compile(r"(?:(.*)\.)?(weight|bias|running_mean|running_var)")
_KINDS = {
    **{f"Conv{n}d": "Conv" for n in (1, 2, 3)},
    **{f"ConvTranspose{n}d": "ConvTranspose" for n in (1, 2, 3)},
    **{f"BatchNorm{n}d": "BatchNormalization" for n in (1, 2, 3)},
    **{name + cell: name for name in ("LSTM", "GRU") for cell in ("", "Cell")},
    **dict.fromkeys(("RNN", "RNNCell"), "SimpleRNN"),
    "SyncBatchNorm": "BatchNormalization",
    "Linear": "Dense",
    "Embedding": "Embedding",
    "LayerNorm": "LayerNormalization",
    "GroupNorm": "GroupNormalization",
}


@dataclass(eq=False)
class TorchLayer(Layer):
    """One direction of one level of a recurrent module is a layer of its own."""

    #: As Keras calls it. None if there is only a ``state_dict``.
    kind: str | None = None
    module: Any = None
    #: By role, such as "weight" or "bias_hh". The main weight's is the first.
    names: dict[str, str] = field(default_factory=dict)
    shapes_by_role: dict[str, Shape] = field(default_factory=dict)
    level: int = 0
    is_backward: bool = False
    #: If its input or output features are an image's pixels, whether the channels come first.
    #: That is PyTorch's layout, unless a trace of the module shows another or an unknown one.
    rows_first: bool | None = True
    columns_first: bool | None = True
    is_traced: bool = False
    #: The number of channels of the image that it is given flattened, if a trace shows one.
    channels: int | None = None


def kind_of(module: Any, torch: Any) -> str | None:
    return next(
        (k for name, k in _KINDS.items() if isinstance(module, getattr(torch.nn, name))), None
    )


def is_plain(module: Any) -> bool:
    """A subclass with a ``forward`` of its own may do anything with its weights."""
    return str(type(module).forward.__module__).startswith("torch.")


def settings_of(layer: TorchLayer) -> dict[str, Any]:
    module = layer.module
    if layer.kind in GATES:
        return {"activation": getattr(module, "nonlinearity", "tanh")}
    if layer.kind not in ("Conv", "ConvTranspose"):
        names = {"epsilon": "eps", "groups": "num_groups"}
        return {key: getattr(module, name) for key, name in names.items() if hasattr(module, name)}
    if isinstance(module.padding, str):
        totals = [(n - 1) * d for n, d in zip(module.kernel_size, module.dilation, strict=True)]
        pads = [(n // 2, n - n // 2) if module.padding == "same" else (0, 0) for n in totals]
    else:
        pads = [
            (n, n - more) for n, more in zip(module.padding, module.output_padding, strict=True)
        ]
    settings = {"strides": module.stride, "dilation_rate": module.dilation, "pads": pads}
    return settings | {"filling": None if module.padding_mode == "zeros" else module.padding_mode}


def signature(kind: str | None, shape: Shape, *, has_classes: bool) -> Hashable:
    """From a layer's kind, and the shape of its main weight in PyTorch."""
    kind = "Conv" if kind == "DepthwiseConv" else kind
    return kind if has_classes or kind == "BatchNormalization" else None, shape


def window_op(kind: str, size: Any, strides: Sequence[int], rates: Sequence[int] | None) -> str:
    """The name of a convolution or a pooling in a flow."""
    settings = {"size": size, "strides": strides, "dilation": rates}
    shown = (f"{key}={spelt(each)}" for key, each in settings.items() if each and max(each) > 1)
    return f"{kind}({', '.join(shown)})"


def resize_op(method: str, aligns_corners: bool, has_half_pixels: bool) -> str:
    """The name of a resize in a flow. TF1's default, with neither flag, is not in PyTorch."""
    grid = "align_corners" if aligns_corners else "half pixels" if has_half_pixels else "as in TF1"
    return f"Resize({method})" if method == "nearest" else f"Resize({method}, {grid})"


def layers_of(
    shapes: Mapping[str, Shape],
    modules: Mapping[str, tuple[Any, str | None]] | None,
    *,
    is_in_order: bool,
) -> list[TorchLayer]:
    """``modules`` has each module and its kind, by name.

    With ``is_in_order``, the tensors are in the order in which their layers were made.
    """
    groups: defaultdict[tuple[str, str | None, bool], dict[str, str]] = defaultdict(dict)
    for name in shapes:
        if found := RECURRENT.fullmatch(name):
            groups[found[1] or "", found[3] or "", bool(found[4])][found[2]] = name
        elif found := _PLAIN.fullmatch(name):
            groups[found[1] or "", None, False][found[2]] = name
    layers = []
    for (scope, level, is_backward), names in groups.items():
        main = next((r for r in ("weight", "weight_ih", "running_var") if r in names), None)
        module, kind = (modules or {}).get(scope, (None, None))
        if not main or (modules and not kind) or "weight_hr" in names:
            continue
        names = {main: names[main], **names}
        own = {role: shapes[name] for role, name in names.items()}
        if level is None:
            stated = kind or ("BatchNormalization" if "running_var" in own else None)
            fit = signature(stated, own[main], has_classes=bool(modules))
        elif len(state := own.get("weight_hh", ())) == 2:
            cell = next((k for k, gates in GATES.items() if gates * state[1] == state[0]), None)
            fit = cell, own[main], is_backward
        else:
            continue
        name = f"{scope}.l{level}".lstrip(".") if level else scope or "the module"
        place = folding.outline(name), tuple(map(int, folding.numbers(name)))
        has_bias, name = (
            not own.keys().isdisjoint(("bias", "bias_ih")),
            name + "_reverse" * is_backward,
        )
        own_name = scope if re.search(r"[^0-9.]", scope) and level is None else None
        layer = TorchLayer(name, fit, has_bias, own_name, place, kind, module, names, own)
        layer.level, layer.is_backward = int(level or 0), is_backward
        layers.append(layer)
    if is_in_order:
        _forget_misleading_numbers(layers)
    if not modules and any(map(_has_inputs_first, layers)):
        return [each for each in layers if len(each.shapes_by_role.get("weight", ())) != 2]
    return layers


def _has_inputs_first(layer: TorchLayer) -> bool:
    """GPT-2's layers have nn.Linear's names and TensorFlow's layout."""
    weight, bias = (layer.shapes_by_role.get(role, ()) for role in ("weight", "bias"))
    return len(weight) == 2 and bias == weight[1:] != weight[:1]


def _forget_misleading_numbers(layers: list[TorchLayer]) -> None:
    """Layers that were made as up3, up2, up1 may well run in that order."""
    series = defaultdict(list)
    for layer in layers:
        if layer.place:
            series[layer.place[0]].append((layer.place[1], layer))
    for members in series.values():
        numbers, names = [each for each, _ in members], [layer.name for _, layer in members]
        if numbers != sorted(numbers) and names != sorted(names):
            for _, layer in members:
                layer.place = None
