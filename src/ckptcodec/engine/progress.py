"""Telling the caller how far a job has come."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Region
from ckptcodec.storage.source import SMALL
from ckptcodec.tensors.lazy import LazyTensor, Read

#: Is given the bytes done and the bytes in all. It may be called on any thread, but on one at once.
Progress: TypeAlias = Callable[[int, int], None]


class Meter:
    def __init__(self, progress: Progress | None, total: int, done: int = 0) -> None:
        self._progress = progress
        self._total = total
        self._done = done
        self._lock = threading.Lock()
        if progress:
            progress(done, total)

    def advance(self, size: int) -> None:
        if self._progress and size:
            with self._lock:
                self._done += size
                self._progress(min(self._done, self._total), self._total)

    def watch(self, tensor: LazyTensor, *, prefetch: bool = False) -> LazyTensor:
        """The same tensor, for this process only, which advances this meter as it is read."""
        prefetch = prefetch and tensor.nbytes > SMALL
        return _Watched(tensor, self, prefetch) if self._progress or prefetch else tensor

    @contextmanager
    def part(self, size: int) -> Iterator[Meter]:
        """A meter for ``size`` of the bytes, which all count as done in the end, read or not."""
        part = Meter(None, size)
        if self._progress:
            reported = 0

            def forward(done: int, total: int) -> None:
                nonlocal reported
                self.advance(done - reported)
                reported = done

            part = Meter(forward, size)
        try:
            yield part
        finally:
            part.advance(size)


class _Watched(LazyTensor):
    def __init__(self, tensor: LazyTensor, meter: Meter, prefetches: bool) -> None:
        self.dtype, self.shape, self.prefetches = tensor.dtype, tensor.shape, prefetches
        self._tensor, self._meter = tensor, meter
        self._uncounted = tensor.nbytes  # a second pass over the values does not count

    def require_available(self) -> None:
        self._tensor.require_available()

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        def read_and_count(region: Region) -> Array:
            values = read(region)
            size = min(self._uncounted, region.size * self.dtype.itemsize)
            self._uncounted -= size
            self._meter.advance(size)
            return values

        with self._tensor.open(threads) as read:
            yield read_and_count
