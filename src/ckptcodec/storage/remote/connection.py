"""An fsspec file system that any thread may call, in this process or in one forked from it."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from ckptcodec.storage.remote.failures import with_retries

Result = TypeVar("Result")


class Connection:
    """It connects at its first use. A file system that is not thread-safe gets a thread of its own.

    Such a one, as for FTP, holds a single session, so after a failure it connects again.
    """

    def __init__(self, connect: Callable[[], Any], *, is_thread_safe: bool) -> None:
        self._connect, self._is_thread_safe = connect, is_thread_safe
        # By process. A child keeps its parent's too: to close those would disturb the parent.
        self._file_systems: dict[int, Any] = {}
        self._threads: dict[int, ThreadPoolExecutor] = {}

    def call(self, name: str, job: Callable[[Any], Result], *, retry: bool = True) -> Result:
        """``job`` gets the file system. Its failures are told as those of the file ``name``."""
        if self._is_thread_safe:
            return with_retries(name, lambda: self._run(job), retry=retry)
        thread = self._threads.setdefault(os.getpid(), ThreadPoolExecutor(1))
        return with_retries(
            name, lambda: thread.submit(copy_context().run, self._run, job).result(), retry=retry
        )

    def _run(self, job: Callable[[Any], Result]) -> Result:
        process = os.getpid()
        if process not in self._file_systems:
            self._file_systems.setdefault(process, self._connect())
        try:
            return job(self._file_systems[process])
        except (FileNotFoundError, NotImplementedError):
            raise
        except Exception:
            if not self._is_thread_safe:
                del self._file_systems[process]
            raise
