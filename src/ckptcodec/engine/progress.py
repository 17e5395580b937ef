"""Telling the caller how far a job has come."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from ckptcodec.core import parallel
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Region
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.lazy import LazyTensor, Read
from ckptcodec.tensors.sets import TensorSet

#: Is given the bytes done and the bytes in all. It may be called on any thread, but on one at once.
Progress: TypeAlias = Callable[[int, int], None]


_PARTS = 1000  # of each of several jobs


def part_of(progress: Progress | None, number: int, count: int) -> Progress | None:
    """For one of ``count`` jobs, whose sizes are not known in advance and so count alike."""
    if progress is None:
        return None

    def report(done: int, total: int) -> None:
        progress(_PARTS * number + (_PARTS * done // total if total else _PARTS), _PARTS * count)

    return report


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

    def watch(self, tensor: LazyTensor) -> LazyTensor:
        """The same tensor, for this process only, which advances this meter as it is read."""
        return _Watched(tensor, self, tensor.threads) if self._progress else tensor

    def watch_all(self, tensors: TensorSet, threads: int = 1) -> TensorSet:
        """The same for a set. ``threads`` is how many the chunks of each tensor may use."""
        return _WatchedSet(tensors, self, threads) if self._progress or threads > 1 else tensors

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


class _WatchedSet(TensorSet):
    def __init__(self, tensors: TensorSet, meter: Meter, threads: int) -> None:
        super().__init__(tensors)
        self._set, self._meter, self._threads = tensors, meter, threads

    def __getitem__(self, name: str) -> LazyTensor:
        tensor = self._set[name]
        is_remote = self._threads > 1 and tensor.is_remote()
        threads = parallel.thread_count(None, is_remote=True) if is_remote else self._threads
        return _Watched(tensor, self._meter, threads)

    def layouts(self, names: list[str]) -> list[Layout]:
        return self._set.layouts(names)

    def read_batch(self, names: list[str]) -> Batch:
        batch = self._set.read_batch(names)
        self._meter.advance(len(batch.data))
        return batch


class _Watched(LazyTensor):
    def __init__(self, tensor: LazyTensor, meter: Meter, threads: int) -> None:
        self.dtype, self.shape, self.threads = tensor.dtype, tensor.shape, threads
        self._tensor, self._meter = tensor, meter
        self._uncounted = tensor.nbytes  # a second pass over the values does not count

    def inputs(self) -> Sequence[LazyTensor]:
        return [self._tensor]

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        with self._tensor.open(threads) as read:
            yield partial(self._read, read)

    @contextmanager
    def open_shared(self) -> Iterator[Read | None]:
        with self._tensor.open_shared() as read:
            yield read and partial(self._read, read)

    def _read(self, read: Read, region: Region) -> Array:
        values = read(region)
        size = max(0, min(self._uncounted, region.size * self.dtype.itemsize))
        self._uncounted -= size
        self._meter.advance(size)
        return values
