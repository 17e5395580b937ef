"""A forward pass: nodes, the values that flow between them, and sizes that only a run will tell.

Graphs and Keras configurations are both read into these. A node is made after its inputs and never
changes, so the order of making is an order in which to compute.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeAlias

from ckptcodec.core.lazy_numpy import Array

#: The type of a list of tensors, as a loop fills. Its shape starts with the list's length.
LIST = "list"
#: The op of a node that is known only by its kind, so that no pattern takes it for one of ours.
UNSUPPORTED = "Unsupported"
#: Each size is an int or a Dim. None if not even the number of axes is known.
Shape: TypeAlias = Any

_PLAIN = {int, bool, float, str, type(None)}
_serials = itertools.count()


@dataclass(frozen=True, slots=True)
class Dim:
    """A whole number that is not known until the model runs, such as the batch size.

    ``op`` is "axis" or "item", of a value and a position; or an operator, "min" or "max".
    """

    op: str
    args: tuple[Any, ...]

    def __add__(self, other: Any) -> Any:
        return self if other == 0 else Dim("+", (self, other))

    def __sub__(self, other: Any) -> Any:
        if self.op == "+" and other in self.args:
            return self.args[self.args[0] == other]
        return 0 if other == self else self if other == 0 else Dim("-", (self, other))

    def __rsub__(self, other: Any) -> Any:
        return Dim("-", (other, self))

    def __mul__(self, other: Any) -> Any:
        return product([self, other])

    def __neg__(self) -> Any:
        return self * -1

    def __floordiv__(self, other: Any) -> Any:
        (a, ours), (b, theirs) = _factors(self), _factors(other)
        if b and not a % b and theirs <= ours:
            return product([a // b, *(ours - theirs).elements()])
        return Dim("//", (self, other))

    def __rfloordiv__(self, other: Any) -> Any:
        return Dim("//", (other, self))

    def __mod__(self, other: Any) -> Any:
        return Dim("%", (self, other))

    def __rmod__(self, other: Any) -> Any:
        return Dim("%", (other, self))

    __radd__, __rmul__ = __add__, __mul__


def product(sizes: Iterable[Any]) -> Any:
    if Dim not in map(type, sizes := list(sizes)):
        return math.prod(map(int, sizes))
    parts = list(map(_factors, sizes))
    number = math.prod(number for number, _ in parts)
    dims = sorted((dim for _, dims in parts for dim in dims.elements()), key=hash)
    if not dims or not number:
        return number
    return dims[0] if (number, len(dims)) == (1, 1) else Dim("*", (*dims, number))


def extreme(name: str, a: Any, b: Any) -> Any:
    """``name`` is "min" or "max"."""
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return min(a, b) if name == "min" else max(a, b)
    is_absorbed = name == "min" and isinstance(b, Dim) and b.op == "max" and a in b.args
    return a if a == b or is_absorbed else Dim(name, (a, b))


def _factors(size: Any) -> tuple[int, Counter[Dim]]:
    if not isinstance(size, Dim):
        return int(size), Counter()
    return (size.args[-1], Counter(size.args[:-1])) if size.op == "*" else (1, Counter([size]))


def dims_in(thing: Any) -> Iterator[Dim]:
    """The "axis" and "item" Dims that a setting or a constant is made of."""
    if isinstance(thing, Dim):
        yield from [thing] if thing.op in ("axis", "item") else dims_in(thing.args)
    elif isinstance(thing, slice):
        yield from dims_in((thing.start, thing.stop, thing.step))
    elif isinstance(thing, list | tuple):
        for each in thing:
            if type(each) not in _PLAIN:
                yield from dims_in(each)


class Value:
    """One output of a node."""

    __slots__ = ("const", "dtype", "is_trained", "is_weight", "node", "shape")

    def __init__(self, node: Node, dtype: str, shape: Sequence[Any] | None) -> None:
        self.node, self.dtype = node, dtype
        self.shape: Shape = shape if shape is None else tuple(shape)
        if shape and None in shape:
            self.shape = tuple(
                Dim("axis", (self, i)) if n is None else n for i, n in enumerate(shape)
            )
        #: Its elements, if they are few and known. An array of objects may hold Dims.
        self.const: Array | None = None
        #: Whether it is a weight, or can be worked out from weights before the model runs.
        self.is_weight = False
        #: Whether it is such a value, and training changes it.
        self.is_trained = False

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def known_shape(self) -> tuple[int | None, ...] | None:
        if not self.shape or Dim not in map(type, self.shape):
            return self.shape  # type: ignore[no-any-return]
        return tuple(None if isinstance(n, Dim) else n for n in self.shape)

    @property
    def number(self) -> Any:
        """Its one element, if it is a known scalar."""
        return self.const.item() if self.const is not None and not self.const.ndim else None


class Node:
    """``op`` is a row of ``ops.OPS``, or says where a value starts, as "Input" and "Weight" do."""

    __slots__ = ("_needs", "attrs", "fault", "inputs", "name", "op", "outputs", "serial", "weights")

    def __init__(
        self,
        name: str,
        op: str,
        inputs: Sequence[Value] = (),
        attrs: Mapping[str, Any] | None = None,
        weights: Mapping[str, Value] | None = None,
    ) -> None:
        self.name, self.op, self.inputs, self.attrs = name, op, inputs, attrs or {}
        #: By role, as Keras calls them, and in TensorFlow's layout.
        self.weights = weights or {}
        self.outputs: list[Value] = []
        #: Why it cannot be computed as it stands, if it cannot.
        self.fault: str | None = None
        self.serial = next(_serials)
        self._needs: list[Value] | None = None

    @property
    def kind(self) -> str:
        """What to call its op in a message."""
        return str(self.attrs["kind"]) if self.op == UNSUPPORTED else self.op

    def add_output(self, dtype: str, shape: Sequence[Any] | None) -> Value:
        self.outputs.append(Value(self, dtype, shape))
        return self.outputs[-1]

    def dims(self) -> Iterator[Dim]:
        """The sizes that computing it needs."""
        if not _PLAIN.issuperset(map(type, self.attrs.values())):
            yield from dims_in(list(self.attrs.values()))
        if self.op == "Const" and (const := self.outputs[0].const) is not None:
            yield from dims_in(const.tolist()) if const.dtype == object else ()

    def needs(self) -> list[Value]:
        if self._needs is None:
            self._needs = [*self.inputs, *self.weights.values()]
            self._needs += [dim.args[0] for dim in self.dims()] if self.op != "Weight" else []
        return self._needs


def upstream(values: Iterable[Value], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes that the values need, in order. It looks behind no node to ``stop`` at."""
    seen = {value.node for value in values}
    waiting = list(seen)
    while waiting:
        if not ((node := waiting.pop()) and stop and stop(node)):
            for value in node.needs():
                if value.node not in seen:
                    seen.add(value.node)
                    waiting.append(value.node)
    return sorted(seen, key=attrgetter("serial"))


def weights_in(values: Iterable[Value]) -> list[Node]:
    """The "Weight" nodes that such of the values as are weights are made of."""
    found = [value for value in values if value.is_weight]
    if all(value.node.op == "Weight" for value in found):
        return list(dict.fromkeys([value.node for value in found]))
    return [node for node in upstream(found) if node.op == "Weight"]
