"""Boxes within a tensor, and whether a set of them covers it exactly."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import EllipsisType
from typing import NamedTuple

from ckptcodec.lazy import Array

Shape = tuple[int, ...]

# A slice as files spell it: (start, length) for each dimension, or WHOLE.
Extents = tuple[tuple[int, int], ...]
WHOLE = (0, -1)


class Region(NamedTuple):
    """A box of elements: its first corner and its size along each dimension."""

    start: Shape
    shape: Shape

    @staticmethod
    @lru_cache(maxsize=256)  # a checkpoint has many tensors, but few shapes
    def whole(shape: Shape) -> Region:
        return Region((0,) * len(shape), shape)

    @classmethod
    def between(cls, bounds: Iterable[tuple[int, int]]) -> Region:
        """The region with a (start, stop) for each dimension."""
        pairs = list(bounds)
        return cls(tuple(a for a, _ in pairs), tuple(b - a for a, b in pairs))

    @classmethod
    def from_extents(cls, extents: Extents, shape: Shape) -> Region:
        """The region that ``extents`` mean; ValueError if they don't lie within ``shape``."""
        if not extents or extents == (WHOLE,) * len(shape):
            return cls.whole(shape)
        if len(extents) == len(shape):
            lengths = (n if e == WHOLE else e[1] for e, n in zip(extents, shape, strict=True))
            region = cls(tuple(start for start, _ in extents), tuple(lengths))
            if region.lies_within(shape):
                return region
        raise ValueError(f"slice {show_extents(extents)} does not fit in shape {list(shape)}")

    def __str__(self) -> str:
        return "[" + ", ".join(f"{a}:{b}" for a, b in self.bounds) + "]"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bounds(self) -> list[tuple[int, int]]:
        return [(a, a + n) for a, n in zip(self.start, self.shape, strict=True)]

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(a, b) for a, b in self.bounds)

    def lies_within(self, shape: Shape) -> bool:
        return all(0 <= a <= b <= n for (a, b), n in zip(self.bounds, shape, strict=True))

    def extents(self, shape: Shape) -> Extents:
        """How to spell this region of a tensor of ``shape``."""
        if self.shape == shape:
            return (WHOLE,) * len(shape)
        sides = zip(self.start, self.shape, shape, strict=True)
        return tuple(WHOLE if length == n else (start, length) for start, length, n in sides)

    def intersect(self, other: Region) -> Region | None:
        pairs = zip(self.bounds, other.bounds, strict=True)
        bounds = [(max(a, c), min(b, d)) for (a, b), (c, d) in pairs]
        return Region.between(bounds) if all(a < b for a, b in bounds) else None

    def hull(self, other: Region) -> Region:
        """The smallest region that contains both."""
        pairs = zip(self.bounds, other.bounds, strict=True)
        return Region.between((min(a, c), max(b, d)) for (a, b), (c, d) in pairs)

    def relative_to(self, outer: Region) -> Region:
        start = tuple(a - b for a, b in zip(self.start, outer.start, strict=True))
        return Region(start, self.shape)

    def position_in(self, outer: Region) -> int:
        """How many of ``outer``'s elements come before our first, in C order."""
        position = 0
        for a, b, n in zip(self.start, outer.start, outer.shape, strict=True):
            position = position * n + a - b
        return position

    def runs(self, most: int) -> Iterator[Region]:
        """Cut into regions of at most ``most`` elements that follow each other in C order."""
        if self.size <= most:
            yield self
            return
        axis = next(i for i in itertools.count() if math.prod(self.shape[i + 1 :]) <= most)
        step = most // math.prod(self.shape[axis + 1 :])
        *outer, (first, stop) = self.bounds[: axis + 1]
        for corner in itertools.product(*itertools.starmap(range, outer)):
            for at in range(first, stop, step):
                yield Region(
                    (*corner, at, *self.start[axis + 1 :]),
                    (*(1,) * axis, min(step, stop - at), *self.shape[axis + 1 :]),
                )


def window(array: Array, slices: Iterable[slice]) -> Array:
    """``array[slices]``, but a view even of a 0-d array, which that would make a scalar."""
    index: tuple[slice | EllipsisType, ...] = (*slices, ...)
    return array[index]


def show_extents(extents: Extents) -> str:
    sides = (":" if extent == WHOLE else f"{extent[0]}:{sum(extent)}" for extent in extents)
    return "[" + ", ".join(sides) + "]"


def coverage_fault(wanted: Region, regions: Iterable[Region]) -> str | None:
    """Describe the first gap or overlap that ``regions`` have inside ``wanted``, if any."""
    touching = [region for region in regions if region.intersect(wanted) is not None]
    return _sweep(wanted.bounds, touching, 0) if wanted.size else None


def _sweep(cell: list[tuple[int, int]], regions: list[Region], axis: int) -> str | None:
    """Cut ``cell`` wherever a region starts or stops along ``axis``, and check each layer.

    Every region spans the cell along the earlier axes.
    """
    if not regions:
        return f"there is a gap at {Region.between(cell)}, which no slice covers"
    if axis == len(cell):
        if len(regions) == 1:
            return None
        first, second = regions[:2]
        return f"slices {first} and {second} overlap at {first.intersect(second)}"

    low, high = cell[axis]
    edges = {edge for region in regions for edge in region.bounds[axis] if low < edge < high}
    waiting = sorted(regions, key=lambda region: region.start[axis], reverse=True)
    active: list[Region] = []
    for layer in itertools.pairwise([low, *sorted(edges), high]):
        active = [r for r in active if r.start[axis] + r.shape[axis] > layer[0]]
        while waiting and waiting[-1].start[axis] <= layer[0]:
            active.append(waiting.pop())
        if fault := _sweep([*cell[:axis], layer, *cell[axis + 1 :]], active, axis + 1):
            return fault
    return None
