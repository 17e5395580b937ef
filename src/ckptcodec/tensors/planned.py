"""What a format's writer takes: tensors whose values can be fetched a run at a time."""

from __future__ import annotations

import heapq
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from ckptcodec.containers.record import Value
from ckptcodec.core import parallel
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Occupancy, Region, Shape, window
from ckptcodec.storage.source import CHUNK, SMALL
from ckptcodec.storage.spool import Spool

_STRINGS_AT_A_TIME = 4096


@dataclass(slots=True)
class PlannedSlice:
    """All of a tensor, or a part of it, that is to be written."""

    name: str
    dtype: DType
    shape: Shape  # of the whole tensor
    region: Region
    #: The values of ``region``, or what gives those of any run of it (see Region.runs).
    values: Array | Callable[[Region], Array]
    #: Whether the next run is to be fetched on another thread, while one is being written.
    prefetches: bool = False

    def fetch(self, chunk: Region) -> Array:
        """The values of a run, in any memory layout."""
        parallel.stop_if_interrupted()
        if callable(self.values):
            return self.values(chunk)
        if chunk is self.region:
            return self.values
        return window(self.values, chunk.relative_to(self.region).slices)

    def part(self, chunk: Region) -> PlannedSlice:
        return replace(self, region=chunk, values=self.fetch)

    def mapped(self, change: Callable[[Array, bool], Array]) -> PlannedSlice:
        """The slice with each run changed. ``change`` is told if this is the first pass over it."""
        unseen = self.region.size

        def fetch(chunk: Region) -> Array:
            nonlocal unseen
            unseen -= chunk.size
            return change(self.fetch(chunk), unseen >= 0)

        return replace(self, values=fetch)

    def arrays(self, max_elements: int) -> Iterator[Array]:
        """The values in order, as flat, native arrays of up to ``max_elements`` elements."""
        chunks = self.region.chunks(max_elements) if self.region.size else ()
        flat = (
            np.ascontiguousarray(self.fetch(chunk), self.dtype.numpy).reshape(-1)
            for chunk in chunks
        )
        return (
            parallel.prefetch(flat)
            if self.prefetches and self.region.size > 2 * max_elements
            else flat
        )

    def raw(self) -> Value | bytes:
        """The memory image of a type of fixed size; if it is small, the bytes themselves."""
        values, numpy = self.values, self.dtype.numpy
        if type(values) is np.ndarray and values.dtype is numpy and values.nbytes <= SMALL:
            return values.tobytes()
        itemsize = numpy.itemsize
        size = self.region.size * itemsize
        if 0 < size <= SMALL:
            return self.fetch(self.region).astype(numpy, copy=False).tobytes()
        return Value(
            size,
            lambda: (array.view(np.uint8).data for array in self.arrays(CHUNK // itemsize)),
        )

    def strings(self) -> Iterator[bytes]:
        """The elements of a type of varying size."""
        for array in self.arrays(_STRINGS_AT_A_TIME):
            yield from array.tolist()

    def nbytes(self) -> int:
        if self.dtype.itemsize:
            return self.region.size * self.dtype.itemsize
        return sum(map(len, self.strings()))


def spool_slice(spool: Spool, planned: PlannedSlice) -> PlannedSlice:
    """Copy a slice's values to ``spool``, and return a slice that fetches them from there."""
    region, dtype = planned.region, planned.dtype
    if dtype.itemsize:
        start = spool.append(Value.of(planned.raw()).chunks())

        def fetch(chunk: Region) -> Array:
            at = start + chunk.position_in(region) * dtype.itemsize
            return np.frombuffer(spool.read(at, chunk.size * dtype.itemsize), dtype.numpy)

    else:
        # The strings end to end, and then the offset of each as u64, and of the end.
        start = spool.append(planned.strings())
        offsets = itertools.accumulate(map(len, planned.strings()), initial=start)
        table = spool.append(offset.to_bytes(8, "little") for offset in offsets)

        def fetch(chunk: Region) -> Array:
            edges = spool.read(table + 8 * chunk.position_in(region), 8 * (chunk.size + 1))
            bounds = itertools.pairwise(np.frombuffer(edges, "<u8").tolist())
            return np.array([spool.read(a, b - a) for a, b in bounds], object)

    return replace(planned, values=fetch)


def joined(slices: Iterable[PlannedSlice]) -> list[PlannedSlice]:
    """Whole tensors, for a format that has no slices."""
    ordered = into_shards(slices, 1)[0]
    groups = (list(group) for _, group in itertools.groupby(ordered, operator.attrgetter("name")))
    return [parts[0] if len(parts) == 1 else _join(parts) for parts in groups]


def _join(parts: list[PlannedSlice]) -> PlannedSlice:
    occupied = Occupancy()
    for part in parts:
        occupied.add(part.region)
    by_region = {part.region: part for part in parts}

    def fetch(chunk: Region) -> Array:
        result = np.empty(chunk.shape, parts[0].dtype.numpy)
        for region in occupied.overlapping(chunk):
            share = region.intersect(chunk)
            assert share is not None
            values = by_region[region].fetch(share)
            result[share.relative_to(chunk).slices] = values.reshape(share.shape)
        return result

    return replace(parts[0], region=Region.whole(parts[0].shape), values=fetch)


def into_shards(slices: Iterable[PlannedSlice], count: int) -> list[list[PlannedSlice]]:
    """Deal slices out so that the shards weigh much the same. Each is sorted by name and place."""
    ordered = sorted(slices, key=operator.attrgetter("name"))
    if len({planned.name for planned in ordered}) < len(ordered):
        ordered.sort(key=operator.attrgetter("name", "region"))
    if count == 1:
        return [ordered]
    sizes = [planned.nbytes() for planned in ordered]
    members: list[list[int]] = [[] for _ in range(count)]
    lightest = [(0, shard) for shard in range(count)]
    for i in sorted(range(len(ordered)), key=lambda i: -sizes[i]):
        weight, shard = lightest[0]
        members[shard].append(i)
        heapq.heapreplace(lightest, (weight + sizes[i], shard))
    return [[ordered[i] for i in sorted(shard)] for shard in members]
