"""Jobs done in order on another thread, whose failures come back to the caller."""

from __future__ import annotations

import contextvars
import threading
import weakref
from collections import deque
from collections.abc import Callable

from ckptcodec.errors import warn

_MAX_PENDING = 2  # each holds a copy of the arrays


class Background:
    """The threads are no daemons, so the interpreter finishes them before it exits."""

    def __init__(self) -> None:
        self._room = threading.Semaphore(_MAX_PENDING)
        self._lock = threading.Lock()
        self._last: threading.Thread | None = None
        self._failures: deque[BaseException] = deque()
        weakref.finalize(self, _warn_of, self._failures)

    def submit(self, prepare: Callable[[], Callable[[], None]]) -> None:
        """Wait for room, call ``prepare`` here, and call what it returns there."""
        self._room.acquire()
        try:
            job = prepare()
            with self._lock:
                arguments = (self._run, job, self._last)
                self._last = threading.Thread(target=contextvars.copy_context().run, args=arguments)
                self._last.start()
        except BaseException:
            self._room.release()
            raise

    def join(self) -> None:
        with self._lock:
            last = self._last
        if last:
            last.join()

    def raise_failure(self) -> None:
        """Raise the first failure since the last call, noting any others on it."""
        if self._failures:
            first = self._failures.popleft()
            while self._failures:
                first.add_note(f"A later capture failed too: {self._failures.popleft()}")
            raise first

    def _run(self, job: Callable[[], None], before: threading.Thread | None) -> None:
        try:
            if before:
                before.join()
            job()
        except BaseException as failure:
            self._failures.append(failure)
        finally:
            self._room.release()


def _warn_of(failures: deque[BaseException]) -> None:
    for failure in failures:
        warn(f"a background capture failed, and nobody waited for it: {failure}")
