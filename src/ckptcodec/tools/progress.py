"""Telling the caller how far a job has come."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeAlias

#: Is given the bytes done and the bytes in all. It may be called on any thread, but on one at once.
Progress: TypeAlias = Callable[[int, int], None]


class Meter:
    def __init__(self, progress: Progress | None, total: int, done: int = 0) -> None:
        self._progress = progress
        self._total = total
        self._done = done
        self._lock = threading.Lock()
        self.advance(0)

    def advance(self, size: int) -> None:
        if self._progress:
            with self._lock:
                self._done += size
                self._progress(min(self._done, self._total), self._total)
