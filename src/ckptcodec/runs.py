"""Reading a tensor front to back, a run at a time, in memory that does not grow with it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from ckptcodec.assemble import Blame, allocate, require_coverage
from ckptcodec.formats.decoders import Decoder
from ckptcodec.formats.stored import StoredSlice, StoredTensor
from ckptcodec.lazy import Array, np
from ckptcodec.slices import Region, window


@dataclass(slots=True)
class _Open:
    part: StoredSlice
    decoder: Decoder
    done: int = 0  # values


class RunReader:
    """Takes runs of the whole tensor (see ``Region.runs``), at least cost if they come in order.

    The values in a run's share of a stored slice follow each other in that slice, however the
    tensor is partitioned, so every slice is read once and forwards. Its checksum is checked with
    its last value: what was read can be trusted once the end of the tensor has been read.
    """

    def __init__(self, tensor: StoredTensor, threads: int = 1) -> None:
        self._tensor = tensor
        self._threads = threads
        self._whole = Region.whole(tensor.shape)
        self._position = self._whole.size
        self._waiting: deque[StoredSlice] = deque()
        self._open: list[_Open] = []
        allocate(tensor, (0,) * len(tensor.shape))  # fails if NumPy lacks the type or the rank
        require_coverage(tensor, self._whole)

    def __call__(self, run: Region) -> Array:
        position = run.position_in(self._whole)
        if position < self._position:
            parts = (part for part in self._tensor.slices if part.region.size)
            self._waiting = deque(sorted(parts, key=lambda part: part.region.start))
            self._open = []
        self._position = position + run.size
        last = tuple(stop - 1 for _, stop in run.bounds)
        while self._waiting and self._waiting[0].region.start <= last:
            part = self._waiting.popleft()
            with Blame(self._tensor, part):
                self._open.append(_Open(part, part.decoder()))

        result = allocate(self._tensor, run.shape)
        for each in self._open:
            with Blame(self._tensor, each.part):
                self._fill(each, run, result)
        self._open = [each for each in self._open if each.done < each.part.region.size]
        return result

    def _fill(self, each: _Open, run: Region, result: Array) -> None:
        region = each.part.region
        share = region.intersect(run)
        if share is None:
            if tuple(stop - 1 for _, stop in region.bounds) < run.start:
                each.done = region.size  # the caller has jumped past it
                each.decoder.finish()
            return
        first = share.position_in(region)
        each.decoder.skip(first - each.done)
        place = window(result, share.relative_to(run).slices)
        values = place if place.flags.c_contiguous else np.empty(share.shape, result.dtype)
        each.decoder.read_into(values.reshape(-1), self._threads)
        if values is not place:
            place[...] = values
        each.done = first + share.size
        if each.done == region.size:
            each.decoder.finish()


def runs(tensor: StoredTensor, most: int) -> Iterator[Array]:
    """All the values in order, as flat arrays of up to ``most`` elements."""
    read, whole = RunReader(tensor), Region.whole(tensor.shape)
    for run in whole.runs(most) if whole.size else ():
        yield read(run).reshape(-1)
