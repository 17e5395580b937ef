"""Reading a tensor front to back, a run at a time, in memory that does not grow with it."""

from __future__ import annotations

from dataclasses import dataclass

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region, window
from ckptcodec.metrics import hooks
from ckptcodec.tensors.assemble import ErrorContext, allocate, payload_size, require_coverage
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.tensors.stored import StoredSlice, StoredTensor


@dataclass(slots=True)
class _Open:
    part: StoredSlice
    decoder: Decoder
    done: int = 0  # values

    def read(self, first: int, out: Array, threads: int) -> None:
        if first > self.done:
            self.decoder.skip(first - self.done)
        self.decoder.read_into(out.reshape(-1), threads)
        self.done = first + out.size
        if self.done == self.part.region.size:
            self.decoder.finish()


class RunReader:
    """Takes runs of the whole tensor (see ``Region.chunks``), at least cost if they come in order.

    The values in a run's share of a stored slice follow each other in that slice, however the
    tensor is partitioned, so every slice is read once and forwards. Its checksum is checked with
    its last value: what was read can be trusted once the end of the tensor has been read.
    """

    def __init__(self, tensor: StoredTensor, threads: int = 1) -> None:
        self._tensor = tensor
        self._threads = threads
        self._whole = Region.whole(tensor.shape)
        self._position = self._whole.size
        self._waiting: list[StoredSlice] = []  # the last to start comes first
        self._open: list[_Open] = []

    def __call__(self, chunk: Region) -> Array:
        with hooks.operation("read", tensor=self._tensor.name) as span:
            values = self._read(chunk)
            if span:
                span.tensor_sizes.append(payload_size(values))
            return values

    def _read(self, chunk: Region) -> Array:
        position = chunk.position_in(self._whole)
        if position < self._position:
            require_coverage(self._tensor, self._whole)
            parts = (part for part in self._tensor.slices if part.region.size)
            self._waiting = sorted(parts, key=lambda part: part.region.start, reverse=True)
            self._open = []
        self._position = position + chunk.size
        if len(self._tensor.slices) == 1:
            return self._from_one(chunk, position)
        last = tuple(stop - 1 for _, stop in chunk.bounds)
        while self._waiting and self._waiting[-1].region.start <= last:
            part = self._waiting.pop()
            with ErrorContext(self._tensor, part):
                self._open.append(_Open(part, part.decoder()))

        result = allocate(self._tensor, chunk.shape)
        for each in self._open:
            with ErrorContext(self._tensor, each.part):
                self._fill(each, chunk, result)
        self._open = [each for each in self._open if each.done < each.part.region.size]
        return result

    def _from_one(self, chunk: Region, position: int) -> Array:
        """The same for a tensor that is not partitioned, at less cost."""
        part = self._tensor.slices[0]
        with ErrorContext(self._tensor, part):
            if not self._open:
                self._open = [_Open(part, part.decoder())]
            result = allocate(self._tensor, chunk.shape)
            self._open[0].read(position, result, self._threads)
        if self._position == self._whole.size:
            self._open = []
        return result

    def _fill(self, each: _Open, chunk: Region, result: Array) -> None:
        region = each.part.region
        share = region.intersect(chunk)
        if share is None:
            if tuple(stop - 1 for _, stop in region.bounds) < chunk.start:
                each.done = region.size  # the caller has jumped past it
                each.decoder.finish()
            return
        place = window(result, share.relative_to(chunk).slices)
        values = place if place.flags.c_contiguous else np.empty(share.shape, result.dtype)
        each.read(share.position_in(region), values, self._threads)
        if values is not place:
            place[...] = values
