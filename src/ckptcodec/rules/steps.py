"""What a rule can do to values. Each step takes tensors and gives tensors, and reads none."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

from ckptcodec.core import dtypes, limits
from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Region, with_item
from ckptcodec.errors import CheckpointError, InvalidArgumentError
from ckptcodec.tensors import arrays
from ckptcodec.tensors.derived import Filled, Flipped, Joined, MeanAlong, Rearranged, Shifted
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.slices import Part


class Step(Protocol):
    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        """Raises an InvalidArgumentError if they don't fit."""

    def undone(self) -> Step:
        """Raises an InvalidArgumentError if there is no way back."""


@dataclass(frozen=True)
class Concat:
    axis: int
    count: int
    parts: tuple[int, ...] | None

    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        axis = _axis_of(tensors[0], self.axis)
        if len({(len(t.shape), with_item(t.shape, axis, 0), t.dtype) for t in tensors}) > 1:
            found = ", ".join(f"{t.dtype.name} {list(t.shape)}" for t in tensors)
            raise InvalidArgumentError(f"{found} cannot be joined along axis {self.axis}")
        lengths = tuple(tensor.shape[axis] for tensor in tensors)
        if self.parts not in (None, lengths):
            raise InvalidArgumentError(
                f"the lengths along axis {self.axis} are {list(lengths)}, and not those in parts"
            )
        return [Joined(tensors, axis)]

    def undone(self) -> Step:
        return Split(self.axis, self.count, self.parts)


@dataclass(frozen=True)
class Rearrange:
    pattern: str
    sizes: Mapping[str, int]

    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        import einops

        (tensor,) = tensors
        try:
            return [Rearranged(tensor, self.pattern, self.sizes)]
        except (einops.EinopsError, ValueError, TypeError, ZeroDivisionError) as error:
            reason = str(error).splitlines()[-1].strip()  # einops first repeats its arguments
            if reason.startswith("Could not infer"):
                reason += "; give them in sizes"
            raise InvalidArgumentError(
                f"shape {list(tensor.shape)} does not fit {self.pattern!r} ({reason})"
            ) from None

    def undone(self) -> Step:
        before, after = self.pattern.split("->")
        return Rearrange(f"{after.strip()} -> {before.strip()}", self.sizes)


@dataclass(frozen=True)
class Reorder:
    """Cuts an axis into equal blocks. ``blocks`` has the old number of each new block."""

    axis: int
    blocks: tuple[int, ...]

    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        parts = Split(self.axis, len(self.blocks), None).apply(tensors)
        return [Joined([parts[i] for i in self.blocks], _axis_of(tensors[0], self.axis))]

    def undone(self) -> Step:
        return Reorder(self.axis, tuple(map(self.blocks.index, range(len(self.blocks)))))


@dataclass(frozen=True)
class Flip:
    axes: tuple[int, ...]

    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        (tensor,) = tensors
        axes = [_axis_of(tensor, axis) for axis in self.axes]
        if len(set(axes)) < len(axes):
            raise InvalidArgumentError(f"flip names an axis of shape {list(tensor.shape)} twice")
        return [Flipped(tensor, axes)]

    def undone(self) -> Step:
        return self


@dataclass(frozen=True)
class Add:
    """One amount for each of as many equal blocks of the last axis."""

    amounts: tuple[float, ...]

    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        (tensor,) = tensors
        if tensor.dtype.kind != "float":
            raise InvalidArgumentError(f"add needs floats, not {tensor.dtype.name}")
        if len(self.amounts) == 1:
            return [Shifted(tensor, self.amounts[0])]
        blocks = zip(Split(-1, len(self.amounts), None).apply(tensors), self.amounts, strict=True)
        parts = [Shifted(block, amount) if amount else block for block, amount in blocks]
        return [Joined(parts, _axis_of(tensor, -1))]

    def undone(self) -> Step:
        return Add(tuple(-amount for amount in self.amounts))


@dataclass(frozen=True)
class Create:
    """The one step of a rule that takes no tensor."""

    shape: tuple[int, ...]
    dtype: str
    value: object

    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        if math.prod(self.shape) > limits.MAX_ELEMENTS:
            raise InvalidArgumentError(f"no tensor can be as large as shape {list(self.shape)}")
        return [_filled(self.value, dtypes.BY_NAME[self.dtype], self.shape)]

    def undone(self) -> Step:
        raise InvalidArgumentError("create cannot be undone")


@dataclass(frozen=True)
class Resize:
    axis: int
    size: int
    fill: str = "zeros"

    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        (tensor,) = tensors
        axis = _axis_of(tensor, self.axis)
        added = self.size - tensor.shape[axis]
        if added <= 0:
            return [_part(tensor, axis, 0, self.size)]
        if math.prod(with_item(tensor.shape, axis, self.size)) > limits.MAX_ELEMENTS:
            raise InvalidArgumentError(f"no tensor can be as large as size {self.size} makes it")
        if self.fill == "zeros":
            zero = b"" if tensor.dtype.kind == "bytes" else 0
            padding = _filled(zero, tensor.dtype, with_item(tensor.shape, axis, added))
        elif tensor.dtype.kind in ("float", "complex") and tensor.shape[axis]:
            padding = MeanAlong(tensor, axis, added)
        else:
            found = f"{tensor.dtype.name} {list(tensor.shape)}"
            raise InvalidArgumentError(f"{found} has no mean along axis {self.axis} to fill with")
        return [Joined([tensor, padding], axis)]

    def undone(self) -> Step:
        raise InvalidArgumentError("resize cannot be undone")


@dataclass(frozen=True)
class Split:
    axis: int
    count: int
    parts: tuple[int, ...] | None

    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        (tensor,) = tensors
        axis = _axis_of(tensor, self.axis)
        lengths = self.parts or (tensor.shape[axis] // self.count,) * self.count
        if sum(lengths) != tensor.shape[axis]:
            wanted = f"parts of {list(lengths)}" if self.parts else f"{self.count} equal parts"
            raise InvalidArgumentError(
                f"axis {self.axis} of shape {list(tensor.shape)} cannot be split into {wanted}"
            )
        starts = accumulate(lengths, initial=0)
        return [_part(tensor, axis, *side) for side in zip(starts, lengths, strict=False)]

    def undone(self) -> Step:
        return Concat(self.axis, self.count, self.parts)


@dataclass(frozen=True)
class Value:
    value: object

    def apply(self, tensors: Sequence[LazyTensor]) -> list[LazyTensor]:
        return [_filled(self.value, tensor.dtype, tensor.shape) for tensor in tensors]

    def undone(self) -> Step:
        raise InvalidArgumentError("value cannot be undone")


def _axis_of(tensor: LazyTensor, axis: int) -> int:
    if not -len(tensor.shape) <= axis < len(tensor.shape):
        raise InvalidArgumentError(f"shape {list(tensor.shape)} has no axis {axis}")
    return axis % len(tensor.shape)


def _part(tensor: LazyTensor, axis: int, start: int, length: int) -> LazyTensor:
    return Part(tensor, Region.whole(tensor.shape).with_side(axis, start, length))


def _filled(value: object, dtype: DType, shape: tuple[int, ...]) -> LazyTensor:
    try:
        array, _ = arrays.prepare(value, dtype.name)
    except CheckpointError:
        raise InvalidArgumentError(f"{value!r} is no value of type {dtype.name}") from None
    return Filled(array, dtype, shape)
