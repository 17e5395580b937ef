"""The rules for recurrent layers, and for the loops and branches that are no such layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ckptcodec.model import ops
from ckptcodec.model.layers import CELLS
from ckptcodec.model.nodes import LIST, Node, Value
from ckptcodec.porting.pytorch.arithmetic import ACTIVATIONS
from ckptcodec.porting.pytorch.members import filled
from ckptcodec.porting.pytorch.program import Code, NotSupportedError, Program, Rule, call, view
from ckptcodec.porting.pytorch.windows import with_type

_CLASSES = {"LSTM": "LSTM", "GRU": "GRU", "SimpleRNN": "RNN"}
_SIDES = ("", "backward_")  # how the roles of each side's weights start
_OF_CELLS = {k: v for k, v in ACTIVATIONS.items() if k not in ("gelu_tanh", "leaky_relu")}
_OF_CELLS["linear"] = "nn.Identity()"


def _tensors(cell: str, weights: Mapping[str, Value], side: str, suffix: str) -> dict[str, Value]:
    """Keras's GRU has its gates in the order z, r, h, and PyTorch's in the order r, z, h."""

    def ordered(value: Value) -> Value:
        if cell != "GRU":
            return value
        n = value.shape[-1] // 3
        gates = [view(value, "Slice", index=(..., slice(i * n, i * n + n))) for i in (1, 0, 2)]
        return ops.node("", "Concatenate", gates, {"axis": -1})

    found = {
        name: view(ordered(weights[side + role]), "Transpose", axes=(1, 0))
        for name, role in (("weight_ih", "kernel"), ("weight_hh", "recurrent_kernel"))
    }
    if bias := weights.get(f"{side}bias"):
        second = weights.get(f"{side}recurrent_bias")
        found |= {
            "bias_ih": ordered(bias),
            "bias_hh": ordered(second) if second else filled(0, bias),
        }
    return {name + suffix: each for name, each in found.items()}


def _is_native(cell: str, node: Node) -> bool:
    attrs = node.attrs
    if cell == "SimpleRNN":
        return attrs["activation"] in ("tanh", "relu")
    is_usual = (attrs["activation"], attrs["recurrent_activation"]) == ("tanh", "sigmoid")
    return is_usual and attrs.get("reset_after", True)


def _made(name: str, node: Node, **options: tuple[object, object]) -> str:
    kernel, attrs = node.weights["kernel"], node.attrs
    if name in ("nn.RNN", "nn.RNNCell"):
        options["nonlinearity"] = (f'"{attrs["activation"]}"', '"tanh"')
    elif not name.startswith("nn."):
        for key, default in (("activation", "tanh"), ("recurrent_activation", "sigmoid")):
            if attrs.get(key, default) not in _OF_CELLS:
                raise NotSupportedError(f"a recurrent layer with {attrs[key]} is not supported")
            options[key] = (_OF_CELLS[attrs.get(key, default)], _OF_CELLS[default])
        options["reset_after"] = (bool(attrs.get("reset_after")), False)
    sizes = kernel.shape[0], node.weights["recurrent_kernel"].shape[0]
    return with_type(call(name, *sizes, bias=("bias" in node.weights, True), **options), kernel)


def _recurrent(p: Program, node: Node) -> list[Code]:
    """A bidirectional layer is two modules if PyTorch lacks it, or a side is used alone."""
    cell = node.attrs.get("cell", node.op)
    if not p.members.is_static(*node.weights.values()):
        raise NotSupportedError("its weights are computed, or are used elsewhere in another form")
    is_native = "mask" not in node.attrs and _is_native(cell, node)
    layer, x = _native if is_native else _unrolled, p.plain(node.inputs[0])
    users = {user.op for each in node.weights.values() for user in p.users[each] if user}
    if node.op != "Bidirectional" or (is_native and users == {node.op}):
        return list(map(Code, layer(p, node, x, _SIDES if node.op == "Bidirectional" else [""])))
    forward, backward = layer(p, node, x, [""]), layer(p, node, f"{x}.flip(1)", _SIDES[1:])
    pairs = zip(forward, [f"{backward[0]}.flip(1)", *backward[1:]], strict=True)
    return [Code(f"torch.cat([{a}, {b}], dim=-1)") for a, b in pairs]


def _results(p: Program, node: Node) -> list[str]:
    return [p.body.token(hint) for hint in (p.hint(node), "h", "c")[: len(node.outputs)]]


def _native(p: Program, node: Node, x: str, sides: Sequence[str]) -> list[str]:
    cell, tensors = node.attrs.get("cell", node.op), dict[str, Value]()
    for side, suffix in zip(sides, ("_l0", "_l0_reverse"), strict=False):
        tensors |= _tensors(cell, node.weights, side, suffix)
    options = {"batch_first": (True, False), "bidirectional": (len(sides) > 1, False)}
    module = p.module(node, _made(f"nn.{_CLASSES[cell]}", node, **options), cell.lower(), tensors)
    first = [f"{p.plain(each)}[None].contiguous()" for each in node.inputs[1:]]
    sequence, *states = _results(p, node)
    targets = [sequence, f"({', '.join(states)})" if states[1:] else states[0]]
    arguments = [f"({', '.join(first)})"] if first else []
    p.body.add("=", targets, [call(module, x, *arguments)], is_layer=True)
    last = "{}.transpose(0, 1).flatten(1)" if len(sides) > 1 else "{}[0]"
    return [sequence, *map(last.format, states)]


def _unrolled(p: Program, node: Node, x: str, sides: Sequence[str]) -> list[str]:
    """For what PyTorch's own layers lack: a mask, other activations, or the older kind of GRU."""
    cell, first = node.attrs.get("cell", node.op), list(map(p.plain, node.inputs[1:]))
    name = f"{'nn.' if _is_native(cell, node) else 'Custom'}{_CLASSES[cell]}Cell"
    module = p.module(
        node, _made(name, node), cell.lower(), _tensors(cell, node.weights, sides[0], "")
    )
    options: dict[str, Any] = {"mask": (first.pop(), "")} if "mask" in node.attrs else {}
    options["states"] = (f"[{', '.join(first)}]", "[]")
    options["zeros_where_masked"] = (node.attrs.get("mask") == "zeros", False)
    p.body.add(
        "=", results := _results(p, node), [call("unroll", module, x, **options)], is_layer=True
    )
    return results


def _loop(p: Program, node: Node) -> list[Code]:
    """A whole number that starts as Python's, as a counter does, stays so."""
    attrs, carried = node.attrs, []
    for start, value in zip(node.inputs, attrs["carried"], strict=False):
        is_number = start.shape == () and "int" in start.dtype and p.code(start).is_number
        hint = "step" if is_number else "items" if start.dtype == LIST else "state"
        code = Code(p.body.token(hint, is_fixed=True), is_number=is_number)
        p.body.add("=", [code.text], [p.code(start).text if is_number else p.plain(start)])
        p.codes[value] = code
        carried.append(code)
    for_test = _needed_for(attrs["condition"], attrs["body"])
    with p.loop():
        p.compile(each for each in attrs["body"] if each in for_test)
        p.body.add("unless", [], [p.code(attrs["condition"]).text])
        p.compile(each for each in attrs["body"] if each not in for_test)
        results = [
            p.plain(result)
            if not code.is_number
            else c.text
            if (c := p.code(result)).is_number
            else f"int({c.text})"
            for code, result in zip(carried, attrs["results"], strict=True)
        ]
        p.body.add("=", [code.text for code in carried], results)
    if not p.spoiled.isdisjoint(attrs["body"]):
        p.spoiled.add(node)
    return carried


def _needed_for(value: Value, body: list[Node]) -> set[Node]:
    needed = {value.node}
    for node in reversed(body):
        needed.update(each.node for each in node.needs() if node in needed)
    return needed


def _branch(p: Program, node: Node) -> Code:
    yes, no, flag = node.inputs
    return Code(f"{p.plain(yes)} if {p.code(flag).text} else {p.plain(no)}")


def _set_item(p: Program, node: Node) -> Code:
    items, position, value = node.inputs
    return Code(call("with_item", p.plain(items), p.code(position).text, p.plain(value)))


RULES: dict[str, Rule] = {
    **dict.fromkeys((*CELLS, "Bidirectional"), _recurrent),
    "If": _branch,
    "ListGet": lambda p, node: Code(f"{p.plain(node.inputs[0])}[{p.code(node.inputs[1]).text}]"),
    "ListNew": lambda p, node: Code(f"[None] * {p.number(node.attrs['length'])}"),
    "ListSet": _set_item,
    "ListStack": lambda p, node: Code(f"stack_items({p.plain(node.inputs[0])})"),
    "While": _loop,
}
