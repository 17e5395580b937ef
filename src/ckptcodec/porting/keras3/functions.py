"""A layer that is one function of tensors, such as a TFOpLambda, in ``keras.ops``."""

from __future__ import annotations

from typing import Any

from ckptcodec.model import keras_functions, ops
from ckptcodec.model.keras_call import LayerCall, Masked, NotSupportedError
from ckptcodec.model.keras_config import leaves, mapped
from ckptcodec.model.nodes import Dim, Node, Value

_SAME = (
    "Abs Cos Erf Exp Floor Log Log1p Maximum Minimum Rsqrt Sin Sqrt Square Add Equal Less Greater"
)
_PLAIN = {name: name.lower() for name in _SAME.split()}
_PLAIN |= {"Sub": "subtract", "Mul": "multiply", "RealDiv": "divide", "Pow": "power"}
_PLAIN |= {"Neg": "negative", "FloorDiv": "floor_divide", "NotEqual": "not_equal"}
_PLAIN |= {"LessEqual": "less_equal", "GreaterEqual": "greater_equal", "LogicalAnd": "logical_and"}
_PLAIN |= {"LogicalOr": "logical_or", "LogicalNot": "logical_not", "OnesLike": "ones_like"}
_PLAIN |= {"ZerosLike": "zeros_like", "StopGradient": "stop_gradient"}
_WITH_AXIS = {"Mean": "mean", "Sum": "sum", "Max": "max", "Min": "min", "Softmax": "softmax"}
_WITH_AXIS |= {"LogSoftmax": "log_softmax", "ExpandDims": "expand_dims", "Squeeze": "squeeze"}
_WITH_AXIS |= {"Transpose": "transpose", "Cast": "cast"}


def applied(keras: Any, call: LayerCall, tensors: list[Any]) -> list[Any]:
    """``tensors`` are Keras 3's, for the call's own. A shape has no tensor, and is None."""
    known: dict[Value, Any] = {}
    remaining = iter(tensors)

    def fresh(each: Any) -> Any:
        """With no node before it, so that no pattern reaches into an earlier layer."""
        if type(each) is not Masked or (tensor := next(remaining)) is None:
            return each
        value = Node("", "Input").add_output(each.value.dtype, each.value.shape)
        known[value] = tensor
        return Masked(value)

    args, kwargs = list(call.args), dict(sorted(call.kwargs.items()))
    alone = LayerCall(
        call.name, call.layer, mapped(fresh, args), mapped(fresh, kwargs), call.weights
    )
    row = keras_functions.function if call.layer.function else keras_functions.graph_node
    outputs = leaves([row(alone)])

    def tensor_of(value: Value) -> Any:
        if value not in known and (value.is_weight or value.const is not None):
            array = ops.array_of(value) if value.is_weight else value.const
            assert array is not None
            return (
                _sizes([array.tolist()], allowed=0)[0]
                if not array.ndim or array.dtype == object
                else array
            )
        if value not in known:
            known[value] = _computed(keras, value.node, list(map(tensor_of, value.node.inputs)))
        return known[value]

    return [None if each.const is not None else tensor_of(each) for each in outputs]


def _sizes(sizes: Any, allowed: int) -> Any:
    """Keras 3 can leave one size of a reshape open, and no other."""
    if sum(isinstance(n, Dim) or (allowed and n == -1) for n in leaves(list(sizes))) > allowed:
        raise NotSupportedError("it needs a size that is only known when the model runs")
    return [-1 if isinstance(n, Dim) else n for n in sizes]


def _computed(keras: Any, node: Node, inputs: list[Any]) -> Any:
    attrs, x = dict(node.attrs), inputs[0]
    if node.op not in ("Reshape", "Flatten") and any(node.dims()):
        raise NotSupportedError("it needs a size that is only known when the model runs")
    if name := _PLAIN.get(node.op) or _WITH_AXIS.get(node.op):
        return getattr(keras.ops, name)(*inputs, **attrs)
    match node.op:
        case "Activation" if attrs["activation"].startswith("gelu"):
            return keras.ops.gelu(x, approximate=attrs["activation"] == "gelu_tanh")
        case "Activation":
            name = {"swish": "silu"}.get(attrs["activation"], attrs["activation"])
            return getattr(keras.ops, name)(x, *([attrs["alpha"]] if "alpha" in attrs else []))
        case "Concatenate" | "Stack":
            return getattr(keras.ops, node.op.lower())(inputs, axis=attrs["axis"])
        case "Flatten":
            return keras.layers.Flatten(data_format="channels_last")(x)
        case "Reshape" if attrs["shape"][:1] == (node.inputs[0].shape or ())[:1] != ():
            return keras.layers.Reshape(_sizes(attrs["shape"][1:], allowed=1))(x)
        case "Reshape":
            return keras.ops.reshape(x, _sizes(attrs["shape"], allowed=1))
        case "SquaredDifference":
            return keras.ops.square(keras.ops.subtract(*inputs))
        case "MatMul":
            flags = (attrs["transpose_a"], attrs["transpose_b"])
            pairs = zip(inputs, flags, strict=True)
            return keras.ops.matmul(*(keras.ops.swapaxes(v, -1, -2) if f else v for v, f in pairs))
        case "Dense" if "bias" not in node.weights:
            return keras.ops.matmul(x, ops.array_of(node.weights["kernel"]))
        case "Pad":
            more = {"constant_values": inputs[1]} if inputs[1:] else {}
            return keras.ops.pad(x, attrs["padding"], attrs["mode"], **more)
        case "Slice":
            index = ops.expanded(attrs["index"], len(x.shape))
            axes = [at for at, each in enumerate(index) if each is not None]
            for axis, at in enumerate(axes):  # on PyTorch, Keras 3 has no negative steps
                if isinstance(index[at], slice) and (index[at].step or 1) < 0:
                    x, index[at] = keras.ops.flip(x, axis), ops.mirrored(index[at])
            return x[tuple(index)]
        case "Tile":
            return keras.ops.tile(x, attrs["reps"])
    raise NotSupportedError(f"its op {node.kind} is not supported in this form")
