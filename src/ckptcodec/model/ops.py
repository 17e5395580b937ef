"""The ops of a forward pass: a row for each, with its shape rule and its value in NumPy.

Most are TensorFlow's, with axes and sizes as settings instead of inputs. The rest are whole layers.
A rule may raise when a shape is unknown or senseless. The output's shape is then unknown too.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model.nodes import (
    LIST,
    UNSUPPORTED,
    Dim,
    Node,
    Shape,
    Value,
    extreme,
    product,
    upstream,
)

#: What a rule raises when the file's shapes or settings make no sense, or are unknown.
MISFIT = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
MAX_FOLDED = 1024  # elements

ACTIVATIONS: dict[str, Callable[[Array, float], Array]] = {
    "relu": lambda x, alpha: np.maximum(x, 0),
    "relu6": lambda x, alpha: np.clip(x, 0, 6),
    "leaky_relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "sigmoid": lambda x, alpha: 0.5 + 0.5 * np.tanh(x / 2),
    "tanh": lambda x, alpha: np.tanh(x),
    "softplus": lambda x, alpha: np.logaddexp(x, 0),
    "hard_sigmoid": lambda x, alpha: np.clip(x / 6 + 0.5, 0, 1),
    "hard_sigmoid_keras2": lambda x, alpha: np.clip(x / 5 + 0.5, 0, 1),
    "hard_swish": lambda x, alpha: x * np.clip(x / 6 + 0.5, 0, 1),
    "swish": lambda x, alpha: x * (0.5 + 0.5 * np.tanh(x / 2)),
    "mish": lambda x, alpha: x * np.tanh(np.logaddexp(x, 0)),
    "gelu": lambda x, alpha: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x, alpha: x * (1 + np.tanh((x + 0.044715 * x**3) * 0.7978845608)) / 2,
}


class Op(NamedTuple):
    #: From the node, the shape of its output; or a list, if it has several.
    shape: Callable[[Node], Any]
    #: From the inputs' arrays and the settings, the output's array.
    fold: Callable[..., Any] | None = None
    #: By default, the type is the setting "dtype", or else the first input's.
    dtype: str | None = None
    #: Whether ``fold`` is right for arrays that hold Dims.
    takes_dims: bool = False
    #: Whether it only picks or moves elements, so that a weight's result is a weight.
    is_view: bool = False


def broadcast(*shapes: Shape) -> Shape:
    def size(*sizes: Any) -> Any:
        others = [n for n in dict.fromkeys(sizes) if n != 1] or [1]
        return others[0] if len(others) == 1 else next((n for n in others if type(n) is int), None)

    if not shapes[-1] and len(shapes) == 2 and shapes[-1] is not None:
        return shapes[0]
    rank = max(map(len, shapes))
    return tuple(map(size, *((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes)))


def with_size(shape: Shape, axis: int, *sizes: Any) -> Shape:
    """With the sizes in the place of one axis."""
    axis = range(len(shape))[axis]
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def spatial_axes(node: Node) -> range:
    """Of a convolution or a pooling."""
    first = 2 if node.attrs["channels_first"] else 1
    return range(first, first + len(node.attrs["strides"]))


def padding_of(node: Node, sizes: Sequence[Any]) -> list[tuple[Any, Any]]:
    """What a convolution or a pooling adds before and after each of these spatial sizes."""
    attrs = node.attrs
    if not isinstance(attrs["padding"], str):
        return list(attrs["padding"])
    totals = [
        extreme("max", span - 1 - (size - 1) % stride if stride > 1 else span - 1, 0)
        for size, span, stride in zip(sizes, spans_of(node), attrs["strides"], strict=True)
    ]
    return [(n // 2, n - n // 2) if attrs["padding"] == "same" else (0, 0) for n in totals]


def spans_of(node: Node) -> list[int]:
    """How far a window reaches along each spatial axis."""
    sizes = node.attrs.get("pool_size") or node.weights["kernel"].shape[:-2]
    rates = node.attrs.get("dilation_rate") or [1] * len(sizes)
    return [(size - 1) * rate + 1 for size, rate in zip(sizes, rates, strict=True)]


def _first(node: Node) -> Shape:
    return node.inputs[0].shape


def _of_all(node: Node) -> Shape:
    return broadcast(*[value.shape for value in node.inputs])


def _stated(node: Node) -> Shape:
    return node.attrs["shape"]


def _reduced(node: Node) -> Shape:
    if (axes := node.attrs["axis"]) is None:
        return ()
    shape, is_kept = _first(node), node.attrs.get("keepdims")
    gone = {range(len(shape))[axis] for axis in axes}
    return tuple(1 if i in gone else n for i, n in enumerate(shape) if is_kept or i not in gone)


def _reshaped(node: Node) -> Shape:
    shape, old = node.attrs["shape"], _first(node)
    if -1 not in shape:
        return shape
    rest = None if old is None else product(old) // product(n for n in shape if n != -1)
    is_plain = not isinstance(rest, Dim) or rest.op != "//"
    return with_size(shape, shape.index(-1), rest if is_plain else None)


def _inserted(shape: Shape, axis: int, size: Any) -> Shape:
    axis = range(len(shape) + 1)[axis]
    return (*shape[:axis], size, *shape[axis:])


def _concatenated(node: Node) -> Shape:
    shapes, axis = [value.shape for value in node.inputs], node.attrs["axis"]
    if None in shapes:
        return with_size(next(filter(None, shapes), None), axis, None)
    total = sum(shape[axis] for shape in shapes)
    alike = [
        next((n for n in each if type(n) is int), each[0]) for each in zip(*shapes, strict=True)
    ]
    return with_size(alike, axis, total if type(total) is int else None)


def expanded(index: Sequence[Any], rank: int) -> list[Any]:
    """An index without its ellipsis, which has an item for every axis."""
    rest = [slice(None)] * (rank - sum(each is not None and each is not ... for each in index))
    at = next((i for i, each in enumerate(index) if each is ...), len(index))
    return [*index[:at], *rest, *index[at + 1 :]]


def mirrored(backwards: slice) -> slice:
    """The slice with a positive step that picks the same from the reversed axis."""
    start, stop = (None if n is None else -1 - n for n in (backwards.start, backwards.stop))
    return slice(start or None, stop, None if backwards.step == -1 else -backwards.step)


def _sliced(node: Node) -> Shape:
    sizes, shape = iter(_first(node)), []
    for each in expanded(node.attrs["index"], len(_first(node))):
        size = 1 if each is None else next(sizes, None)
        if each is None or each == slice(None):
            shape.append(size)
        elif isinstance(each, slice):
            is_known = not any(isinstance(n, Dim) for n in (size, each.start, each.stop, each.step))
            shape.append(len(range(size or 0)[each]) if is_known else None)
    return node.attrs.get("sizes") or tuple(shape)


def _gathered(node: Node) -> Shape:
    shape, indices = (value.shape for value in node.inputs)
    return with_size(shape, node.attrs["axis"], *indices[node.attrs.get("batch_dims", 0) :])


def _multiplied(node: Node) -> Shape:
    a, b = (value.shape for value in node.inputs)
    rows, columns = (
        a[-1 if node.attrs["transpose_a"] else -2],
        b[-2 if node.attrs["transpose_b"] else -1],
    )
    return (*broadcast(a[:-2], b[:-2]), rows, columns)


def _einsum(node: Node) -> Shape:
    given, result = node.attrs["equation"].split("->")
    sizes: dict[str, Any] = {}
    for letters, value in zip(given.split(","), node.inputs, strict=True):
        before, _, after = letters.partition("...")
        end = len(value.shape) - len(after)
        sizes["."] = broadcast(sizes.get(".", ()), value.shape[len(before) : end])
        for letter, n in zip(
            before + after, value.shape[: len(before)] + value.shape[end:], strict=True
        ):
            sizes[letter] = broadcast(sizes.get(letter, ()), (n,))
    return tuple(n for letter in result.replace("...", ".") for n in sizes[letter])


def _windowed(node: Node) -> Shape:
    attrs, axes = node.attrs, spatial_axes(node)
    shape = list(_first(node) or [None] * (len(axes) + 2))
    kernel = node.weights["kernel"].shape if node.weights else None
    for i, (axis, span, stride) in enumerate(
        zip(axes, spans_of(node), attrs["strides"], strict=True)
    ):
        if node.op == "ConvTranspose":
            shape[axis] = attrs["output_size"][i]
        elif type(size := shape[axis]) is int:
            added = sum(padding_of(node, [size] * len(axes))[i])
            shape[axis] = (size + added - span) // stride + 1
        elif (attrs["padding"], stride) != ("same", 1):
            shape[axis] = None
    if kernel:
        by_op = {
            "Conv": kernel[-1],
            "ConvTranspose": kernel[-2],
            "DepthwiseConv": product(kernel[-2:]),
        }
        shape[1 if attrs["channels_first"] else -1] = by_op[node.op]
    return tuple(shape)


def _recurrent(node: Node) -> list[Shape]:
    batch, steps, _ = _first(node) or (None, None, None)
    units = node.weights["recurrent_kernel"].shape[0] * (1 + (node.op == "Bidirectional"))
    return [(batch, steps, units), *[(batch, units)] * (1 + (node.op == "LSTM"))]


def _fourier(node: Node) -> Shape:
    if not (sizes := node.attrs.get("length")):
        return _first(node)
    last = sizes[-1] if node.attrs["inverse"] else sizes[-1] // 2 + 1
    return (*_first(node)[: -len(sizes)], *sizes[:-1], last)


def _in_blocks(node: Node) -> Shape:
    shape: list[Any] = [None, *_first(node)[1:]]
    for axis, (n, pair) in enumerate(
        zip(node.attrs["blocks"], node.attrs["margins"], strict=True), 1
    ):
        is_spread = node.op == "SpaceToBatchND"
        size = (shape[axis] + sum(pair)) // n if is_spread else shape[axis] * n - sum(pair)
        shape[axis] = size if type(size) is int else None
    return tuple(shape)


def _counted(node: Node) -> Shape:
    start, limit, delta = (value.number for value in node.inputs)
    if (start, delta) == (0, 1) and isinstance(limit, Dim):
        return (limit,)
    is_known = all(isinstance(n, int | float) for n in (start, limit, delta))
    return (max(0, math.ceil((limit - start) / delta)) if is_known else None,)


def _erf(x: Array) -> Array:
    return np.array(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def of_numpy(name: str) -> Callable[..., Any]:
    return lambda *arrays, **attrs: getattr(np, name)(*arrays, **attrs)


def _extreme(name: str, a: Array, b: Array) -> Any:
    if object not in (a.dtype, b.dtype):
        return getattr(np, f"{name}imum")(a, b)
    return np.frompyfunc(partial(extreme, name), 2, 1)(a, b)


def _cast(x: Array, dtype: str) -> Array:
    if x.dtype != object:
        return x.astype(dtypes.BY_NAME[dtype].numpy)
    if not dtype.startswith("int"):
        raise TypeError("only a whole number can stay unknown")
    return x


def _view(shape: Callable[[Node], Any], fold: Callable[..., Any]) -> Op:
    return Op(shape, fold, takes_dims=True, is_view=True)


_OF_ONE = (
    "Abs Ceil Cos Cosh Exp Expm1 Floor Log Log1p Reciprocal Rint Sign Sin Sinh Sqrt Square Tan"
)
_TESTS = {"Equal": "equal", "NotEqual": "not_equal", "Less": "less", "LessEqual": "less_equal"}
_TESTS |= {"Greater": "greater", "GreaterEqual": "greater_equal", "LogicalNot": "logical_not"}
_TESTS |= {"LogicalAnd": "logical_and", "LogicalOr": "logical_or", "IsNan": "isnan"}
_TESTS |= {"IsInf": "isinf", "IsFinite": "isfinite"}
_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Neg": operator.neg}
_ARITHMETIC |= {"FloorDiv": operator.floordiv, "FloorMod": operator.mod}

OPS: dict[str, Op] = {
    # Element by element
    **{name: Op(_first, of_numpy(name.lower())) for name in _OF_ONE.split()},
    **{name: Op(_of_all, of_numpy(twin), "bool") for name, twin in _TESTS.items()},
    **{name: Op(_of_all, fold, takes_dims=True) for name, fold in _ARITHMETIC.items()},  # type: ignore[arg-type]
    **dict.fromkeys(("Acos", "Asin", "Atan", "Conj", "StopGradient"), Op(_first)),
    **dict.fromkeys(("Atan2", "DivNoNan", "TruncateDiv"), Op(_of_all)),
    **dict.fromkeys(("Real", "Imag", "ComplexAbs", "Angle", "Complex"), Op(_of_all)),
    "Activation": Op(_first, lambda x, activation, alpha=0: ACTIVATIONS[activation](x, alpha)),
    "Cast": _view(_first, _cast),
    "Erf": Op(_first, _erf),
    "Erfc": Op(_first, lambda x: 1 - _erf(x)),
    "Maximum": Op(_of_all, partial(_extreme, "max"), takes_dims=True),
    "Minimum": Op(_of_all, partial(_extreme, "min"), takes_dims=True),
    "Pow": Op(_of_all, operator.pow),
    "RealDiv": Op(_of_all, operator.truediv),
    "Rsqrt": Op(_first, lambda x: 1 / np.sqrt(x)),
    "Select": Op(_of_all, lambda a, b, condition: np.where(condition, a, b), takes_dims=True),
    "SquaredDifference": Op(_of_all, lambda a, b: (a - b) ** 2),
    "ZerosLike": Op(_first, of_numpy("zeros_like"), takes_dims=True),
    "OnesLike": Op(_first, of_numpy("ones_like"), takes_dims=True),
    # Along axes
    **{
        n: Op(_reduced, of_numpy(n.lower()), takes_dims=True) for n in ("Sum", "Prod", "Max", "Min")
    },
    **{name: Op(_reduced, of_numpy(name.lower())) for name in ("Mean", "All", "Any")},
    **dict.fromkeys(("ArgMax", "ArgMin"), Op(_reduced)),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Cumsum", "MatrixBandPart"), Op(_first)),
    "TopK": Op(lambda node: with_size(_first(node), -1, node.attrs["k"])),
    # Moving elements
    "BroadcastTo": Op(_stated, of_numpy("broadcast_to"), takes_dims=True),
    "Concatenate": _view(_concatenated, lambda *arrays, axis: np.concatenate(arrays, axis)),
    "ExpandDims": _view(
        lambda n: _inserted(_first(n), n.attrs["axis"], 1), of_numpy("expand_dims")
    ),
    "Flatten": _view(
        lambda node: (_first(node)[0], product(_first(node)[1:])), lambda x: x.reshape(len(x), -1)
    ),
    "Gather": Op(_gathered, lambda x, indices, axis: x.take(indices, axis), takes_dims=True),
    "GatherNd": Op(lambda n: n.inputs[1].shape[:-1] + _first(n)[n.inputs[1].shape[-1] :]),
    "Pad": Op(
        lambda node: tuple(
            size + sum(pair) if type(size + sum(pair)) is int or pair == (0, 0) else None
            for size, pair in zip(_first(node), node.attrs["padding"], strict=True)
        )
    ),
    "Repeat": Op(
        lambda n: with_size(
            _first(n), n.attrs["axis"], _first(n)[n.attrs["axis"]] * n.attrs["count"]
        )
    ),
    "Reshape": _view(_reshaped, lambda x, shape: x.reshape(shape)),
    "Reverse": _view(_first, of_numpy("flip")),
    "ReverseSequence": Op(_first),
    "Slice": _view(_sliced, lambda x, index, sizes=None: x[index]),
    **dict.fromkeys(("SpaceToBatchND", "BatchToSpaceND"), Op(_in_blocks)),
    "Squeeze": _view(_reduced, of_numpy("squeeze")),
    "Stack": _view(
        lambda node: _inserted(_of_all(node), node.attrs["axis"], len(node.inputs)),
        lambda *arrays, axis: np.stack(arrays, axis),
    ),
    "Tile": Op(
        lambda node: tuple(map(operator.mul, _first(node), node.attrs["reps"])),
        lambda x, reps: np.tile(x, reps),
        takes_dims=True,
    ),
    "Transpose": _view(
        lambda n: tuple(_first(n)[i] for i in n.attrs["axes"]), of_numpy("transpose")
    ),
    # Making tensors
    "Fill": Op(_stated, lambda value, shape: np.full(shape, value), takes_dims=True),
    "OneHot": Op(lambda node: _inserted(_first(node), node.attrs["axis"], node.attrs["depth"])),
    "Range": Op(_counted, of_numpy("arange")),
    "Shape": Op(lambda node: (None,)),
    **dict.fromkeys(("RandomUniform", "RandomStandardNormal"), Op(_stated)),
    # Products and transforms
    "Einsum": Op(_einsum),
    "FFT": Op(_fourier),
    "LRN": Op(_first),
    "MatMul": Op(_multiplied),
    "Resize": Op(lambda n: ((_first(n) or [None])[0], *n.attrs["size"], (_first(n) or [None])[-1])),
    # Layers
    "Dense": Op(lambda n: (_first(n) or (None, None))[:-1] + n.weights["kernel"].shape[1:]),
    "Embedding": Op(lambda node: _first(node) + node.weights["embeddings"].shape[1:]),
    **dict.fromkeys(("Conv", "DepthwiseConv", "ConvTranspose"), Op(_windowed)),
    **dict.fromkeys(("MaxPooling", "AveragePooling"), Op(_windowed)),
    **dict.fromkeys(
        ("BatchNormalization", "LayerNormalization", "GroupNormalization", "Dropout"), Op(_first)
    ),
    **dict.fromkeys(("LSTM", "GRU", "SimpleRNN", "Bidirectional"), Op(_recurrent)),
    # Loops and branches. A "While" is made by ``loops``.
    "If": Op(
        lambda n: tuple(
            a if a == b else None for a, b in zip(_first(n), n.inputs[1].shape, strict=True)
        )
    ),
    "ListGet": Op(lambda node: _first(node)[1:]),
    "ListNew": Op(lambda node: (node.attrs["length"],), dtype=LIST),
    "ListSet": Op(lambda node: (_first(node)[0], *node.inputs[2].shape), dtype=LIST),
    "ListStack": Op(_first),
}


def node(
    name: str,
    op: str,
    inputs: Sequence[Value] = (),
    attrs: Mapping[str, Any] | None = None,
    weights: Mapping[str, Value] | None = None,
) -> Value:
    """The first output of a new node; or a constant, if the inputs are and the result is small."""
    made, row = Node(name, op, inputs, attrs, weights), OPS.get(op)
    dtype = (row and row.dtype) or made.attrs.get("dtype") or (inputs[0].dtype if inputs else "")
    try:
        shape = row.shape(made) if row else None
    except MISFIT:
        shape = [None] * 3 if row and row.shape is _recurrent else None
    for each in shape if type(shape) is list else [shape]:
        made.add_output(str(dtype or "float32"), each)
    result = made.outputs[0]
    if row and row.fold and all(each.is_weight or each.const is not None for each in inputs):
        return _worked_out(result, row)
    return result


def _worked_out(result: Value, row: Op) -> Value:
    made, shape = result.node, result.known_shape
    if shape is None or None in shape or any(made.dims()):
        return result
    arrays = [each.const for each in made.inputs if each.const is not None]
    has_dims = any(array.dtype == object for array in arrays)
    if len(arrays) < len(made.inputs):
        is_trained = any(each.is_trained for each in made.inputs)
        result.is_weight = not has_dims and (row.is_view or not is_trained)
        result.is_trained = result.is_weight and is_trained
    elif row.fold and 0 <= product(shape) <= MAX_FOLDED and (row.takes_dims or not has_dims):
        try:
            with np.errstate(all="ignore"):
                return constant(row.fold(*arrays, **made.attrs), result.dtype, made.name)
        except MISFIT:
            pass
    return result


def constant(values: Any, dtype: str, name: str = "") -> Value:
    array = np.asarray(values)
    if array.dtype != object or not any(isinstance(each, Dim) for each in array.flat):
        array = array.astype(dtypes.BY_NAME[dtype].numpy, copy=False)
    value = Node(name, "Const").add_output(dtype, array.shape)
    value.const = array
    return value


def weight(
    name: str,
    dtype: str,
    shape: Shape,
    load: Callable[[], Array],
    key: str | None = None,
    is_trained: bool = False,
) -> Value:
    """``key`` is the tensor's in the checkpoint. A constant of the graph itself has none."""
    value = Node(name, "Weight", attrs={"key": key, "load": load}).add_output(dtype, shape)
    value.is_weight, value.is_trained = True, is_trained
    return value


def literal(values: Any, dtype: str, name: str) -> Value:
    """Numbers that the model itself holds. They count as a weight, unless few and whole."""
    array = np.array(values, dtypes.BY_NAME[dtype].numpy)
    if not array.ndim or ("float" not in dtype and array.size <= MAX_FOLDED):
        return constant(array, dtype, name)
    return weight(name, dtype, array.shape, lambda: array)


def summed(a: Value, b: Value) -> Value:
    """Two biases that a layer only ever adds together, as one bias that is trained."""
    total = node(a.node.name, "Add", [a, b])
    if all(each.is_weight or each.const is not None for each in (a, b)) and total.const is None:
        total.is_weight, total.is_trained = True, a.is_trained or b.is_trained
    return total


def refused(
    name: str, op: str, inputs: Sequence[Value], why: str, shape: Shape = None, dtype: str = ""
) -> Value:
    """The output of a node that can be listed, but not computed."""
    made = Node(name, UNSUPPORTED, inputs, {"kind": op})
    made.fault = why
    return made.add_output(dtype or (inputs[0].dtype if inputs else "float32"), shape)


def size_of(value: Value, axis: int) -> Any:
    return value.shape[axis] if value.shape else Dim("axis", (value, axis))


def known_type(name: str) -> str:
    """Raises if it is not the name of a type."""
    return dtypes.BY_NAME[name].name


def array_of(value: Value) -> Array:
    """The elements of a value that depends only on weights and constants."""
    arrays: dict[Node, Any] = {}
    for each in upstream([value]):
        if each.op in ("Weight", "Const"):
            arrays[each] = each.attrs["load"]() if each.attrs else each.outputs[0].const
        else:
            fold = OPS[each.op].fold
            assert fold is not None
            with np.errstate(all="ignore"):
                arrays[each] = fold(*(arrays[v.node] for v in each.inputs), **each.attrs)
    return np.asarray(arrays[value.node], dtypes.BY_NAME[value.dtype].numpy)
