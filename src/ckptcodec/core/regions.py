"""Boxes within a tensor, and whether a set of them covers it exactly."""

from __future__ import annotations

import itertools
import math
import operator
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from types import EllipsisType
from typing import NamedTuple

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.errors import LimitExceededError

Shape = tuple[int, ...]

# A slice as files encode it: (start, length) for each dimension, or WHOLE.
Extents = tuple[tuple[int, int], ...]
WHOLE = (0, -1)

_CORNERS_A_SLICE = 2**8  # TensorFlow joins slices of at most eight dimensions
_SPARE_CORNERS = 2**18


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
        return tuple(map(slice, self.start, map(operator.add, self.start, self.shape)))

    def lies_within(self, shape: Shape) -> bool:
        if len(self.start) != len(shape) or len(self.shape) != len(shape):
            return False
        stops = map(operator.add, self.start, self.shape)
        return min(self.start + self.shape, default=0) >= 0 and all(map(operator.le, stops, shape))

    def require_within(self, shape: Shape) -> None:
        if not self.lies_within(shape):
            raise IndexError(f"the region {self} does not lie within shape {list(shape)}")

    def extents(self, shape: Shape) -> Extents:
        """How to encode this region of a tensor of ``shape``."""
        if self.shape == shape:
            return whole_extents(len(shape))
        sides = zip(self.start, self.shape, shape, strict=True)
        return tuple(WHOLE if length == n else (start, length) for start, length, n in sides)

    def intersect(self, other: Region) -> Region | None:
        pairs = zip(self.bounds, other.bounds, strict=True)
        bounds = [(max(a, c), min(b, d)) for (a, b), (c, d) in pairs]
        return Region.between(bounds) if all(a < b for a, b in bounds) else None

    def relative_to(self, outer: Region) -> Region:
        start = tuple(a - b for a, b in zip(self.start, outer.start, strict=True))
        return Region(start, self.shape)

    def moved_into(self, outer: Region) -> Region:
        """The opposite of ``relative_to``."""
        start = tuple(a + b for a, b in zip(self.start, outer.start, strict=True))
        return Region(start, self.shape)

    def with_side(self, axis: int, start: int, length: int) -> Region:
        """The same along every axis but one."""
        return Region(with_item(self.start, axis, start), with_item(self.shape, axis, length))

    def chunk_around(self, outer: Region) -> Region:
        """The smallest region around this one whose elements follow each other in ``outer``."""
        if self.shape[1:] == outer.shape[1:]:
            return self
        axis = next((i + 1 for i, length in enumerate(self.shape) if length > 1), len(self.shape))
        return Region(
            self.start[:axis] + outer.start[axis:], self.shape[:axis] + outer.shape[axis:]
        )

    def position_in(self, outer: Region) -> int:
        """How many of ``outer``'s elements come before our first, in C order."""
        position = 0
        for a, b, n in zip(self.start, outer.start, outer.shape, strict=True):
            position = position * n + a - b
        return position

    def chunks(self, max_elements: int) -> Iterator[Region]:
        """Cut into regions of at most ``max_elements``, which follow each other in C order."""
        if self.size <= max_elements:
            yield self
            return
        axis = next(i for i in itertools.count() if math.prod(self.shape[i + 1 :]) <= max_elements)
        step = max_elements // math.prod(self.shape[axis + 1 :])
        *outer, (first, stop) = self.bounds[: axis + 1]
        for corner in itertools.product(*itertools.starmap(range, outer)):
            for at in range(first, stop, step):
                yield Region(
                    (*corner, at, *self.start[axis + 1 :]),
                    (*(1,) * axis, min(step, stop - at), *self.shape[axis + 1 :]),
                )


class Occupancy:
    """Regions, kept so that a new one need be tried only against those that start near it."""

    def __init__(self, regions: Iterable[Region] = ()) -> None:
        self._regions: list[Region] = []
        # For each dimension, (start, index into _regions) in order, and the greatest length.
        self._starts: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._longest: Counter[int] = Counter()
        for region in sorted(regions):
            self.add(region)

    def add(self, region: Region) -> None:
        for axis, (start, length) in enumerate(zip(*region, strict=True)):
            insort(self._starts[axis], (start, len(self._regions)))
            self._longest[axis] = max(self._longest[axis], length)
        self._regions.append(region)

    def overlapping(self, region: Region) -> Iterator[Region]:
        near: Iterable[Region] = self._regions
        spans = [
            (
                bisect_left(starts, (start - self._longest[axis] + 1,)),
                bisect_left(starts, (stop,)),
                starts,
            )
            for (axis, starts), (start, stop) in zip(
                self._starts.items(), region.bounds, strict=False
            )
        ]
        if spans:
            first, last, starts = min(spans, key=lambda span: span[1] - span[0])
            near = (self._regions[index] for _, index in starts[first:last])
        return (old for old in near if old.intersect(region) is not None)


@cache
def whole_extents(rank: int) -> Extents:
    return (WHOLE,) * rank


def with_item(shape: Shape, axis: int, value: int) -> Shape:
    return (*shape[:axis], value, *shape[axis + 1 :])


def window(array: Array, slices: Iterable[slice]) -> Array:
    """``array[slices]``, but a view even of a 0-d array, which that would make a scalar."""
    index: tuple[slice | EllipsisType, ...] = (*slices, ...)
    return array[index]


def show_extents(extents: Extents) -> str:
    sides = (":" if extent == WHOLE else f"{extent[0]}:{sum(extent)}" for extent in extents)
    return "[" + ", ".join(sides) + "]"


def coverage_fault(wanted: Region, regions: Iterable[Region]) -> str | None:
    """Describe the first gap or overlap that ``regions`` have inside ``wanted``, if any.

    A box is a signed sum of the orthants that begin at its corners. So the regions cover
    ``wanted`` exactly once if their corners cancel its own, and the first corner that is left over
    is the first element to be covered too often or too seldom.
    """
    if not wanted.size:
        return None
    regions = list(regions)
    weights = Counter({wanted.start: -1})
    limits = [stop for _, stop in wanted.bounds]
    budget = _CORNERS_A_SLICE * len(regions) + _SPARE_CORNERS
    for part in filter(None, map(wanted.intersect, regions)):
        # A corner on the far side of ``wanted`` begins an orthant that lies outside it.
        sides = [
            ends if ends[1] < limit else ends[:1]
            for ends, limit in zip(part.bounds, limits, strict=True)
        ]
        budget -= math.prod(map(len, sides))
        if budget < 0:
            raise LimitExceededError("its slices are cut along too many dimensions at once")
        for corner in itertools.product(*sides):
            weights[corner] += (-1) ** sum(map(operator.ne, corner, part.start))

    first = min((corner for corner, weight in weights.items() if weight), default=None)
    if first is None:
        return None
    element = Region(first, (1,) * len(first))
    covering = [region for region in regions if region.intersect(element) is not None]
    if covering:
        a, b = covering[:2]
        return f"slices {a} and {b} overlap at {a.intersect(b)}"
    return f"there is a gap at {_grow(element, limits, regions)}, which no slice covers"


def _grow(gap: Region, limits: list[int], obstacles: list[Region]) -> Region:
    """Extend a gap along each dimension in turn, until it meets a region."""
    bounds = gap.bounds
    for axis in reversed(range(len(bounds))):
        bounds[axis] = (gap.start[axis], limits[axis])
        reach = Region.between(bounds)
        stops = (r.start[axis] for r in obstacles if r.intersect(reach) is not None)
        bounds[axis] = (gap.start[axis], min(stops, default=limits[axis]))
    return Region.between(bounds)
