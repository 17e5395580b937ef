"""Random inputs for a stored model, and the forms in which a port of it may take them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, permutations
from typing import Literal, NamedTuple

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model.evaluation import MAX_ELEMENTS, NotComputableError, evaluate
from ckptcodec.model.nodes import Node, Value

#: Each stands in turn for the sizes that a model leaves open. Most poolings divide them.
OPEN_SIZES = (32, 128)
RESHAPING = ("Cast", "ExpandDims", "Flatten", "Reshape", "Squeeze", "Transpose")

_BATCH = 2
_MAX_REORDERED = 3  # inputs
_LARGE = 30  # times the usual numbers, so that they pass the limit of a relu6 or a clamp


class Form(NamedTuple):
    """A way in which a port may take the inputs."""

    arrays: list[Array]
    has_time_first: bool


class Probe:
    """The same arrays every time. ``nodes`` are all that the ``inputs`` lead to."""

    def __init__(
        self,
        inputs: Sequence[Value],
        nodes: Sequence[Node],
        open_size: int,
        kind: Literal["usual", "large", "padded at the start"] = "usual",
    ) -> None:
        self.kind = kind
        self._users = defaultdict(list)
        for node in nodes:
            for each in node.inputs:
                self._users[each].append(node)
        self._random, self._open_size = np.random.default_rng(0), open_size
        self.arrays: Mapping[Value, Array] = {each: self._array(each) for each in inputs}
        self.batch = max((len(each) for each in self.arrays.values() if each.ndim), default=1)

    def forms(self, *, is_in_order: bool) -> Iterator[Form]:
        """Unless it ``is_in_order``, the model gives its inputs no order.

        Inputs of one shape keep their order even then, or a port that mixes them up would pass.
        """
        given = list(self.arrays.values())
        if len(given) == 1:  # a port may take the image that the model first makes of a row
            reshaped = self._reshaped(next(iter(self.arrays)))
            lists = [given, *([array] for _, array in evaluate(reshaped, self.arrays))]
        elif is_in_order or len(given) > _MAX_REORDERED:
            lists = [given]
        else:
            kinds = [(each.shape, each.dtype) for each in given]
            lists = [
                [given[i] for i in order]
                for order in permutations(range(len(given)))
                if all(a < b or kinds[a] != kinds[b] for a, b in combinations(order, 2))
            ]
        for arrays in lists:
            forms = list(map(list, zip(*map(layouts, arrays), strict=True)))
            yield from (Form(each, each is forms[-1]) for each in forms)

    def is_like(self, other: Probe) -> bool:
        return are_same(list(self.arrays.values()), list(other.arrays.values()))

    def _reshaped(self, value: Value, also: Sequence[str] = ()) -> list[Value]:
        """The value, and what the model makes of it by only moving its elements."""
        found = [value]
        for each in found:
            users = (node for node in self._users[each] if node.op in (*RESHAPING, *also))
            found += [node.outputs[0] for node in users if node.outputs[0] not in found]
        return found

    def _array(self, value: Value) -> Array:
        """Positive numbers suit nearly every model. A mask, a flag or a length is all ones.

        The last sequence ends in padding, so that a port which ignores that gives other outputs.
        """
        if value.shape is None or value.dtype == "string":
            raise NotComputableError(f"its input {value.node.name!r} is text, or has no shape")
        sizes = enumerate(value.known_shape or ())
        shape = [n or (self._open_size if axis else _BATCH) for axis, n in sizes]
        if not 0 < math.prod(shape) <= MAX_ELEMENTS or min(shape, default=1) < 1:
            raise NotComputableError("its tensors are too large")
        array: Array
        is_padded = len(shape) > 1 and shape[1] > 2
        if count := self._table_size(value):
            array = self._random.integers(min(1, count - 1), count, shape)  # 0 is often padding
        elif "int" in value.dtype and len(shape) > 2:
            array, is_padded = self._random.integers(0, 128, shape), False
        elif "float" in value.dtype and "mask" not in value.node.name.lower():
            array = self._random.exponential(size=shape) * self._scale(value)
            if self.kind == "large":
                array *= self._random.choice([_LARGE, -_LARGE], shape)
            is_padded &= any(node.op == "NotEqual" for node in self._users[value])  # as in Masking
        else:
            array = np.ones(shape)
        if is_padded:
            steps = array[-1, :: 1 if self.kind == "padded at the start" else -1]
            steps[: max(1, shape[1] // 4)] = 0
        is_float = "float" in value.dtype and not count
        return array.astype("float32" if is_float else "bool" if value.dtype == "bool" else "int64")

    def _scale(self, value: Value) -> float:
        """A model that divides its input by 255 expects numbers that much larger."""
        for node in (n for x in self._reshaped(value, also=["Add", "Sub"]) for n in self._users[x]):
            number = node.inputs[-1].number
            if node.op in ("Mul", "RealDiv") and isinstance(number, float) and 1e-6 < number < 1e6:
                return max(1, 1 / number if node.op == "Mul" else number)
        return 1

    def _table_size(self, value: Value) -> int:
        """If it holds ids: how many rows the smallest table has in which they are looked up."""
        sizes = []
        for ids in self._reshaped(value, also=["Slice"]):
            for node in self._users[ids]:
                if node.op == "Embedding":
                    sizes.append(node.weights["embeddings"].shape[0])
                elif node.op == "OneHot":
                    sizes.append(node.attrs["depth"])
                elif node.op == "Gather" and ids is node.inputs[1] and node.inputs[0].shape:
                    sizes.append(node.inputs[0].shape[node.attrs["axis"]])
        return min((n for n in sizes if type(n) is int and n > 0), default=0)


def layouts(x: Array) -> list[Array]:
    """As it is, with its channels first, likewise in each frame of a video, and with time first."""
    first = np.moveaxis(x, -1, 1) if x.ndim > 2 else x
    frames = np.moveaxis(x, -1, 2) if x.ndim == 5 else first
    is_sequence = x.ndim == 3 or (x.ndim == 2 and x.dtype.kind == "i")
    return [x, first, frames, x.swapaxes(0, 1) if is_sequence else first]


def are_same(ours: Sequence[Array], theirs: Sequence[Array]) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in pairs)
