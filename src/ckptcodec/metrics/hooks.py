"""What the rest of the codec calls. With no profile running, each hook is one lookup.

The profiles and the operation under way are context variables, so they follow the work onto our
own threads, which copy their context, and onto no others.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Self, TypeAlias

Listener: TypeAlias = Callable[["Span"], None]

listeners: ContextVar[tuple[Listener, ...]] = ContextVar("profiles", default=())
_span: ContextVar[Span | None] = ContextVar("operation", default=None)
_OFF: AbstractContextManager[None] = nullcontext()

_SMALL_CALL = 64 << 10
_SLOW_CALL = 100e-6  # seconds


class Span:
    """An operation as it runs. Several threads may add to it, so it appends and never counts."""

    def __init__(self, kind: str, metadata: dict[str, Any]) -> None:
        self.kind = kind
        self.metadata = metadata
        self.moved: list[int] = []  # bytes, to or from storage
        self.waits: list[float] = []  # seconds
        self.lookups: list[bool] = []  # in the block cache
        self.tensor_sizes: list[int] = []
        self.error: str | None = None
        self.thread = threading.get_ident()
        self.start = self.duration = 0.0

    def __enter__(self) -> Self:
        self._token = _span.set(self)
        self.start = time.perf_counter()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self.duration = time.perf_counter() - self.start
        _span.reset(self._token)
        self.error = failure.__name__ if failure else None
        for listener in listeners.get():
            listener(self)


class _Transfer:
    """A thread that takes longer over a call than it spends on a processor is waiting.

    Asking for its processor time costs as much as a small call does, so such a call is instead
    taken for all waiting if it is slow, and else for none.
    """

    __slots__ = ("_busy", "_size", "_span", "_start")

    def __init__(self, span: Span, size: int) -> None:
        self._span = span
        self._size = size

    def __enter__(self) -> None:
        self._busy = time.thread_time() if self._size > _SMALL_CALL else None
        self._start = time.perf_counter()

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        seconds = time.perf_counter() - self._start
        if seconds > _SLOW_CALL:
            busy = 0 if self._busy is None else time.thread_time() - self._busy
            self._span.waits.append(max(0.0, seconds - busy))
        if not failure:
            self._span.moved.append(self._size)


def is_on() -> bool:
    return bool(listeners.get())


def operation(kind: str, **metadata: Any) -> AbstractContextManager[Span | None]:
    return Span(kind, metadata) if listeners.get() else _OFF


def transfer(size: int) -> AbstractContextManager[None]:
    """Goes around each call to storage."""
    return _Transfer(span, size) if (span := _span.get()) else _OFF


def looked_up(is_hit: bool, times: int = 1) -> None:
    if span := _span.get():
        span.lookups += [is_hit] * times


@contextmanager
def reading_together() -> Iterator[dict[str, int] | None]:
    """Goes around the read of a batch, and is to be told the size of each tensor that was read.

    Each becomes an operation with an equal share of the time. The first has the calls to storage.
    """
    if not listeners.get():
        yield None
        return
    whole, sizes = Span("read", {}), dict[str, int]()
    token, start = _span.set(whole), time.perf_counter()
    try:
        yield sizes
    finally:
        _span.reset(token)
    share = (time.perf_counter() - start) / max(1, len(sizes))
    for number, (name, size) in enumerate(sizes.items()):
        span = Span("read", {}) if number else whole
        span.metadata["tensor"], span.tensor_sizes = name, [size]
        span.start, span.duration = start + number * share, share
        for listener in listeners.get():
            listener(span)
