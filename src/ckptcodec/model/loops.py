"""Loops, and the recurrent layers that most of them are.

Keras and TF1 each have several spellings of an LSTM or a GRU, with the gates in different orders,
one product or many, and constants added to biases. So a loop's body is not matched op by op. Each
gate is reduced to its kernels and its bias, and only the way that the gates combine is matched.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any, NamedTuple

from ckptcodec.model import ops
from ckptcodec.model.layers import either_way, make
from ckptcodec.model.nodes import LIST, Dim, Node, Value, dims_in, upstream
from ckptcodec.model.tensorflow_ops import along

#: A sum of products: by each tensor, the kernel that multiplies it; and under None, the bias.
_Affine = dict[Value | None, Value]


class _Cell(NamedTuple):
    op: str
    attrs: dict[str, Any]
    #: In Keras's order. In each, the state is the carried value ``h``.
    gates: list[_Affine]
    h: Value
    recurrent_bias: Value | None = None


def carry(name: str, start: Value) -> Value:
    """What stands for a value inside a loop, which starts as ``start``."""
    shape = start.shape if start.dtype == LIST else start.known_shape
    return Node(name, "Carried").add_output(start.dtype, shape)


def loop(
    name: str,
    starts: Sequence[Value],
    carried: Sequence[Value],
    condition: Value,
    results: Sequence[Value],
) -> list[Value]:
    """The carried values after the last round. ``results`` are theirs after one round."""
    first = min(each.node.serial for each in carried)
    varying, body = {each.node for each in carried}, []
    for node in upstream([condition, *results], stop=lambda node: node.serial < first):
        if node.serial > first and any(each.node in varying for each in node.needs()):
            varying.add(node)
            body.append(node)
    steps = dict(zip(carried, results, strict=True))
    with suppress(*ops.MISFIT):
        if found := _as_layer(
            name, dict(zip(carried, starts, strict=True)), steps, condition, varying
        ):
            return found

    used = [condition, *results, *(each for node in body for each in node.needs())]
    outer = dict.fromkeys(each for each in used if each.node not in varying)
    attrs = {"carried": carried, "condition": condition, "results": results, "body": body}
    made = Node(name, "While", [*starts, *outer], attrs | {"cell": _kind_of_cell(steps)})
    for start, result in zip(starts, results, strict=True):
        inner = [any(d.args[0].node in varying for d in dims_in(n)) for n in result.shape or ()]
        shape = result.shape and [
            None if i else n for n, i in zip(result.shape, inner, strict=True)
        ]
        made.add_output(result.dtype, shape)
        sizes = zip(start.shape or (), result.shape or (), strict=False)
        if any(type(a) is int and a != b and not isinstance(b, Dim) for a, b in sizes):
            made.fault = "a tensor changes its shape from one round of the loop to the next"
    return made.outputs


def _as_layer(
    name: str,
    starts: dict[Value, Value],
    steps: dict[Value, Value],
    condition: Value,
    varying: set[Node],
) -> list[Value] | None:
    counters = [
        each
        for each, step in steps.items()
        if starts[each].number == 0
        and any(a is each and b.number == 1 for a, b in either_way(step, "Add"))
    ]
    states = {v: step for v, step in steps.items() if v not in counters and step.dtype != LIST}
    if not (matched := next(_cells(states), None)) or len(matched[1]) < len(states):
        return None
    cell, order = matched
    (item,) = {source for gate in cell.gates for source in gate} - {None, cell.h}
    assert item is not None
    items, position = item.node.inputs
    is_input = item.op == "ListGet" and position in counters and items.node not in varying
    if not is_input or items.dtype == LIST or not _runs_to(condition, counters, items.shape[0]):
        return None

    def joined(source: Value | None) -> Value:
        return ops.node(name, "Concatenate", [gate[source] for gate in cell.gates], {"axis": -1})

    weights = {"kernel": joined(item), "recurrent_kernel": joined(cell.h)}
    weights |= {"bias": joined(None)} if any(None in gate for gate in cell.gates) else {}
    weights |= {"recurrent_bias": cell.recurrent_bias} if cell.recurrent_bias else {}
    first = [starts[each] for each in order]
    x = make(name, "Transpose", [items], {"axes": (1, 0, 2)})
    inputs = [x] if all(map(_is_zero, first)) else [x, *first]
    sequence, *last = ops.node(name, cell.op, inputs, cell.attrs, weights).node.outputs
    found = dict(zip(order, last, strict=True))
    found |= {each: ops.constant(items.shape[0], each.dtype) for each in counters}
    for each in steps.keys() - found.keys():
        written, position, value = steps[each].node.inputs
        if (steps[each].op, written, value) != ("ListSet", each, steps[cell.h]):
            return None
        if position in counters and starts[each].shape[0] == items.shape[0]:
            found[each] = make(name, "Transpose", [sequence], {"axes": (1, 0, 2)})
        elif (position.number, starts[each].shape[0]) == (0, 1):  # only the last is kept
            found[each] = make(name, "ExpandDims", [last[0]], {"axis": 0})
    return [found[each] for each in steps]


def _runs_to(condition: Value, counters: list[Value], length: Any) -> bool:
    if condition.op == "LogicalAnd":
        return all(_runs_to(each, counters, length) for each in condition.node.inputs)
    counter, limit = condition.node.inputs
    return condition.op == "Less" and counter in counters and limit.number == length


def _is_zero(value: Value) -> bool:
    filling = value.node.inputs[0] if value.op == "Fill" else value
    return value.op == "ZerosLike" or (filling.const is not None and not filling.const.any())


def _kind_of_cell(steps: dict[Value, Value]) -> str | None:
    """For a loop that is more than one plain layer: with a mask, say, or with stacked cells."""

    def unmasked(state: Value, step: Value) -> Value:
        kept = [each for each in step.node.inputs[:2] if each is not state]
        return kept[0] if step.op == "Select" and len(kept) == 1 else step

    states = {each: unmasked(each, step) for each, step in steps.items() if step.dtype != LIST}
    return next((cell.op for cell, _ in _cells(states)), None) if len(states) < 32 else None


def _cells(steps: dict[Value, Value]) -> Iterator[tuple[_Cell, list[Value]]]:
    """Each with its states, in Keras's order."""
    for match, count in ((_lstm, 2), (_gru, 1), (_simple, 1)):
        for states in permutations(steps, count) if len(steps) < 32 else ():
            with suppress(*ops.MISFIT):
                if cell := match(steps, *states):
                    yield cell, list(states)


def _lstm(steps: dict[Value, Value], *states: Value) -> _Cell | None:
    """c = f * c + i * g, and h = o * activation(c)."""
    h, c = states
    for kept, added in either_way(steps[c], "Add"):
        for f in (a for a, b in either_way(kept, "Mul") if b is c):
            for o, squashed in either_way(steps[h], "Mul"):
                if squashed.op == "Activation" and squashed.node.inputs[0] is steps[c]:
                    inner, outer = _activation(f), _activation(squashed)
                    for i, g in either_way(added, "Mul"):
                        if list(map(_activation, (i, g, o))) == [inner, outer, inner]:
                            attrs = {"activation": outer, "recurrent_activation": inner}
                            return _Cell("LSTM", attrs, list(map(_gate, (i, f, g, o))), h)
    return None


def _gru(steps: dict[Value, Value], *states: Value) -> _Cell | None:
    """h = z * h + (1 - z) * candidate. The reset gate acts before or after a product."""
    (h,) = states
    for kept, added in either_way(steps[h], "Add"):
        for z in (a for a, b in either_way(kept, "Mul") if b is h):
            for rest, new in either_way(added, "Mul"):
                if (
                    rest.op == "Sub"
                    and rest.node.inputs[0].number == 1
                    and rest.node.inputs[1] is z
                ):
                    attrs = {"activation": _activation(new), "recurrent_activation": _activation(z)}
                    for r, gate, bias, is_after in _candidates(new.node.inputs[0], h):
                        if _activation(r) == _activation(z):
                            gates = [_gate(z), _gate(r), gate]
                            return _Cell("GRU", attrs | {"reset_after": is_after}, gates, h, bias)
    return None


def _candidates(total: Value, h: Value) -> Iterator[tuple[Value, _Affine, Value | None, bool]]:
    """The reset gate, the candidate's terms, its recurrent bias, and whether the reset is after."""
    for direct, gated in either_way(total, "Add"):
        for r, inner in either_way(gated, "Mul"):
            if r.op == "Activation" and inner is not h:
                terms = _affine(inner)
                if bias := terms.pop(None, None):  # in the other gates, one bias does for both
                    zeros = ops.node(
                        "", "Fill", [ops.constant(0, bias.dtype)], {"shape": bias.shape}
                    )
                    bias = ops.node("", "Concatenate", [zeros, zeros, bias], {"axis": 0})
                if list(terms) == [h] and h not in _affine(direct):
                    yield r, _affine(direct) | terms, bias, True
                return
    terms = _affine(total)
    for source in filter(None, terms):
        for r in (a for a, b in either_way(source, "Mul") if b is h and h not in terms):
            yield r, {h if key is source else key: each for key, each in terms.items()}, None, False


def _simple(steps: dict[Value, Value], *states: Value) -> _Cell | None:
    (h,) = states
    gate = _gate(steps[h])
    return (
        _Cell("SimpleRNN", {"activation": _activation(steps[h])}, [gate], h) if h in gate else None
    )


def _activation(value: Value) -> str:
    value = value.node.inputs[0] if value.op == "Slice" else value
    if value.op != "Activation" or len(value.node.attrs) > 1:
        raise ValueError
    return str(value.node.attrs["activation"])


def _gate(value: Value) -> _Affine:
    """TF1's GRU activates two gates together, and then splits them."""
    _activation(value)
    (x,) = value.node.inputs
    return _affine(
        ops.node("", "Slice", x.node.inputs, value.node.attrs) if value.op == "Slice" else x
    )


def _affine(value: Value, depth: int = 0) -> _Affine:
    """Raises if the value is no sum of products with weights."""
    node = value.node
    if value.is_weight and len(value.shape) == 1:
        return {None: value}
    if node.op == "Dense":
        x, kernel = node.inputs[0], node.weights["kernel"]
        terms: _Affine = {None: node.weights["bias"]} if "bias" in node.weights else {}
        is_joined, start = x.op == "Concatenate" and x.node.attrs["axis"] in (1, -1), 0
        for part in x.node.inputs if is_joined else [x]:
            rows = slice(start, start := start + part.shape[1]) if is_joined else slice(None)
            source = part.node.inputs[0] if part.op == "Dropout" else part
            terms[source] = ops.node("", "Slice", [kernel], {"index": (rows,)})
        return terms
    if node.op == "Slice" and depth < 8:
        rows, columns = ops.expanded(node.attrs["index"], 2)
        if rows == slice(None) and isinstance(columns, slice):
            terms, index = _affine(node.inputs[0], depth + 1), {"index": along(-1, columns)}
            return {key: ops.node("", "Slice", [each], index) for key, each in terms.items()}
    if node.op == "Add" and depth < 8:
        a, b = sorted(node.inputs, key=lambda each: each.number is not None)
        terms = _affine(a, depth + 1)
        if b.number is not None:  # TF1's forget_bias
            return terms | {None: ops.summed(terms[None], b)}
        for key, each in _affine(b, depth + 1).items():
            terms[key] = ops.summed(terms[key], each) if key in terms else each
        return terms
    raise ValueError
