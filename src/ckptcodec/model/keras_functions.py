"""The layers that are one function of tensors, which Keras makes of ``x * 2`` or ``tf.reshape``.

TensorFlowOpLayer    TF 2.0 to 2.3: one node of a graph, as JSON
TFOpLambda           later Keras 2: the name of a function of TensorFlow's
keras.ops.*          Keras 3: a class for each function, with some arguments as its settings
"""

from __future__ import annotations

import base64
import re
from collections.abc import Callable
from typing import Any

from ckptcodec.core.lazy_numpy import np
from ckptcodec.model import ops
from ckptcodec.model.keras_call import LayerCall, Masked, NotSupportedError
from ckptcodec.model.keras_config import leaves, mapped
from ckptcodec.model.keras_layers import l2_normalized
from ckptcodec.model.nodes import Value
from ckptcodec.model.tensorflow_ops import Call, translate

_TYPES = {"DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_HALF": "float16"}
# The words of TensorFlow and of Keras 3 for the same argument.
_SAME = {"x2": "y", "b": "y", "newshape": "shape", "new_shape": "shape", "axes": "perm"}
_SAME |= {"key": "slice_spec", "x_min": "clip_value_min", "x_max": "clip_value_max"}
_SAME |= {"negative_slope": "alpha", "repeats": "multiples", "pad_width": "paddings"}
_SAME |= {"indices_or_sections": "num_or_size_splits"}
_OFF = re.compile("conjugate|adjoint_[ab]|[ab]_is_sparse|grad_[ab]")  # are fine while false


def _tensor(value: Any, dtype: str = "int32") -> Value:
    """A tensor as it is, or one made of numbers and scalar tensors."""
    if isinstance(value, Value):
        return value
    if any(isinstance(each, Value) for each in leaves(value)):
        return ops.node("", "Stack", [_tensor(each, dtype) for each in value], {"axis": 0})
    return ops.literal(value, dtype, "constant")


def _op(call: LayerCall, op: str, *inputs: Any, **attrs: Any) -> Any:
    """TensorFlow's op of that name. An input that is no tensor is of whole numbers."""
    found = translate(Call(call.name, op, list(map(_tensor, inputs)), attrs))
    return found[0] if len(found) == 1 and op not in ("Split", "SplitV", "Unpack") else list(found)


def _binary(op: str) -> Callable[..., Value]:
    def binary(call: LayerCall, x: Any, y: Any) -> Any:
        dtypes = {each.dtype for each in (x, y) if isinstance(each, Value)}
        is_fraction = any(isinstance(each, float) for each in leaves([x, y])) or op == "RealDiv"
        if len(dtypes) > 1 or (is_fraction and "float" not in min(dtypes)):
            raise NotSupportedError("its inputs are of different types")
        return _op(call, op, *(_tensor(each, min(dtypes)) for each in (x, y)))

    return binary


def _unary(op: str) -> Callable[..., Value]:
    return lambda call, x: _op(call, op, x)


def _reduction(op: str) -> Callable[..., Value]:
    def reduction(call: LayerCall, x: Value, axis: Any = None, keepdims: bool = False) -> Any:
        axes = list(range(len(x.shape))) if axis is None else axis
        return _op(call, op, x, axes, keep_dims=keepdims)

    return reduction


def _activation(name: str) -> Callable[..., Value]:
    return lambda call, x: call.make("Activation", x, activation=name)


def _get_item(call: LayerCall, x: Value, slice_spec: Any) -> Value:
    def item(each: Any) -> Any:
        if isinstance(each, dict):
            return slice(*(item(each[key]) for key in ("start", "stop", "step")))
        found = each.number if isinstance(each, Value) else each
        is_known = found is not None or each is None
        if not is_known or isinstance(found, list | bool | float | str):
            raise NotSupportedError("indexing by a tensor is not supported")
        return found

    spec = slice_spec if isinstance(slice_spec, list) else [slice_spec]
    return call.make("Slice", x, index=tuple(map(item, spec)))


def _split(call: LayerCall, x: Value, num_or_size_splits: Any, axis: int = 0) -> Any:
    if isinstance(sizes := num_or_size_splits, int):
        return _op(call, "Split", axis, x, num_split=sizes)
    if call.version >= (3,):  # which has the places of the cuts
        sizes = [*np.diff([0, *sizes]).tolist(), -1]
    return _op(call, "SplitV", x, sizes, axis, num_split=len(sizes))


def _pad(
    call: LayerCall, x: Value, paddings: Any, mode: str = "constant", constant_values: Any = 0
) -> Any:
    fill = [_tensor(constant_values, x.dtype)] * (mode.lower() == "constant")
    return _op(call, "Pad", x, paddings, *fill, mode=mode)


def _bias_add(call: LayerCall, x: Value, bias: Any, data_format: str = "NHWC") -> Any:
    return _op(call, "BiasAdd", x, _tensor(bias, x.dtype), data_format=data_format)


def _norm(call: LayerCall, x: Value, axis: int, ord: Any = 2, keepdims: bool = False) -> Value:
    if ord not in (2, "euclidean") or not isinstance(axis, int):
        raise NotSupportedError("only the Euclidean norm along one axis is supported")
    return call.make(
        "Sqrt", call.make("Sum", call.make("Square", x), axis=(axis,), keepdims=keepdims)
    )


def _gelu(call: LayerCall, x: Value, approximate: bool = False) -> Value:
    return call.make("Activation", x, activation="gelu_tanh" if approximate else "gelu")


def _named(
    make: Callable[[str], Callable[..., Value]], pairs: str
) -> dict[str, Callable[..., Value]]:
    """Each pair is as in "multiply:Mul", or just "abs" for "abs:Abs"."""
    split = (each.partition(":") for each in pairs.split())
    return {name: make(op or name.title().replace("_", "")) for name, _, op in split}


def _spelt(names: str, row: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return dict.fromkeys(names.split(), row)


#: By the last part of the function's name.
FUNCTIONS: dict[str, Any] = {
    **_named(
        _binary, "add subtract:Sub multiply:Mul maximum minimum pow power:Pow squared_difference"
    ),
    **_named(
        _binary, "truediv:RealDiv divide:RealDiv true_divide:RealDiv equal not_equal eq:Equal"
    ),
    **_named(_binary, "ne:NotEqual less less_equal greater greater_equal logical_and logical_or"),
    **_named(_binary, "floordiv:FloorDiv floor_div floor_divide:FloorDiv"),
    **_named(_unary, "abs absolute:Abs cos erf exp floor identity log log1p logical_not rsqrt sin"),
    **_named(_unary, "negative:Neg elu relu relu6 selu sigmoid softplus sqrt square tanh"),
    **_named(_unary, "ones_like zeros_like shape stop_gradient convert_to_tensor:Identity"),
    **_named(
        _reduction, "max mean min sum reduce_max:Max reduce_mean:Mean reduce_min:Min reduce_sum:Sum"
    ),
    **_spelt("silu swish", _activation("swish")),
    **_spelt("getitem get_item", _get_item),
    **_spelt("concat concatenate", lambda c, xs, axis=0: _op(c, "ConcatV2", *xs, axis)),
    **_spelt(
        "clip clip_by_value",
        lambda c, x, clip_value_min, clip_value_max: c.make(
            "Maximum", c.make("Minimum", x, clip_value_max), clip_value_min
        ),
    ),
    "bias_add": _bias_add,
    "cast": lambda call, x, dtype: call.cast(x, ops.known_type(dtype)),
    "depth_to_space": lambda c, x, block_size: _op(c, "DepthToSpace", x, block_size=block_size),
    "expand_dims": lambda call, x, axis: _op(call, "ExpandDims", x, axis),
    "gelu": _gelu,
    "l2_normalize": lambda c, x, axis, epsilon=1e-12: l2_normalized(c, x, leaves([axis]), epsilon),
    "leaky_relu": lambda call, x, alpha=0.2: _op(call, "LeakyRelu", x, alpha=alpha),
    "log_softmax": lambda call, x, axis=-1: call.make("LogSoftmax", x, axis=axis),
    "matmul": lambda call, x, y, transpose_a=False, transpose_b=False: _op(
        call, "MatMul", x, _tensor(y, x.dtype), transpose_a=transpose_a, transpose_b=transpose_b
    ),
    "norm": _norm,
    "pad": _pad,
    "reshape": lambda call, x, shape: _op(call, "Reshape", x, shape),
    "softmax": lambda call, x, axis=-1: call.make("Softmax", x, axis=axis),
    "split": _split,
    "squeeze": lambda c, x, axis=None: _op(
        c, "Squeeze", x, squeeze_dims=axis if axis is None else tuple(leaves([axis]))
    ),
    "stack": lambda call, xs, axis=0: _op(call, "Pack", *xs, axis=axis),
    "tile": lambda call, x, multiples: _op(call, "Tile", x, multiples),
    "transpose": lambda c, x, perm=None: _op(
        c, "Transpose", x, perm or [*range(len(x.shape))][::-1]
    ),
}


def arguments_of(call: LayerCall) -> dict[str, Any]:
    """The keyword arguments of a function, by TensorFlow's names."""
    given = dict(call.kwargs)
    if call.version >= (3,):
        is_cast = call.layer.kind == "Cast"
        given |= {k: v for k, v in call.layer.config.items() if k != "dtype" or is_cast}
    unused = ("name", "trainable")
    given = {k: v for k, v in given.items() if v is not None and (v or not _OFF.fullmatch(k))}
    return {_SAME.get(k, k): v for k, v in given.items() if k not in unused}


def function(call: LayerCall) -> Any:
    name = call.layer.function or ""
    row = FUNCTIONS.get(name.rpartition(".")[2])
    if not row or name.startswith(("sparse.", "ragged.", "strings.", "image.", "experimental.")):
        raise NotSupportedError(f"the function {name} is not supported")
    call.used.update(call.layer.config, call.kwargs)
    args, kwargs = mapped(_unmasked, [list(call.args), arguments_of(call)])
    return row(call, *args, **kwargs)


def _unmasked(each: Any) -> Any:
    return each.value if type(each) is Masked else each


def graph_node(call: LayerCall) -> Any:
    """A constant's type is not stored. It is the op's own if it has fractions."""
    node, inputs = call.setting("node_def"), [each.value for each in call.inputs]
    attrs = {key: _attribute(value) for key, value in node.get("attr", {}).items()}
    for position, value in sorted((int(k), v) for k, v in call.setting("constants", {}).items()):
        is_whole = np.asarray(value).dtype.kind == "i"
        dtype = "int32" if is_whole and attrs.get("T") != "int64" else attrs.get("T", "float32")
        inputs.insert(position, ops.literal(value, dtype, f"{call.name}/constant"))
    return list(translate(Call(call.name, node["op"], inputs, attrs)))


def _attribute(value: dict[str, Any]) -> Any:
    ((kind, inner),) = value.items()
    match kind:
        case "list":
            return tuple(_attribute({k: each}) for k, items in inner.items() for each in items)
        case "i":
            return int(inner)
        case "s":
            return base64.b64decode(inner).decode()
        case "type":
            return _TYPES.get(inner, inner.removeprefix("DT_").lower())
    return inner
