"""Telling the caller how far a job has come."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.tensors.planned import PlannedSlice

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

    def watch(self, tensor: PlannedSlice) -> PlannedSlice:
        """The same tensor, which now advances this meter as it is read."""

        def count(values: Array, is_first_pass: bool) -> Array:
            self.advance(values.size * tensor.dtype.itemsize * is_first_pass)
            return values

        return tensor.mapped(count) if self._progress else tensor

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
