"""TensorFlow's ops as nodes of a forward pass: a row for each op that we know.

A SavedModel leaves out every attribute that has its default, so each row knows the defaults.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ckptcodec.core.lazy_numpy import np
from ckptcodec.model import ops
from ckptcodec.model.layers import make
from ckptcodec.model.nodes import LIST, Dim, Value, product

_MAX_PICKS = 1 << 20  # along one axis of an image, for its patches
_MAX_PARTS = 10_000  # of one split


class Call(NamedTuple):
    """One node of a stored graph, with its inputs worked out."""

    name: str
    op: str
    inputs: Sequence[Value]
    attrs: Mapping[str, Any]

    def make(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        return make(self.name, op, inputs, attrs)

    def sizes(self, position: int) -> Any:
        """An input of whole numbers as nested tuples, with a Dim for each that a run will tell."""
        value = self.inputs[position]
        if value.const is not None:
            return _tuples(value.const.tolist())
        items = np.empty(value.shape if product(value.shape) <= 16 else -1, object)
        for index in np.ndindex(items.shape):
            items[index] = Dim("item", (value, index))
        return _tuples(items.tolist())

    def axes(self, position: int) -> tuple[int, ...]:
        found = self.sizes(position)
        return tuple(map(range(-256, 256).__getitem__, (n + 256 for n in _listed(found))))

    def axis(self, position: int) -> int:
        (axis,) = self.axes(position)
        return axis

    def flag(self, name: str) -> bool:
        return bool(self.attrs.get(name))


def _tuples(nested: Any) -> Any:
    return tuple(map(_tuples, nested)) if isinstance(nested, list) else nested


def _listed(found: Any) -> tuple[Any, ...]:
    return found if isinstance(found, tuple) else (found,)


def _as(op: str, **attrs: Any) -> Callable[[Call], Value]:
    return lambda call: make(call.name, op, call.inputs, attrs)


def _reduce(call: Call) -> Value:
    x, axes, indices = call.inputs[0], None, call.inputs[1]
    if (
        indices.op != "Range" or indices.node.inputs[1].node.kind != "Rank"
    ):  # else it is of all the axes
        axes = call.axes(1)
    if axes == ():
        return x
    return call.make(call.op, x, axis=axes, keepdims=call.flag("keep_dims"))


def _shape(call: Call) -> list[Value]:
    dtype = call.attrs.get("out_type", "int32")
    return [
        call.make("Shape", x, dtype=dtype)
        if x.shape is None
        else ops.constant(np.array(x.shape, object), dtype, call.name)
        for x in call.inputs
    ]


def _strided_slice(call: Call) -> Value:
    index: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(*map(call.sizes, (1, 2, 3)), strict=True)):
        masks = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        is_rest, is_new, is_one, from_start, to_end = (
            call.attrs.get(f"{mask}_mask", 0) >> i & 1 for mask in masks
        )
        start = None if not is_one and (from_start or (start, step) == (0, 1)) else start
        part = slice(start, None if to_end else stop, None if step == 1 else step)
        index.append(... if is_rest else None if is_new else start if is_one else part)
    return call.make("Slice", call.inputs[0], index=tuple(index))


def _slice(call: Call) -> Value:
    x, starts, sizes = call.inputs[0], call.sizes(1), call.sizes(2)
    if any(isinstance(n, Dim) and n.op == "item" for n in sizes):  # which may turn out to be -1
        raise ValueError
    whole = x.shape or [None] * len(sizes)
    index = tuple(
        slice(start or None, None if size == -1 or (start, size) == (0, n) else start + size)
        for start, size, n in zip(starts, sizes, whole, strict=True)
    )
    kept = [
        size if size != -1 else n and n - start
        for start, size, n in zip(starts, sizes, whole, strict=True)
    ]
    known = tuple(None if isinstance(n, Dim) and n.op == "-" else n for n in kept)
    is_needed = any(isinstance(n, Dim) for n in (*starts, *whole)) or x.shape is None
    return call.make("Slice", x, index=index, **({"sizes": known} if is_needed else {}))


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that has ``item`` for one axis, and takes all of the others."""
    everything = slice(None)
    return (*[everything] * axis, item) if axis >= 0 else (..., item, *[everything] * (-1 - axis))


def _split(call: Call) -> list[Value]:
    x, axis = (
        (call.inputs[1], call.axis(0)) if call.op == "Split" else (call.inputs[0], call.axis(2))
    )
    total = ops.size_of(x, axis)
    count = range(_MAX_PARTS)[call.attrs["num_split"]]
    sizes = [total // count] * count if call.op == "Split" else list(call.sizes(1))
    sizes = [total - (sum(sizes) + 1) if n == -1 else n for n in sizes]
    parts, start = [], 0
    for size in sizes:
        index = along(axis, slice(start or None, start := start + size))
        parts.append(call.make("Slice", x, index=index) if count > 1 else x)
    return parts


def _unpack(call: Call) -> list[Value]:
    axis, positions = call.attrs.get("axis", 0), range(range(_MAX_PARTS)[call.attrs["num"]])
    return [call.make("Slice", call.inputs[0], index=along(axis, i)) for i in positions]


def _squeeze(call: Call) -> Value:
    (x,), axes = call.inputs, call.attrs.get("squeeze_dims")
    if not axes and x.shape is None and x.dtype == "bool":  # tf.cond does this to its condition
        return x
    if not axes:  # every axis of size 1 goes, and a batch of one is not meant to
        axes = tuple(i for i, size in enumerate(x.shape) if size == 1)
        if any(isinstance(size, Dim) for size in x.shape[1:]):
            raise ValueError
    return call.make("Squeeze", x, axis=axes) if axes else x


def _pad(call: Call) -> Value:
    value = [each for each in call.inputs[2:] if each.number != 0]
    mode = call.attrs.get("mode", "constant").lower()
    return call.make("Pad", call.inputs[0], *value, padding=call.sizes(1), mode=mode)


def _select(call: Call) -> Value:
    condition, a, b = call.inputs
    if call.op == "Select" and len(condition.shape) == 1 < len(a.shape or b.shape):  # picks rows
        index = (slice(None), *[None] * (len(a.shape or b.shape) - 1))
        condition = call.make("Slice", condition, index=index)
    return call.make("Select", a, b, condition)


def _gather(call: Call) -> Value:
    axis = call.axis(2) if call.op == "GatherV2" else call.attrs.get("batch_dims", 0)
    more = {"batch_dims": n} if (n := call.attrs.get("batch_dims")) else {}
    return call.make("Gather", *call.inputs[:2], axis=axis, **more)


def _one_hot(call: Call) -> Value:
    ids, _, on, off = call.inputs
    attrs = {"depth": call.sizes(1), "axis": call.attrs.get("axis", -1)}
    if (on.number, off.number) == (1, 0):
        return call.make("OneHot", ids, dtype=on.dtype, **attrs)
    return call.make("Select", on, off, call.make("OneHot", ids, dtype="bool", **attrs))


def _is_channels_first(call: Call) -> bool:
    return str(call.attrs.get("data_format", "NHWC")).startswith("NC")


def _bias_add(call: Call) -> Value:
    x, bias = call.inputs
    if _is_channels_first(call) and len(x.shape) > 2:
        bias = call.make("Reshape", bias, shape=(-1, *[1] * (len(x.shape) - 2)))
    return call.make("Add", x, bias)


def _window(call: Call) -> dict[str, Any]:
    """The settings that convolutions and poolings share, each for the spatial axes alone."""
    is_first = _is_channels_first(call)
    spatial = slice(2, None) if is_first else slice(1, -1)

    def of(name: str) -> tuple[int, ...]:
        sizes = call.attrs.get(name) or (1,) * len(call.attrs["strides"])
        if product(sizes) != product(sizes[spatial]) or min(sizes) < 1:
            raise ValueError
        return tuple(sizes[spatial])

    padding = call.attrs["padding"].lower()
    if padding == "explicit":
        flat = call.attrs["explicit_paddings"]
        padding = tuple(zip(flat[::2], flat[1::2], strict=True))[spatial]
    more = (
        {"pool_size": of("ksize")} if "ksize" in call.attrs else {"dilation_rate": of("dilations")}
    )
    return {"strides": of("strides"), "padding": padding, "channels_first": is_first, **more}


def _convolution(op: str) -> Callable[[Call], Value]:
    return lambda call: make(
        call.name, op, call.inputs[:1], _window(call), {"kernel": call.inputs[1]}
    )


def _transposed(call: Call) -> Value:
    sizes = call.sizes(0)[2:] if _is_channels_first(call) else call.sizes(0)[1:-1]
    attrs = _window(call) | {"output_size": sizes}
    return make(call.name, "ConvTranspose", call.inputs[2:], attrs, {"kernel": call.inputs[1]})


def _batch_norm(call: Call) -> Value:
    x, *given = call.inputs
    weights = dict(zip(("gamma", "beta", "moving_mean", "moving_variance"), given, strict=True))
    axis = 1 - len(call.attrs["data_format"]) if _is_channels_first(call) else -1
    if call.attrs.get("is_training", True):  # it always goes by the batch's own statistics
        del weights["moving_mean"], weights["moving_variance"]
    else:  # a layer without a scale or a shift passes constants
        for role, idle in (("gamma", 1), ("beta", 0)):
            if _is_all(weights[role], idle):
                del weights[role]
    attrs = {"axis": axis, "epsilon": call.attrs.get("epsilon", 1e-4)}
    return make(call.name, "BatchNormalization", [x], attrs, weights)


def _is_all(value: Value, number: int) -> bool:
    is_stored = value.op == "Weight" and value.node.attrs["key"] is not None
    is_fixed = value.const is not None or (value.op == "Weight" and not is_stored)
    return is_fixed and bool((ops.array_of(value) == number).all())


def _resize(method: str) -> Callable[[Call], Value]:
    def resize(call: Call) -> Value:
        x, flags = (
            call.inputs[0],
            {key: call.flag(key) for key in ("align_corners", "half_pixel_centers")},
        )
        if method != "nearest" and x.dtype != "float32":
            x = call.make("Cast", x, dtype="float32")
        return call.make("Resize", x, size=call.sizes(1), method=method, **flags)

    return resize


def _depth_and_space(call: Call) -> Value:
    (x,), n, is_first = call.inputs, call.attrs["block_size"], _is_channels_first(call)
    x = call.make("Transpose", x, axes=(0, 2, 3, 1)) if is_first else x
    _, height, width, depth = x.shape
    if call.op == "DepthToSpace":
        parts, whole = (height, width, n, n, depth // n**2), (height * n, width * n, depth // n**2)
    else:
        parts, whole = (
            (height // n, n, width // n, n, depth),
            (height // n, width // n, depth * n**2),
        )
    x = call.make("Transpose", call.make("Reshape", x, shape=(-1, *parts)), axes=(0, 1, 3, 2, 4, 5))
    x = call.make("Reshape", x, shape=(-1, *whole))
    return call.make("Transpose", x, axes=(0, 3, 1, 2)) if is_first else x


def _patches(call: Call) -> Value:
    """Each window's elements become channels: its rows and then its columns are gathered."""
    (x,), attrs = call.inputs, call.attrs
    for axis in (2, 1):
        size, stride, rate = (attrs[key][axis] for key in ("ksizes", "strides", "rates"))
        length, span = operator.index(call.inputs[0].shape[axis]), (size - 1) * rate + 1
        more = max(span - 1 - (length - 1) % stride, 0) * (attrs["padding"] == "SAME")
        if more:
            pairs = ops.with_size([(0, 0)] * len(x.shape), axis, (more // 2, more - more // 2))
            x = call.make("Pad", x, padding=pairs, mode="constant")
        starts = range(0, length + more - span + 1, stride)
        if len(starts) * size > _MAX_PICKS:
            raise ValueError
        picks = np.add.outer(starts, np.arange(size) * rate)
        x = call.make("Gather", x, ops.constant(picks, "int32"), axis=axis)
    x = call.make("Transpose", x, axes=(0, 1, 3, 2, 4, 5))
    return call.make("Reshape", x, shape=(*x.shape[:3], product(x.shape[3:])))


def _roll(call: Call) -> Value:
    x = call.inputs[0]
    for shift, axis in zip(_listed(call.sizes(1)), call.axes(2), strict=True):
        if cut := -shift % ops.size_of(x, axis):
            parts = (along(axis, each) for each in (slice(cut, None), slice(cut)))
            x = call.make(
                "Concatenate", *(call.make("Slice", x, index=i) for i in parts), axis=axis
            )
    return x


def _broadcast_shapes(call: Call) -> Value:
    sizes = ops.broadcast(call.sizes(0), call.sizes(1))
    if None in sizes:
        raise ValueError
    return ops.constant(np.array(sizes, object), call.inputs[0].dtype, call.name)


def _fourier(call: Call) -> Value:
    x, is_inverse = call.inputs[0], call.op.startswith("I")
    attrs: dict[str, Any] = {"rank": 2 if call.op.endswith("2D") else 1, "inverse": is_inverse}
    if "RFFT" in call.op:
        dtype = (
            call.attrs.get("Treal", "float32")
            if is_inverse
            else call.attrs.get("Tcomplex", "complex64")
        )
        attrs |= {"length": call.sizes(1), "dtype": dtype}
    return call.make("FFT", x, **attrs)


def _top_k(call: Call) -> list[Value]:
    x, k, dtype = call.inputs[0], call.sizes(1), call.attrs.get("index_type", "int32")
    return [call.make("TopK", x, k=k), call.make("TopK", x, k=k, dtype=dtype, indices=True)]


def _sum_of(call: Call) -> Value:
    total, *others = call.inputs
    for other in others:
        total = call.make("Add", total, other)
    return total


def _whole_list(call: Call, indices: int, value: int) -> Value:
    """A TensorArray is filled and read by a list of positions, which has to be all of them."""
    positions, found = call.inputs[indices], call.inputs[value]
    is_range = positions.op == "Range" and positions.node.inputs[0].number == 0
    if not is_range and positions.const.tolist() != list(range(found.shape[0])):  # type: ignore[union-attr]
        raise ValueError
    return _stacked(call, found)


def _stacked(call: Call, items: Value) -> Value:
    dtype = call.attrs.get("element_dtype") or call.attrs.get("dtype")
    return call.make("ListStack", items, dtype=dtype) if items.dtype == LIST else items


def _get(call: Call, items: Value, position: Value) -> Value:
    dtype = call.attrs.get("element_dtype") or call.attrs.get("dtype")
    return call.make("ListGet", items, position, dtype=dtype)


def _new_list(call: Call, length: Any) -> Value:
    if call.flag("dynamic_size"):
        raise ValueError
    return call.make("ListNew", length=length)


_PLAIN = """Abs Acos Add Asin Atan Atan2 Ceil Conj Cos Cosh DivNoNan Equal Erf Erfc Exp Expm1 Floor
FloorDiv FloorMod Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual Log Log1p LogicalAnd
LogicalNot LogicalOr Maximum Minimum Mul Neg NotEqual OnesLike Pow Range RealDiv Reciprocal Rint
Rsqrt Sign Sin Sinh Sqrt Square SquaredDifference StopGradient Sub Tan TruncateDiv ZerosLike
GatherNd"""
#: The ops that pass their first input on as it is.
IDENTITIES = (
    "CheckNumerics",
    "Enter",
    "EnsureShape",
    "Identity",
    "LoopCond",
    "NextIteration",
    "PreventGradient",
    "Print",
    "ReadVariableOp",
    "RefEnter",
    "RefIdentity",
    "Snapshot",
    "TensorListFromTensor",
)

ROWS: dict[str, Callable[[Call], Value | Sequence[Value]]] = {
    **{name: _as(name) for name in _PLAIN.split()},
    **dict.fromkeys(IDENTITIES, lambda call: call.inputs[0]),
    **{
        name: _as("Activation", activation=name.lower())
        for name in ("Elu", "Relu", "Relu6", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh")
    },
    **dict.fromkeys(("All", "Any", "Max", "Mean", "Min", "Prod", "Sum"), _reduce),
    **dict.fromkeys(
        ("ArgMax", "ArgMin"),
        lambda c: c.make(
            c.op, c.inputs[0], axis=c.axes(1), dtype=c.attrs.get("output_type", "int64")
        ),
    ),
    **dict.fromkeys(
        ("Angle", "ComplexAbs", "Imag", "Real"),
        lambda call: call.make(call.op, *call.inputs, dtype=call.attrs.get("Tout", "float32")),
    ),
    **dict.fromkeys(
        ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "MatMul"),
        lambda call: call.make(
            "MatMul",
            *call.inputs,
            transpose_a=call.flag("transpose_a") or call.flag("adj_x"),
            transpose_b=call.flag("transpose_b") or call.flag("adj_y"),
        ),
    ),
    **dict.fromkeys(
        ("BatchToSpaceND", "SpaceToBatchND"),
        lambda call: call.make(
            call.op, call.inputs[0], blocks=call.sizes(1), margins=call.sizes(2)
        ),
    ),
    **dict.fromkeys(
        ("RandomStandardNormal", "RandomUniform"),
        lambda call: call.make(call.op, shape=call.sizes(0), dtype=call.attrs["dtype"]),
    ),
    **dict.fromkeys(
        ("AvgPool", "AvgPool3D"), lambda c: c.make("AveragePooling", *c.inputs, **_window(c))
    ),
    **dict.fromkeys(
        ("MaxPool", "MaxPool3D"), lambda c: c.make("MaxPooling", *c.inputs, **_window(c))
    ),
    **dict.fromkeys(("BiasAdd", "BiasAddV1"), _bias_add),
    **dict.fromkeys(("Conv2D", "Conv3D"), _convolution("Conv")),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), _transposed),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _depth_and_space),
    **dict.fromkeys(
        ["FFT", "FFT2D", "IFFT", "IFFT2D", "IRFFT", "IRFFT2D", "RFFT", "RFFT2D"], _fourier
    ),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    **dict.fromkeys(("Gather", "GatherV2", "ResourceGather"), _gather),
    **dict.fromkeys(("MirrorPad", "Pad", "PadV2"), _pad),
    **dict.fromkeys(("Select", "SelectV2"), _select),
    **dict.fromkeys(("Shape", "ShapeN"), _shape),
    **dict.fromkeys(("Split", "SplitV"), _split),
    "AddN": _sum_of,
    "AddV2": _as("Add"),
    "BroadcastArgs": _broadcast_shapes,
    "BroadcastTo": lambda call: call.make("BroadcastTo", call.inputs[0], shape=call.sizes(1)),
    "Cast": lambda c: (
        c.inputs[0]
        if c.inputs[0].dtype == c.attrs["DstT"]
        else c.make("Cast", *c.inputs, dtype=c.attrs["DstT"])
    ),
    "ClipByValue": lambda c: c.make("Maximum", c.make("Minimum", *c.inputs[::2]), c.inputs[1]),
    "Complex": lambda c: c.make("Complex", *c.inputs, dtype=c.attrs.get("Tout", "complex64")),
    "Concat": lambda call: call.make("Concatenate", *call.inputs[1:], axis=call.axis(0)),
    "ConcatV2": lambda call: call.make("Concatenate", *call.inputs[:-1], axis=call.axis(-1)),
    "Cumsum": lambda c: c.make(
        "Cumsum",
        c.inputs[0],
        axis=c.axis(1),
        exclusive=c.flag("exclusive"),
        reverse=c.flag("reverse"),
    ),
    "DepthwiseConv2dNative": _convolution("DepthwiseConv"),
    "Div": lambda c: c.make("TruncateDiv" if "int" in c.inputs[0].dtype else "RealDiv", *c.inputs),
    "Einsum": lambda call: call.make("Einsum", *call.inputs, equation=call.attrs["equation"]),
    "ExpandDims": lambda call: call.make("ExpandDims", call.inputs[0], axis=call.axis(1)),
    "ExtractImagePatches": _patches,
    "Fill": lambda call: call.make("Fill", call.inputs[1], shape=_listed(call.sizes(0))),
    "IdentityN": lambda call: call.inputs,
    "Inv": _as("Reciprocal"),
    "LeakyRelu": lambda c: c.make(
        "Activation", *c.inputs, activation="leaky_relu", alpha=c.attrs.get("alpha", 0.2)
    ),
    "LogSoftmax": _as("LogSoftmax", axis=-1),
    "LRN": lambda c: c.make(
        "LRN",
        *c.inputs,
        **{
            k: c.attrs.get(k, v)
            for k, v in (("depth_radius", 5), ("bias", 1), ("alpha", 1), ("beta", 0.5))
        },
    ),
    "MatrixBandPart": lambda c: c.make(
        "MatrixBandPart", c.inputs[0], lower=c.axis(1), upper=c.axis(2)
    ),
    "OneHot": _one_hot,
    "Pack": lambda call: call.make("Stack", *call.inputs, axis=call.attrs.get("axis", 0)),
    "Rank": lambda call: ops.constant(len(call.inputs[0].shape), "int32", call.name),
    "Reshape": lambda call: call.make("Reshape", call.inputs[0], shape=_listed(call.sizes(1))),
    "ResizeBicubic": _resize("bicubic"),
    "ResizeBilinear": _resize("bilinear"),
    "ResizeNearestNeighbor": _resize("nearest"),
    "ReverseSequence": lambda c: c.make(
        "ReverseSequence",
        *c.inputs,
        axis=c.attrs["seq_dim"],
        batch_axis=c.attrs.get("batch_dim", 0),
    ),
    "ReverseV2": lambda call: call.make("Reverse", call.inputs[0], axis=call.axes(1)),
    "Roll": _roll,
    "Round": _as("Rint"),
    "Size": lambda c: ops.constant(product(c.inputs[0].shape), c.attrs.get("out_type", "int32")),
    "Slice": _slice,
    "Softmax": _as("Softmax", axis=-1),
    "Squeeze": _squeeze,
    "StridedSlice": _strided_slice,
    "TensorArrayGatherV3": lambda call: _whole_list(call, 1, 2),
    "TensorArrayReadV3": lambda call: _get(call, call.inputs[2], call.inputs[1]),
    "TensorArrayScatterV3": lambda call: _whole_list(call, 1, 2),
    "TensorArraySizeV3": lambda call: ops.constant(call.inputs[1].shape[0], "int32", call.name),
    "TensorArrayV3": lambda call: [_new_list(call, call.sizes(0))] * 2,  # its handle, and its flow
    "TensorArrayWriteV3": lambda call: call.make("ListSet", call.inputs[3], *call.inputs[1:3]),
    "TensorListGetItem": lambda call: _get(call, *call.inputs[:2]),
    "TensorListLength": lambda call: ops.constant(call.inputs[0].shape[0], "int32", call.name),
    "TensorListReserve": lambda call: _new_list(call, call.sizes(1)),
    "TensorListSetItem": _as("ListSet"),
    "TensorListStack": lambda call: _stacked(call, call.inputs[0]),
    "Tile": lambda call: call.make("Tile", call.inputs[0], reps=call.sizes(1)),
    "TopKV2": _top_k,
    "Transpose": lambda call: call.make("Transpose", call.inputs[0], axes=call.axes(1)),
    "Unpack": _unpack,
}


def translate(call: Call) -> Sequence[Value]:
    """The node's outputs. An op that we do not know is a node too, so a model is always whole."""
    try:
        if row := ROWS.get(call.op):
            found = row(call)
            return [found] if isinstance(found, Value) else found
        why = "this op is not supported"
    except ops.MISFIT:
        why = "its attributes are not supported, or depend on a shape or a value that is not known"
    if call.op.startswith("ParseExample") and not call.attrs.get("sparse_types"):
        with suppress(*ops.MISFIT):  # so that each feature can be made an input
            features = zip(call.attrs["Tdense"], call.attrs["dense_shapes"], strict=True)
            return [
                ops.refused(
                    f"{call.name}:{i}", call.op, call.inputs[:1], why, (None, *shape), dtype
                )
                for i, (dtype, shape) in enumerate(features)
            ]
    value = ops.refused(call.name, call.op, call.inputs, why)
    value.dtype = str(call.attrs.get("dtype") or call.attrs.get("T") or value.dtype)
    return [value]
