"""The rules for ops that compute: element by element, along axes, and products."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ckptcodec.model.nodes import Node
from ckptcodec.porting.pytorch.program import (
    Code,
    NotSupportedError,
    Program,
    Rule,
    axis_in,
    call,
    order_without,
)

ACTIVATIONS = {
    "elu": "F.elu",
    "gelu": "F.gelu",
    "gelu_tanh": "F.gelu",
    "hard_sigmoid": "F.hardsigmoid",
    "hard_sigmoid_keras2": "hard_sigmoid",
    "hard_swish": "F.hardswish",
    "leaky_relu": "F.leaky_relu",
    "mish": "F.mish",
    "relu": "F.relu",
    "relu6": "F.relu6",
    "selu": "F.selu",
    "sigmoid": "torch.sigmoid",
    "softplus": "F.softplus",
    "softsign": "F.softsign",
    "swish": "F.silu",
    "tanh": "torch.tanh",
}
_SAME_NAME = """Abs Acos Angle Asin Atan Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Imag IsFinite IsInf
IsNan Log Log1p Real Reciprocal Rsqrt Sign Sin Sinh Sqrt Square Tan"""
_OF_ONE = {
    **{op: f"torch.{op.lower()}({{}})" for op in _SAME_NAME.split()},
    "ComplexAbs": "torch.abs({})",
    "Conj": "torch.conj_physical({})",
    "LogicalNot": "~{}",
    "Neg": "-{}",
    "OnesLike": "torch.ones_like({})",
    "Rint": "torch.round({})",
    "StopGradient": "{}.detach()",
    "ZerosLike": "torch.zeros_like({})",
}
#: These take Python's numbers as well as tensors.
_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "RealDiv": "/", "Pow": "**", "FloorDiv": "//"}
_OPERATORS |= {"FloorMod": "%", "Equal": "==", "NotEqual": "!=", "Less": "<", "LessEqual": "<="}
_OPERATORS |= {"Greater": ">", "GreaterEqual": ">=", "LogicalAnd": "&", "LogicalOr": "|"}
_OF_TWO = {
    "Atan2": "torch.atan2({}, {})",
    "Complex": "torch.complex({}, {})",
    "DivNoNan": "divide_no_nan({}, {})",
    "Maximum": "torch.maximum({}, {})",
    "Minimum": "torch.minimum({}, {})",
    "TruncateDiv": 'torch.div({}, {}, rounding_mode="trunc")',
}
_REDUCTIONS = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "All": "all"}
_REDUCTIONS |= {"Any": "any", "Prod": "prod", "ArgMax": "argmax", "ArgMin": "argmin"}
_CASTS = {"float32": "float", "float64": "double", "int32": "int", "int64": "long", "bool": "bool"}


def cast(text: str, dtype: str) -> str:
    return f"{text}.{_CASTS[dtype]}()" if dtype in _CASTS else f"{text}.to(torch.{dtype})"


def _of_one(p: Program, node: Node) -> Code:
    x = p.tensor(node.inputs[0])
    return Code(_OF_ONE[node.op].format(x.text), x.order)


def _activation(p: Program, node: Node) -> Code:
    x, attrs = p.tensor(node.inputs[0]), node.attrs
    more = ['approximate="tanh"'] if attrs["activation"] == "gelu_tanh" else []
    if "alpha" in attrs and (attrs["activation"], attrs["alpha"]) != ("elu", 1):
        more = [p.number(float(attrs["alpha"]))]
    return x._replace(text=call(ACTIVATIONS[attrs["activation"]], x.text, *more))


def _cast(p: Program, node: Node) -> Code:
    (value,), dtype = node.inputs, node.outputs[0].dtype
    x = p.code(value)
    if x.is_number and "int" in dtype and "int" in value.dtype:
        return x
    x = p.tensor(value)
    is_real_part = "complex" in value.dtype and "complex" not in dtype
    return Code(cast(f"{x.text}.real" if is_real_part else x.text, dtype), x.order)


def _are_numbers(p: Program, node: Node) -> list[bool]:
    return [each.shape == () and p.code(each).is_number for each in node.inputs]


def _operator(p: Program, node: Node) -> Code:
    """Whole numbers, such as a loop's counter, stay Python's."""
    order = p.common_order(node.inputs)
    a, b = (p.operand(each, order) for each in node.inputs)
    is_number = all(_are_numbers(p, node))
    if is_number and node.inputs[0].dtype not in ("int32", "int64", "bool"):
        a, is_number = p.plain(node.inputs[0]), False
    if node.op == "SquaredDifference":
        return Code(f"({a} - {b}) ** 2", order, is_number)
    if {a, b} & {"True", "False"} and node.op.endswith("Equal"):
        a, b = (p.arranged(each, (each.shape and order) or None) for each in node.inputs)
        is_number = False
    if node.op == "Add" and b.startswith("(-") and _are_numbers(p, node)[1]:
        return Code(f"{a} - ({b[2:]}", order, is_number)
    return Code(f"{a} {_OPERATORS[node.op]} {b}", order, is_number)


def _of_two(p: Program, node: Node) -> Code:
    order, are_numbers = p.common_order(node.inputs), _are_numbers(p, node)
    if node.op in ("Maximum", "Minimum") and any(are_numbers):
        x, bound = (p.operand(v, order) for v in node.inputs[:: 1 if are_numbers[1] else -1])
        if all(are_numbers) and "int" in node.inputs[0].dtype:
            return Code(f"{node.op[:3].lower()}({x}, {bound})", is_number=True)
        if not all(are_numbers):
            return Code(f"{x}.clamp({'min' if node.op == 'Maximum' else 'max'}={bound})", order)
    pairs = zip(node.inputs, are_numbers, strict=True)
    return Code(
        _OF_TWO[node.op].format(*(p.plain(v) if n else p.operand(v, order) for v, n in pairs)),
        order,
    )


def _select(p: Program, node: Node) -> Code:
    order, are_numbers = p.common_order(node.inputs), _are_numbers(p, node)
    a, b, condition = (p.operand(each, order) for each in node.inputs)
    a = p.plain(node.inputs[0]) if all(are_numbers[:2]) else a  # so that the type is not guessed
    condition = p.plain(node.inputs[2]) if are_numbers[2] else condition
    return Code(f"torch.where({condition}, {a}, {b})", order)


def _reduction(p: Program, node: Node) -> Code:
    (value,), axes, is_kept = node.inputs, node.attrs["axis"], node.attrs.get("keepdims", False)
    x, method, dtype = p.tensor(value), _REDUCTIONS[node.op], node.outputs[0].dtype
    if node.op == "Mean" and "int" in dtype:
        raise NotSupportedError("the mean of whole numbers is not supported")
    if axes is None and is_kept:
        raise ValueError
    dims = sorted({axis_in(x.order, axis) for axis in axes or ()})
    text, order = x.text, x.order if is_kept else axes and order_without(x.order, axes)
    if node.op == "Prod" and dims[1:]:  # it takes one axis at a time
        dims = sorted(dim % len(value.shape) for dim in dims)
        for dim in dims[:0:-1]:
            text = call(f"{text}.prod", dim, keepdim=(bool(is_kept), False))
        dims = dims[:1]
    where = [tuple(dims) if dims[1:] else dims[0]] if dims else []
    text = call(f"{text}.{method}", *where, keepdim=(bool(is_kept), False))
    is_widened = "int" in dtype and dtype != "int64" and node.op not in ("Max", "Min")
    return Code(cast(text, dtype) if is_widened else text, order)


def _softmax(p: Program, node: Node) -> Code:
    x, function = p.tensor(node.inputs[0]), "log_softmax" if node.op == "LogSoftmax" else "softmax"
    return Code(f"F.{function}({x.text}, dim={axis_in(x.order, node.attrs['axis'])})", x.order)


def _cumsum(p: Program, node: Node) -> Code:
    x, attrs, dtype = p.tensor(node.inputs[0]), node.attrs, node.outputs[0].dtype
    dim = axis_in(x.order, attrs["axis"])
    flip = f".flip({dim})" if attrs["reverse"] else ""
    text = (
        f"sums_before({x.text}{flip}, {dim})"
        if attrs["exclusive"]
        else f"{x.text}{flip}.cumsum({dim})"
    )
    return Code(cast(text + flip, dtype) if "int" in dtype else text + flip, x.order)


def _top_k(p: Program, node: Node) -> Code:
    """Of equal values, TensorFlow gives the first."""
    x, k = p.plain(node.inputs[0]), p.number(node.attrs["k"])
    if not node.attrs.get("indices"):
        return Code(f"{x}.topk({k}).values")
    return Code(
        cast(f"{x}.argsort(descending=True, stable=True)[..., :{k}]", node.outputs[0].dtype)
    )


def _band(p: Program, node: Node) -> Code:
    lower, upper = node.attrs["lower"], node.attrs["upper"]
    parts = [f".triu({-lower})" * (lower >= 0), f".tril({upper})" * (upper >= 0)]
    return Code(p.plain(node.inputs[0]) + "".join(parts))


def _matmul(p: Program, node: Node) -> Code:
    flags = (node.attrs["transpose_a"], node.attrs["transpose_b"])
    if any(flags) and "complex" in node.outputs[0].dtype:
        raise NotSupportedError("a transposed product of complex numbers is not supported")
    return Code(
        " @ ".join(p.plain(v) + ".mT" * bool(f) for v, f in zip(node.inputs, flags, strict=True))
    )


def _einsum(p: Program, node: Node) -> Code:
    equation = node.attrs["equation"].replace(" ", "")
    if not re.fullmatch(r"[a-zA-Z.,]+->[a-zA-Z.]*", equation):
        raise NotSupportedError("its equation is not supported")
    return Code(call("torch.einsum", f'"{equation}"', *map(p.plain, node.inputs)))


def _fourier(p: Program, node: Node) -> Code:
    attrs: Mapping[str, Any] = node.attrs
    length, is_flat = attrs.get("length"), attrs["rank"] == 1
    name = f"{'i' * attrs['inverse']}{'r' * bool(length)}fft{'' if is_flat else 2}"
    sizes = [p.sizes(length[0] if is_flat else length)] if length else []
    return Code(call(f"torch.fft.{name}", p.plain(node.inputs[0]), *sizes))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_OF_ONE, _of_one),
    **dict.fromkeys((*_OPERATORS, "SquaredDifference"), _operator),
    **dict.fromkeys(_OF_TWO, _of_two),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Activation": _activation,
    "Cast": _cast,
    "Cumsum": _cumsum,
    "Einsum": _einsum,
    "FFT": _fourier,
    "MatMul": _matmul,
    "MatrixBandPart": _band,
    "Select": _select,
    "TopK": _top_k,
}
