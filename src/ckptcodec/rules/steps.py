"""What a rule can do to values. Each step takes tensors and gives tensors, and reads none."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

from ckptcodec.core import limits
from ckptcodec.core.regions import Region, with_item
from ckptcodec.errors import CheckpointError, InvalidArgumentError
from ckptcodec.tensors import arrays
from ckptcodec.tensors.derived import Filled, Joined, MeanAlong, Rearranged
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
            padding = _filled(zero, tensor, with_item(tensor.shape, axis, added))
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
        return [_filled(self.value, tensor, tensor.shape) for tensor in tensors]

    def undone(self) -> Step:
        raise InvalidArgumentError("value cannot be undone")


def _axis_of(tensor: LazyTensor, axis: int) -> int:
    if not -len(tensor.shape) <= axis < len(tensor.shape):
        raise InvalidArgumentError(f"shape {list(tensor.shape)} has no axis {axis}")
    return axis % len(tensor.shape)


def _part(tensor: LazyTensor, axis: int, start: int, length: int) -> LazyTensor:
    return Part(tensor, Region.whole(tensor.shape).with_side(axis, start, length))


def _filled(value: object, like: LazyTensor, shape: tuple[int, ...]) -> LazyTensor:
    try:
        array, _ = arrays.prepare(value, like.dtype.name)
    except CheckpointError:
        raise InvalidArgumentError(f"{value!r} is no value of type {like.dtype.name}") from None
    return Filled(array, like.dtype, shape)
