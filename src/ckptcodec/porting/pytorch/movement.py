"""The rules for ops that pick, move or make elements, and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ckptcodec.model import ops
from ckptcodec.model.nodes import Dim, Node, Value
from ckptcodec.porting.pytorch.arithmetic import cast
from ckptcodec.porting.pytorch.program import (
    Code,
    NotSupportedError,
    Order,
    Program,
    Rule,
    axis_in,
    call,
    channels_first,
    order_without,
)

_ALL = slice(None)


def _in_order(items: Sequence[Any], order: Order) -> list[Any]:
    return list(items) if order is None else [items[axis] for axis in order]


def _transpose(p: Program, node: Node) -> Code:
    """No data moves until some op needs it to."""
    x, axes = (
        p.tensor(node.inputs[0]),
        [axis % len(node.attrs["axes"]) for axis in node.attrs["axes"]],
    )
    return Code(x.text, tuple(axes.index(axis) for axis in x.order or range(len(axes))))


def _as_if_plain(p: Program, value: Value) -> str:
    """For a reshape, to which the place of an axis of size 1 is nothing."""
    x = p.tensor(value)
    moved = [axis for axis in x.order or () if not value.shape or value.shape[axis] != 1]
    return x.text if moved == sorted(moved) else p.plain(value)


def _reshape(p: Program, node: Node) -> Code:
    (value,), shape = node.inputs, list(node.attrs["shape"])
    others = shape[1:]
    is_batch = shape[:1] == [*(value.shape or ())[:1]] or any(type(n) is Dim for n in shape[:1])
    if shape and is_batch and -1 not in others and 0 not in shape:
        shape[0] = -1
    # As a squeeze-and-excitation block has it, for a convolution to follow.
    order = channels_first(len(shape)) if len(shape) > 3 and set(others[:-1]) == {1} else None
    sizes = [p.sizes(size, value) for size in _in_order(shape, order)] or ["()"]
    return Code(call(f"{_as_if_plain(p, value)}.reshape", *sizes), order)


def _flatten(p: Program, node: Node) -> Code:
    """A dense layer can have its rows reordered instead of its input."""
    (value,), x = node.inputs, p.tensor(node.inputs[0])
    is_known = all(type(size) is int for size in value.shape[1:])
    if x.order and x.order[0] == 0 and is_known and _only_feeds_dense(p, node.outputs[0]):
        return Code(f"{x.text}.flatten(1)", flattened=(value.shape[1:], x.order))
    return Code(
        f"{_as_if_plain(p, value) if (x.order or (0,))[0] == 0 else p.plain(value)}.flatten(1)"
    )


def _only_feeds_dense(p: Program, value: Value) -> bool:
    waiting = [value]
    for each in waiting:
        for user in p.users[each]:
            if user and user.op in ("Activation", "Dropout"):
                waiting.append(user.outputs[0])
            elif not (user and user.op == "Dense" and p.members.is_static(*user.weights.values())):
                return False
    return True


def _expand_dims(p: Program, node: Node) -> Code:
    x, axis = p.tensor(node.inputs[0]), node.attrs["axis"]
    if x.order is None:
        return Code(f"{x.text}.unsqueeze({int(axis)})")
    axis = range(len(x.order) + 1)[axis]
    order = [each + (each >= axis) for each in x.order]
    at = 0 if not axis else order.index(axis - 1) + 1 if axis > 1 else min(2, len(order))
    return Code(f"{x.text}.unsqueeze({at})", (*order[:at], axis, *order[at:]))


def _squeeze(p: Program, node: Node) -> Code:
    x, axes = p.tensor(node.inputs[0]), node.attrs["axis"]
    dims = tuple(sorted(axis_in(x.order, axis) for axis in axes))
    return Code(f"{x.text}.squeeze({dims if dims[1:] else dims[0]})", order_without(x.order, axes))


def _slice(p: Program, node: Node) -> Code:
    (value,), index = node.inputs, list(node.attrs["index"])
    x, order = p.tensor(value), None
    if x.order and not any(each is None for each in index):
        index = ops.expanded(index, len(x.order))
        picked = [axis for axis, each in enumerate(index) if not isinstance(each, slice)]
        text, index, order = x.text, _in_order(index, x.order), order_without(x.order, picked)
    else:
        text = p.plain(value)
    real = [at for at, each in enumerate(index) if each is not None]
    for number, at in enumerate(real):  # PyTorch has no negative steps
        if isinstance(each := index[at], slice) and each.step is not None:
            if type(each.step) is not int:
                raise NotSupportedError("a step that is not known is not supported")
            if each.step < 0:
                text += f".flip({number - len(real) if ... in index[:at] else number})"
                index[at] = ops.mirrored(each)
    while index and (index[-1] is ... or (index[-1] == _ALL and ... not in index)):
        index.pop()
    return Code(
        f"{text}[{', '.join(subscript(p, each) for each in index)}]" if index else text, order
    )


def subscript(p: Program, item: Any) -> str:
    if not isinstance(item, slice):
        return "..." if item is ... else "None" if item is None else p.number(item)
    parts = ("" if n is None else p.number(n) for n in (item.start, item.stop, item.step))
    return ":".join(parts).removesuffix(":")


def _concatenate(p: Program, node: Node) -> Code:
    order = p.common_order(node.inputs)
    parts = ", ".join(p.arranged(each, order) for each in node.inputs)
    return Code(f"torch.cat([{parts}], dim={axis_in(order, node.attrs['axis'])})", order)


def _stack(p: Program, node: Node) -> Code:
    parts = ", ".join(map(p.plain, node.inputs))
    return Code(call("torch.stack", f"[{parts}]", dim=(int(node.attrs["axis"]), 0)))


def padded(p: Program, text: str, pairs: Sequence[tuple[Any, Any]], *more: str) -> str:
    """``pairs`` are for the tensor's last axes, in order."""
    first = next((at for at, pair in enumerate(pairs) if tuple(pair) != (0, 0)), None)
    if first is None:
        return text
    return call("F.pad", text, p.sizes([n for pair in pairs[first:][::-1] for n in pair]), *more)


def _pad(p: Program, node: Node) -> Code:
    value, *filling = node.inputs
    x, mode = p.tensor(value), node.attrs["mode"]
    pairs = _in_order(node.attrs["padding"], x.order)
    if mode == "constant":
        more = [
            f"value={c.text if (c := p.code(v)).is_number else c.text + '.item()'}" for v in filling
        ]
        return Code(padded(p, x.text, pairs, *more), x.order)
    if mode not in ("reflect", "symmetric"):
        raise ValueError
    if (
        mode == "reflect"
        and 3 <= len(pairs) <= 5
        and pairs[:2] == [(0, 0)] * 2
        and "float" in value.dtype
    ):
        sizes = p.sizes([n for pair in pairs[:1:-1] for n in pair])
        return Code(f'F.pad({x.text}, {sizes}, mode="reflect")', x.order)
    text = x.text
    for dim, pair in ((dim, pair) for dim, pair in enumerate(pairs) if pair != (0, 0)):
        edge = (mode == "symmetric", False)
        text = p.body.assign(
            call("mirror_pad", text, dim, *map(p.number, pair), with_edge=edge), "padded"
        )
    return Code(text, x.order)


def _reverse(p: Program, node: Node) -> Code:
    x = p.tensor(node.inputs[0])
    dims = [axis_in(x.order, axis) for axis in node.attrs["axis"]]
    return Code(call(f"{x.text}.flip", *dims) if dims else x.text, x.order)


def _reverse_sequence(p: Program, node: Node) -> Code:
    x = p.tensor(node.inputs[0])
    dims = (axis_in(x.order, node.attrs[key]) for key in ("axis", "batch_axis"))
    return Code(call("reverse_sequences", x.text, p.plain(node.inputs[1]), *dims), x.order)


def _tile(p: Program, node: Node) -> Code:
    x = p.tensor(node.inputs[0])
    return Code(f"{x.text}.repeat({p.sizes(_in_order(node.attrs['reps'], x.order))})", x.order)


def _repeat(p: Program, node: Node) -> Code:
    x, attrs = p.tensor(node.inputs[0]), node.attrs
    dim = axis_in(x.order, attrs["axis"])
    return Code(f"{x.text}.repeat_interleave({int(attrs['count'])}, dim={dim})", x.order)


def _gather(p: Program, node: Node) -> Code:
    (table, ids), axis = node.inputs, int(node.attrs["axis"])
    x, picks = p.plain(table), p.code(ids).text if ids.shape == () else p.plain(ids)
    picks = picks if ids.dtype in ("int32", "int64") else f"{p.plain(ids)}.long()"
    if batch := node.attrs.get("batch_dims"):
        batch = batch % len(ids.shape) if batch < 0 else int(batch)
        return Code(f"gather_in_batches({x}, {picks}, {axis % len(table.shape)}, {batch})")
    before, after = ([":"] * axis, []) if axis >= 0 else (["..."], [":"] * (-1 - axis))
    return Code(f"{x}[{', '.join([*before, picks, *after])}]")


def _one_hot(p: Program, node: Node) -> Code:
    """An index that is out of range gives zeros, which F.one_hot refuses."""
    depth, axis = p.number(node.attrs["depth"]), int(node.attrs["axis"])
    text = f"({p.plain(node.inputs[0])}[..., None] == torch.arange({depth}, device={p.device}))"
    return Code(cast(text, node.outputs[0].dtype) + f".movedim(-1, {axis})" * (axis != -1))


def _fill(p: Program, node: Node) -> Code:
    x, shape, dtype = p.code(node.inputs[0]), p.sizes(node.attrs["shape"]), node.outputs[0].dtype
    if not x.is_number:
        return Code(f"{x.text}.expand({shape})")
    if name := {"0.0": "zeros", "0": "zeros", "1.0": "ones", "1": "ones"}.get(x.text):
        return Code(f"torch.{name}({shape}, {p.options(dtype)})")
    return Code(f"torch.full({shape}, {x.text}, {p.options(dtype)})")


def _range(p: Program, node: Node) -> Code:
    bounds = [p.code(each).text for each in node.inputs]
    bounds = bounds[1:2] if (bounds[0], bounds[2]) == ("0", "1") else bounds
    return Code(
        f"torch.arange({', '.join(bounds)}, dtype=torch.{node.outputs[0].dtype}, device={p.device})"
    )


def _random(p: Program, node: Node) -> Code:
    name = "rand" if node.op == "RandomUniform" else "randn"
    return Code(f"torch.{name}({p.sizes(node.attrs['shape'])}, {p.options(node.outputs[0].dtype)})")


def _in_blocks(p: Program, node: Node) -> Code:
    name = "space_to_batch" if node.op == "SpaceToBatchND" else "batch_to_space"
    sizes = (p.sizes(node.attrs[key]) for key in ("blocks", "margins"))
    return Code(call(name, p.plain(node.inputs[0]), *sizes))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("BatchToSpaceND", "SpaceToBatchND"), _in_blocks),
    **dict.fromkeys(("RandomStandardNormal", "RandomUniform"), _random),
    "BroadcastTo": lambda p, n: Code(f"{p.plain(n.inputs[0])}.expand({p.sizes(n.attrs['shape'])})"),
    "Concatenate": _concatenate,
    "ExpandDims": _expand_dims,
    "Fill": _fill,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherNd": lambda p, n: Code(
        f"{p.plain(n.inputs[0])}[{p.plain(n.inputs[1])}.long().unbind(-1)]"
    ),
    "OneHot": _one_hot,
    "Pad": _pad,
    "Range": _range,
    "Repeat": _repeat,
    "Reshape": _reshape,
    "Reverse": _reverse,
    "ReverseSequence": _reverse_sequence,
    "Shape": lambda p, n: Code(p.new_tensor(f"{p.plain(n.inputs[0])}.shape", n.outputs[0].dtype)),
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Stack": _stack,
    "Tile": _tile,
    "Transpose": _transpose,
}
