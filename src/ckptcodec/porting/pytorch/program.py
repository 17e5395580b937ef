"""The state of one compilation: which code gives each value, and in what order its axes are.

TensorFlow's tensors have their channels last, and PyTorch's layers want them first. So a tensor
stays in whatever order of axes its last op left it, and is permuted only when an op needs another.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from ckptcodec.core.lazy_numpy import np
from ckptcodec.model import ops
from ckptcodec.model.nodes import LIST, Dim, Node, Value
from ckptcodec.porting.pytorch.members import Members, typed
from ckptcodec.porting.pytorch.statements import Body

#: For each axis of PyTorch's tensor, the axis of TensorFlow's that it is. None if they agree.
Order: TypeAlias = tuple[int, ...] | None
TYPES = [
    "bfloat16",
    "bool",
    "complex128",
    "complex64",
    "float16",
    "float32",
    "float64",
    "int16",
    "int32",
    "int64",
    "int8",
    "uint8",
]


class NotSupportedError(ValueError):
    """Says why a node has no counterpart. All such reasons reach the user in one refusal."""


class Code(NamedTuple):
    text: str
    order: Order = None
    #: Whether it is a Python number, and not a tensor.
    is_number: bool = False
    #: Of a matrix that was flattened from another order: its shape before, and that order.
    flattened: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    #: Whether the text calls a layer with weights.
    is_layer: bool = False


Rule: TypeAlias = Callable[["Program", Node], "Code | list[Code]"]


class Program:
    def __init__(
        self,
        members: Members,
        rules: Mapping[str, Rule],
        nodes: Iterable[Node],
        outputs: Iterable[Value],
    ) -> None:
        self.members, self.body, self._rules = members, Body(), rules
        #: By node, why it cannot be compiled.
        self.faults: dict[Node, str] = {}
        #: The nodes that have a fault, or come after one.
        self.spoiled: set[Node] = set()
        #: Whether the module's layers bear the names of the nodes, and not of their variables.
        self.names_by_node = False
        #: Whether the forward pass is one that was meant for inference.
        self.is_served = False
        self.codes: dict[Value, Code] = {}
        #: By value, the nodes that use it. None is the model's caller, or a loop's next round.
        self.users: defaultdict[Value, list[Node | None]] = defaultdict(list)
        self.device = "None"
        self._arranged: dict[tuple[Value, Order], str] = {}
        self._hints: dict[Node, str] = {}
        self._note_users(nodes, outputs)

    def _note_users(self, nodes: Iterable[Node], ends: Iterable[Value]) -> None:
        for value in ends:
            self.users[value].append(None)
        for node in nodes:
            for value in (*node.inputs, *node.weights.values()):
                self.users[value].append(node)
            if node.op == "While" and not node.fault:
                self._note_users(
                    node.attrs["body"], [*node.attrs["results"], node.attrs["condition"]]
                )

    def compile(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            is_spoiled = any(each.node in self.spoiled for each in node.needs())
            why, first = node.fault, node.outputs[0]
            odd = [v.dtype for v in node.outputs if v.dtype not in TYPES and v.dtype != LIST]
            if not why and odd and not is_spoiled:
                why = f"the type {odd[0]} is not supported"
            is_ready = (
                first in self.codes or first.const is not None or self.members.is_static(first)
            )
            if not (why or is_ready):
                why = self._compile(node)
            if why and not (is_spoiled and why.startswith("its ")):  # a later shape is unknown too
                self.faults[node] = why
            if why or is_spoiled:
                self.spoiled.add(node)
                self.codes.update(dict.fromkeys(node.outputs, Code("None")))

    def _compile(self, node: Node) -> str | None:
        if node.op not in self._rules:
            return "this op is not supported"
        try:
            found = self._rules[node.op](self, node)
        except NotSupportedError as error:
            return str(error)
        except ops.MISFIT:
            return "its attributes are not supported, or depend on a shape that is not known"
        for value, code in zip(
            node.outputs, found if type(found) is list else [found], strict=True
        ):
            assert isinstance(code, Code)
            is_member = re.fullmatch(r"self[.\w]+", code.text)
            text = (
                code.text
                if is_member
                else self.body.assign(code.text, self.hint(node), is_layer=code.is_layer)
            )
            self.codes[value] = code._replace(text=text, order=simplest(code.order), is_layer=False)
        return None

    def hint(self, node: Node) -> str:
        """A name for its value, should that be kept for long: that of the last layer before it."""
        if node not in self._hints:
            earlier = (self._hints.get(each.node) for each in node.inputs)
            self._hints[node] = next(filter(None, earlier), "")
        return self._hints[node] or "value"

    @contextmanager
    def loop(self) -> Iterator[None]:
        """What is permuted inside a loop is not there after it, as it may never run."""
        before = dict(self._arranged)
        self.body.add("while", [], [])
        try:
            yield
        finally:
            self.body.end_loop()
            self._arranged = before

    def code(self, value: Value) -> Code:
        """A known scalar is a Python number."""
        if value in self.codes:
            return self.codes[value]
        if value.const is not None and not value.const.ndim:
            return Code(self.number(value.const[()]), is_number=True)
        if value.const is not None and value.const.dtype == object:
            return Code(self.new_tensor(self.sizes(value.const.tolist()), value.dtype))
        if "complex" in value.dtype:
            raise NotSupportedError("complex weights are not supported")
        return Code(self.members.tensor(value))

    def tensor(self, value: Value) -> Code:
        code = self.code(value)
        return Code(self.new_tensor(code.text, value.dtype)) if code.is_number else code

    def new_tensor(self, text: str, dtype: str) -> str:
        return f"torch.tensor({text}, dtype=torch.{dtype}, device={self.device})"

    def plain(self, value: Value) -> str:
        """With its axes in TensorFlow's order."""
        return self.arranged(value, None)

    def arranged(self, value: Value, order: Order) -> str:
        order = simplest(order)
        if order and self.members.is_static(value):
            return self.tensor(view(value, "Transpose", axes=order)).text
        code = self.tensor(value)
        if code.order == order:
            return code.text
        if (value, order) not in self._arranged:
            text = permuted(code.text, code.order, order)
            self._arranged[value, order] = self.body.assign(text, self.hint(value.node))
        return self._arranged[value, order]

    def operand(self, value: Value, order: Order) -> str:
        """As it has to be to broadcast against a tensor in this order. A number stays one."""
        if value.shape == () or order is None:
            return self.code(value).text if value.shape == () else self.plain(value)
        missing = len(order) - len(value.shape)
        if self.members.is_static(value):
            full = view(value, "Reshape", shape=(*[1] * missing, *value.shape))
            moved = view(full, "Transpose", axes=order)
            first = next((i for i, n in enumerate(moved.shape) if n != 1), len(order) - 1)
            return self.tensor(view(moved, "Reshape", shape=moved.shape[first:])).text
        if not missing:
            return self.arranged(value, order)
        return permuted(f"{self.plain(value)}[{', '.join(['None'] * missing)}]", None, order)

    def common_order(self, values: Sequence[Value]) -> Order:
        """The order in which to combine them: that of the first of the highest rank to have one."""
        if any(each.shape is None for each in values):
            return None
        rank = max(len(each.shape) for each in values)
        orders = (self.codes[v].order for v in values if v in self.codes and len(v.shape) == rank)
        return next(filter(None, orders), None)

    def number(self, n: Any) -> str:
        """The code of a Python or NumPy number, or of a Dim."""
        if isinstance(n, Dim):
            return self._dim(n)
        if isinstance(n, bool | np.bool_):
            return str(bool(n))
        if isinstance(n, int | np.integer):
            return f"({int(n)})" if n < 0 else str(int(n))
        if isinstance(n, complex | np.complexfloating):
            return f"complex({self.number(n.real)}, {self.number(n.imag)})"
        if isinstance(n, str | bytes):
            raise TypeError
        real = float(str(n)) if isinstance(n, np.float32) else float(n)
        if math.isfinite(real):
            return f"({real!r})" if real < 0 else repr(real)
        return "torch.nan" if math.isnan(real) else "torch.inf" if real > 0 else "(-torch.inf)"

    def sizes(self, sizes: Any, beside: Value | None = None) -> str:
        """A number, or nested tuples of them. A size that ``beside`` has is taken from that."""
        if isinstance(sizes, list | tuple):
            return f"({''.join(f'{self.sizes(each, beside)}, ' for each in sizes)})"
        if isinstance(sizes, Dim) and beside in self.codes and sizes in (beside.shape or ()):
            return self._size_of(beside, beside.shape.index(sizes))
        return self.number(sizes)

    def _dim(self, dim: Dim) -> str:
        if dim.op == "axis":
            return self._size_of(*dim.args)
        if dim.op == "item":
            value, index = dim.args
            if self.code(value).is_number:
                return self.code(value).text
            return f"int({self.plain(value)}{list(index) or ''})"
        parts = [self.number(each) for each in dim.args if (dim.op, each) != ("*", 1)]
        return (
            f"{dim.op}({', '.join(parts)})"
            if dim.op.isalpha()
            else f"({f' {dim.op} '.join(parts)})"
        )

    def _size_of(self, value: Value, axis: int) -> str:
        code = self.tensor(value)
        if value.dtype == LIST:
            return f"len({code.text})" if axis == 0 else f"{code.text}[0].shape[{axis - 1}]"
        return f"{code.text}.shape[{axis_in(code.order, axis)}]"

    def options(self, dtype: str) -> str:
        """The arguments of a function that makes a tensor."""
        return ", ".join([*typed(dtype), f"device={self.device}"])

    def module(
        self, node: Node, call: str, word: str, tensors: Mapping[str, Value], remark: str = ""
    ) -> str:
        path = node.name if self.names_by_node else ""
        found = self.members.module(call, word, tensors, path, remark)
        if word not in ("bn", "norm", "dropout"):
            self._hints[node] = found.removeprefix("self.")
        return found


def simplest(order: Sequence[int] | None) -> Order:
    return None if order is None or list(order) == list(range(len(order))) else tuple(order)


def axis_in(order: Order, axis: int) -> int:
    """Where one of TensorFlow's axes is."""
    return int(axis) if order is None else order.index(range(len(order))[axis])


def order_without(order: Order, axes: Iterable[int]) -> Order:
    if order is None:
        return None
    gone = {range(len(order))[axis] for axis in axes}
    kept = [axis for axis in order if axis not in gone]
    return tuple(map(sorted(kept).index, kept))


def channels_first(rank: int, axis: int = -1) -> Order:
    """The order that has this axis second."""
    axis = range(rank)[axis]
    if not axis:
        raise NotSupportedError("channels on the first axis are not supported")
    return simplest((0, axis, *(each for each in range(1, rank) if each != axis)))


def permuted(text: str, old: Order, new: Order) -> str:
    rank = len(old or new or ())
    axes = [axis_in(old, axis) for axis in new or range(rank)]
    moved = [i for i, axis in enumerate(axes) if i != axis]
    if len(moved) == 2:
        return f"{text}.transpose({moved[0]}, {moved[1]})"
    return f"{text}.permute({', '.join(map(str, axes))})" if moved else text


def view(value: Value, op: str, **attrs: Any) -> Value:
    """A weight in another shape."""
    if attrs.get("shape") == value.shape or ("axes" in attrs and not simplest(attrs["axes"])):
        return value
    found = ops.node(value.node.name, op, [value], attrs)
    if value.const is not None and found.const is None:  # it is too large to have been folded
        fold = ops.OPS[op].fold
        assert fold is not None
        return ops.constant(fold(value.const, **attrs), value.dtype)
    return found


def call(function: str, *arguments: Any, **named: tuple[Any, Any]) -> str:
    """Each named argument is a value and its default, and is left out if they are equal."""
    keywords = (f"{key}={value}" for key, (value, default) in named.items() if value != default)
    return f"{function}({', '.join([*map(str, arguments), *keywords])})"
