"""Whether a PyTorch module, once filled, computes what the checkpoint's model does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ckptcodec.core import folding
from ckptcodec.porting.layers import torch_flow
from ckptcodec.porting.layers.cells import BIASES
from ckptcodec.porting.layers.equality import equal_targets
from ckptcodec.porting.layers.flow import (
    Flow,
    Layer,
    Step,
    align_outputs,
    differ,
    differences,
    spelt,
)
from ckptcodec.porting.layers.stored import StoredFlow, StoredLayer, labels_of
from ckptcodec.porting.layers.torch_layers import TorchLayer, is_plain, settings_of
from ckptcodec.porting.layers.torch_modules import tensors_of
from ckptcodec.porting.live.base import Findings, Source
from ckptcodec.rules.steps import Resize, Value
from ckptcodec.variables.table import Variables

_SETTINGS = ("activation", "dilation_rate", "epsilon", "groups", "strides")
_SAME_PRODUCT = ({"Dense", "Conv"}, {"Dense", "Embedding"})
_ANY_SIZE = 1000  # with the next few, it stands for a size that the model leaves open


def check(module: Any, source: Source, loaded: Mapping[str, str]) -> Findings:
    shapes = {name: tuple(each.shape) for name, each in tensors_of(module).items()}
    theirs, layers = torch_flow.flow_of(module, shapes)
    labels = labels_of(source.stored, Variables.of(source.stored).weights())
    ours = StoredFlow(source.stored, source.model, labels, layers)
    by_key = {key: layer for layer in reversed(ours.stored) for key in layer.keys}
    by_main = {(layer.keys[0], layer.shapes): layer for layer in ours.stored}
    pairs: dict[StoredLayer, TorchLayer] = {}
    for live in layers:
        keys = [key for name in live.names.values() for key in source.origins(loaded.get(name, ""))]
        if stored := keys and (by_main.get((keys[0], live.shapes)) or by_key.get(keys[0])):
            pairs.setdefault(stored, live)

    alike: dict[Layer, Layer] = {a: b for a, b in pairs.items() if a.shapes == b.shapes}
    align_outputs(ours, theirs)
    _allow_for_conventions(ours, theirs)
    found = differences(ours, theirs, alike, _compared)
    for stored, live in pairs.items():
        reasons = [found[live.name]] if live.name in found else []
        kinds = {stored.kind.removeprefix("Depthwise"), str(live.kind)}
        if kinds not in _SAME_PRODUCT and len(kinds) > 1:
            reasons.append(differ(stored.kind, live.kind))
        if stored in alike and is_plain(live.module):
            if stored.node and not (ours.calls[stored] and theirs.calls[live]):
                old = next(iter(ours.calls[stored]), Step("", []))
                new = Step("", [], live, is_known=False, settings=settings_of(live))
                reasons += _compared(old, new)
            reasons += _of_values(stored, live, source)
        if getattr(live.module, "max_norm", None) and source.model and source.model.network:
            reasons.append(f"max_norm {differ(None, live.module.max_norm)}")
        found |= {live.name: "; ".join(reasons)} if reasons else {}
    if unplaced := _unplaced_inputs(source):
        why = "have one shape and no order; give the arguments of forward those names"
        found = {"the inputs": f"the checkpoint's {folding.listed(unplaced)} {why}"} | found
    return Findings(found, ours.needed_for(list(pairs)))


def _unplaced_inputs(source: Source) -> list[str]:
    """A dict and a signature only name their inputs, unless the names are numbered."""
    model = source.model
    if not (model and (model.signature or (model.network and model.network.input_keys))):
        return []
    names, kinds = list(model.inputs), {(x.known_shape, x.dtype) for x in model.inputs.values()}
    can_be_named = all(map(str.isidentifier, names)) and len(set(map(folding.outline, names))) > 1
    is_open = source.arguments[1:] and len(kinds) < len(names) and {*names} - {*source.arguments}
    return names if can_be_named and is_open else []


def _allow_for_conventions(ours: Flow, theirs: Flow) -> None:
    """PyTorch's classifiers return logits, and a global pooling may be one large window."""
    for old, new in zip(ours.outputs, theirs.outputs, strict=False):
        last = [step.op for step in (*old.inputs, *new.inputs)]
        if last[:1] == ["Softmax"] and last[-1] not in ("Softmax", "LogSoftmax"):
            old.inputs = old.inputs[0].inputs
    stored = {step.op for step in ours.steps}
    whole = {(step.op, spelt(step.settings.get("size"))) for step in ours.steps}
    for step in (each for each in theirs.steps if "Pooling(" in each.op and each.op not in stored):
        op = "Max" if step.op.startswith("Max") else "Mean"
        if (op, spelt(step.settings["size"])) in whole and not any(map(any, step.settings["pads"])):
            step.op = op


def _of_values(stored: StoredLayer, live: TorchLayer, source: Source) -> Iterator[str]:
    """Rules that fit the shapes may still put the values in the wrong order."""
    if stored.cell and stored.cell.lack:
        yield f"PyTorch lacks this cell: {stored.cell.lack}; `export --to torch` writes one"
        return
    if (stored.rows or stored.columns) and not live.is_traced:
        return
    ports = [port for port in stored.ports(live) if not port.doubt]
    odd = [
        name
        for port in ports
        for name in port.targets
        if port.sources
        and source.origins(name) == port.sources
        and source.steps(name) != port.parsed()
        and not any(isinstance(step, Resize | Value) for step in source.steps(name))
    ]
    biases = {live.names.get(role) for role in BIASES}
    ports = [p for p in ports if set(p.targets) & {*odd, *(biases if biases & {*odd} else ())}]
    equal = equal_targets(ports, live, source.stored, source.tensors)
    for port in ports:
        if port.sources and not equal.keys() >= set(port.targets):
            yield f"the values of {port.targets[0]!r} are out of order; it needs {port.rule()}"


def _compared(old: Step, new: Step) -> Iterator[str]:
    for key in _SETTINGS:
        ours, theirs = old.settings.get(key), new.settings.get(key)
        if None not in (ours, theirs) and spelt(ours) != spelt(theirs):
            yield f"{key} {differ(spelt(ours), spelt(theirs))}"
    is_all_seen = new.is_known and all(step.is_known for step in new.inputs)
    if old.settings.get("mask") and is_all_seen:
        yield "it skips masked steps in the checkpoint, but not in the model"
    if old.settings.get("has_state") and new.settings.get("has_state") is False and new.is_known:
        yield "it starts from another layer's state in the checkpoint, but not in the model"
    if old.settings.get("takes_channels") and new.settings.get("is_only_reshaped") and is_all_seen:
        yield "it takes each pixel's channels, so the model has to permute, not only reshape"
    directions = [step.settings.get("is_backward") for step in (old, new)]
    if set(directions) == {True, False} and is_all_seen:
        yield "it reads " + differ(*("backwards" if each else "forwards" for each in directions))
    has_window = "pads" in new.settings and "spans" in old.settings
    if has_window and not any(step.op == "Pad" for step in old.inputs):
        yield from _of_padding(old, new, is_all_seen=is_all_seen)


def _of_padding(old: Step, new: Step, *, is_all_seen: bool) -> Iterator[str]:
    """Unless it ``is_all_seen``, the module may add padding before the layer, or crop after it."""
    ours, theirs, is_transposed = old.settings, new.settings, "Transpose" in old.op
    is_cropped = theirs.get("is_cropped") or not is_all_seen
    starts = theirs.get("starts")
    is_hidden = is_transposed and is_cropped and not (starts and is_all_seen)
    if spelt(ours["strides"]) != spelt(theirs["strides"]) or is_hidden:
        return
    pads: Sequence[tuple[int, int]] = theirs["pads"]
    for axis, (before, after) in enumerate(pads):
        span, stride, size = (ours[key][axis] for key in ("spans", "strides", "sizes"))
        for n in [size] if size else range(_ANY_SIZE, _ANY_SIZE + stride):
            first, count = _window(ours, axis, n, is_transposed=is_transposed)
            room = n + before + after - span
            if is_transposed:
                made = (n - 1) * stride + span - before - after
            else:
                made = room // stride + 1
                has_more = theirs.get("rounds_up") and room % stride
                made += bool(has_more and made * stride < n + before)
            cut = starts[axis] * (1 if is_transposed else -stride) if starts else 0
            fits = first == before + cut if is_all_seen else first >= before + cut
            if not fits or (made != count and not is_cropped):
                shown = spelt(pads if any(a != b for a, b in pads) else [a for a, _ in pads])
                shown += f", less the first {spelt(starts)}," * any(starts or ())
                yield f"padding {differ(spelt(ours['padding']), shown)}" + _advice(ours, stride)
                return
    if theirs.get("filling") and any(map(any, pads)):
        yield f"padding with {theirs['filling']} in the model, but not in the checkpoint"


def _window(
    settings: Mapping[str, Any], axis: int, size: int, *, is_transposed: bool
) -> tuple[int, int]:
    """How much TensorFlow pads or crops before an axis, and the length of the result."""
    span, stride, padding = settings["spans"][axis], settings["strides"][axis], settings["padding"]
    if is_transposed:
        usual = size * stride + (0 if padding == "same" else max(span - stride, 0))
        count = settings["results"][axis] or usual
        return max((size - 1) * stride + span - count, 0) // 2 * (padding == "same"), count
    if padding == "same":
        count = -(-size // stride)
        return max((count - 1) * stride + span - size, 0) // 2, count
    before, after = (0, 0) if padding == "valid" else padding[axis]
    return before, (size + before + after - span) // stride + 1


def _advice(settings: Mapping[str, Any], stride: int) -> str:
    is_uneven = settings["padding"] == "same" and stride > 1
    return " (with a stride, TensorFlow may pad more at the end than at the start)" * is_uneven
