"""The rules for convolutions, poolings and resizing, which PyTorch does with channels first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ckptcodec.model import ops
from ckptcodec.model.nodes import Dim, Node, Value, product
from ckptcodec.porting.pytorch.members import typed
from ckptcodec.porting.pytorch.movement import padded, subscript
from ckptcodec.porting.pytorch.program import (
    Code,
    NotSupportedError,
    Order,
    Program,
    Rule,
    call,
    channels_first,
    view,
)


def _one_or_all(sizes: Sequence[Any]) -> Any:
    return int(sizes[0]) if len(set(sizes)) == 1 else tuple(map(int, sizes))


def _order_of(node: Node) -> Order:
    return None if node.attrs["channels_first"] else channels_first(len(node.attrs["strides"]) + 2)


def _sizes_of(node: Node) -> list[Any]:
    return [ops.size_of(node.inputs[0], axis) for axis in ops.spatial_axes(node)]


def _padding(p: Program, node: Node, *value: str) -> tuple[str, Any]:
    """The input, padded if PyTorch's layer cannot do that; and the padding that is left to it."""
    x, pairs = p.arranged(node.inputs[0], _order_of(node)), ops.padding_of(node, _sizes_of(node))
    spans = ops.spans_of(node)
    if any(isinstance(n, Dim) for pair in pairs for n in pair) and node.attrs["padding"] == "same":
        return call("pad_same", x, tuple(spans), p.sizes(node.attrs["strides"]), *value), 0
    is_within = not value or all(2 * pair[0] <= n for pair, n in zip(pairs, spans, strict=True))
    if is_within and all(type(before) is int and before == after for before, after in pairs):
        return x, _one_or_all([before for before, _ in pairs])
    return padded(p, x, pairs, *value), 0


def _layer(
    p: Program, node: Node, x: str, kernel: Value, sizes: Sequence[int], **options: Any
) -> str:
    """A module if its weights are stored, and a function if the model computes them."""
    rank, is_transposed = len(node.attrs["strides"]), node.op == "ConvTranspose"
    options = {"stride": (_one_or_all(node.attrs["strides"]), 1), **options}
    options["dilation"] = (_one_or_all(node.attrs["dilation_rate"]), 1)
    axes, bias = (rank + 1, rank, *range(rank)), node.weights.get("bias")
    if not p.members.is_static(*node.weights.values()):
        weight = p.plain(node.weights["kernel"])
        weight += f".reshape({p.sizes(kernel.shape)})" * (node.op == "DepthwiseConv")
        function = f"F.conv{'_transpose' * is_transposed}{rank}d"
        return call(
            function, x, f"{weight}.permute{axes}", *([p.plain(bias)] if bias else []), **options
        )
    name = f"nn.Conv{'Transpose' * is_transposed}{rank}d"
    made = call(
        name, *map(int, sizes), _one_or_all(kernel.shape[:-2]), **options, bias=(bool(bias), True)
    )
    tensors = {"weight": view(kernel, "Transpose", axes=axes)} | ({"bias": bias} if bias else {})
    return f"{p.module(node, with_type(made, kernel), 'conv', tensors)}({x})"


def with_type(made: str, weight: Value) -> str:
    if "float" not in weight.dtype:
        raise NotSupportedError(f"a layer of type {weight.dtype} is not supported")
    return f"{', '.join([made[:-1], *typed(weight.dtype)])})"


def _convolution(p: Program, node: Node) -> Code:
    value, kernel = node.inputs[0], node.weights["kernel"]
    *window, depth, filters = kernel.shape
    if node.op == "DepthwiseConv":
        groups, filters = depth, depth * filters
        kernel = view(kernel, "Reshape", shape=(*window, 1, filters))
    else:
        channels = (value.known_shape or [None] * 2)[1 if node.attrs["channels_first"] else -1]
        groups, depth = (channels or depth) // depth, channels or depth
    x, padding = _padding(p, node)
    x = p.body.assign(x, "padded")
    text = _layer(
        p, node, x, kernel, (depth, filters), padding=(padding, 0), groups=(int(groups), 1)
    )
    return Code(text, _order_of(node), is_layer=True)


def _transposed(p: Program, node: Node) -> Code:
    """It gives a stretch of the full result, which starts where the forward padding would end."""
    kernel, attrs = node.weights["kernel"], node.attrs
    given, wanted = _sizes_of(node), list(attrs["output_size"])
    for at, (n, stride) in enumerate(zip(given, attrs["strides"], strict=True)):
        more = wanted[at] - n * stride
        if isinstance(n, Dim) and type(more) is int:  # then any size has the same padding
            given[at], wanted[at] = 64, 64 * stride + more
    starts = [before for before, _ in ops.padding_of(node, wanted)]
    paddings, extras, index = [], [], []
    for n, size, start, span, stride in zip(
        given, wanted, starts, ops.spans_of(node), attrs["strides"], strict=True
    ):
        extra = size - ((n - 1) * stride + span - 2 * start)
        if type(extra) is int and extra >= stride:
            raise ValueError
        is_known = type(extra) is int
        paddings.append(start if is_known else 0)
        extras.append(max(extra, 0) if is_known else stride - 1)
        index.append(
            slice(None, min(extra, 0) or None) if is_known else slice(start or None, start + size)
        )
    x = p.arranged(node.inputs[0], _order_of(node))
    options = {"padding": (_one_or_all(paddings), 0), "output_padding": (_one_or_all(extras), 0)}
    text = _layer(p, node, x, kernel, kernel.shape[:-3:-1], **options)
    if any(each != slice(None) for each in index):
        text += f"[..., {', '.join(subscript(p, each) for each in index)}]"
    return Code(text, _order_of(node), is_layer=True)


def _pooling(p: Program, node: Node) -> Code:
    attrs, is_max = node.attrs, node.op == "MaxPooling"
    if "float" not in node.inputs[0].dtype:
        raise NotSupportedError("pooling whole numbers is not supported")
    size, stride = _one_or_all(attrs["pool_size"]), _one_or_all(attrs["strides"])
    function = f"F.{'max' if is_max else 'avg'}_pool{len(attrs['strides'])}d"
    x, padding = _padding(p, node, "value=-torch.inf")
    bare = p.arranged(node.inputs[0], _order_of(node))
    is_ceiled = x != bare and (before := _padding_with_ceil_mode(node)) is not None
    x, padding = (bare, before) if is_ceiled else (x, padding)
    if not is_max and x != bare:
        sizes = (p.sizes(attrs[key]) for key in ("pool_size", "strides"))
        return Code(call("average_pool_same", function, bare, *sizes), _order_of(node))
    options = {"stride": (stride, size), "padding": (padding, 0), "ceil_mode": (is_ceiled, False)}
    options["count_include_pad"] = (is_max or not padding, True)
    return Code(call(function, p.body.assign(x, "padded"), size, **options), _order_of(node))


def _padding_with_ceil_mode(node: Node) -> Any:
    """The padding at the start, if a last window that overhangs the end does for the rest."""
    sizes, attrs = _sizes_of(node), node.attrs
    if attrs["padding"] != "same" or not all(type(size) is int for size in sizes):
        return None
    starts = [before for before, _ in ops.padding_of(node, sizes)]
    for size, start, span, stride in zip(
        sizes, starts, attrs["pool_size"], attrs["strides"], strict=True
    ):
        room = size + 2 * start - span
        if room < 0 or span < stride or -(-room // stride) + 1 != -(-size // stride):
            return None
    return _one_or_all(starts)


def _resize(p: Program, node: Node) -> Code:
    (value,), attrs, order = node.inputs, node.attrs, channels_first(4)
    x, method, size = p.arranged(value, order), attrs["method"], p.sizes(attrs["size"])
    aligns, is_centered = attrs["align_corners"], attrs["half_pixel_centers"]
    factors = [new // ops.size_of(value, axis) for axis, new in enumerate(attrs["size"], 1)]
    is_multiple = all(type(n) is int for n in factors) and all(
        product([n, ops.size_of(value, axis)]) == attrs["size"][axis - 1]
        for axis, n in enumerate(factors, 1)
    )
    size = f"scale_factor={_one_or_all(factors)}" if is_multiple else f"size={size}"
    if method == "nearest" and is_multiple and not aligns and "float" in value.dtype:
        return Code(f"F.interpolate({x}, {size})", order)
    if method == "bilinear" and (aligns or is_centered):
        return Code(
            call("F.interpolate", x, size, 'mode="bilinear"', align_corners=(aligns, False)), order
        )
    grid = "corners" if aligns else "centers" if is_centered else "origin"
    return Code(call(f"resize_{method}", x, p.sizes(attrs["size"]), f'"{grid}"'), order)


def _local_response(p: Program, node: Node) -> Code:
    attrs, order = node.attrs, channels_first(4)
    size = 2 * int(attrs["depth_radius"]) + 1
    numbers = map(p.number, (float(f"{attrs['alpha'] * size:.9g}"), attrs["beta"], attrs["bias"]))
    return Code(
        call("F.local_response_norm", p.arranged(node.inputs[0], order), size, *numbers), order
    )


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Conv", "DepthwiseConv"), _convolution),
    **dict.fromkeys(("AveragePooling", "MaxPooling"), _pooling),
    "ConvTranspose": _transposed,
    "LRN": _local_response,
    "Resize": _resize,
}
