"""What the rest of the codec calls. With no profile running, each hook is one lookup.

The profiles and the operation under way are context variables, so they follow the work onto our
own threads, which copy their context, and onto no others.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, Protocol, Self, TypeVar

Item = TypeVar("Item")


class Listener(Protocol):
    def _finished(self, span: Span) -> None: ...
    def _waited(self, seconds: float) -> None: ...
    def _looked_up(self, is_hit: bool) -> None: ...


listeners: ContextVar[tuple[Listener, ...]] = ContextVar("profiles", default=())
_span: ContextVar[Span | None] = ContextVar("operation", default=None)
_OFF: AbstractContextManager[None] = nullcontext()


class Span:
    """An operation as it runs. Several threads may add to it, so it appends and never counts."""

    def __init__(self, kind: str, metadata: dict[str, Any]) -> None:
        self.kind = kind
        self.metadata = metadata
        self.moved: list[int] = []  # bytes, to or from storage
        self.lookups: list[bool] = []  # in the block cache
        self.tensor_sizes: list[int] = []
        self.error: str | None = None
        self.thread = threading.get_native_id()
        self.start = self.duration = 0.0

    def __enter__(self) -> Self:
        self._token = _span.set(self)
        self.start = time.perf_counter()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self.duration = time.perf_counter() - self.start
        _span.reset(self._token)
        if failure is not StopIteration:
            self.error = failure.__name__ if failure else None
            for listener in listeners.get():
                listener._finished(self)


class _Transfer:
    """A thread that takes longer over a call than it spends on a processor is waiting."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __enter__(self) -> None:
        self._start = time.perf_counter() - time.thread_time()

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        waited = max(0.0, time.perf_counter() - time.thread_time() - self._start)
        if not failure and (span := _span.get()):
            span.moved.append(self._size)
        for listener in listeners.get():
            listener._waited(waited)


def is_on() -> bool:
    return bool(listeners.get())


def operation(kind: str, **metadata: Any) -> AbstractContextManager[Span | None]:
    return Span(kind, metadata) if listeners.get() else _OFF


def transfer(size: int) -> AbstractContextManager[None]:
    """Goes around each call to storage."""
    return _Transfer(size) if listeners.get() else _OFF


def looked_up(is_hit: bool) -> None:
    for listener in listeners.get():
        listener._looked_up(is_hit)
    if span := _span.get():
        span.lookups.append(is_hit)


def each_as_a_read(images: Iterable[Item]) -> Iterator[Item]:
    """Time the making of each (name, ..., bytes) as an operation of its own."""
    found = iter(images)
    while True:
        try:
            with Span("read", {}) as span:
                image: Any = next(found)
                span.metadata["tensor"] = image[0]
                span.tensor_sizes.append(len(image[-1]))
        except StopIteration:
            return
        yield image
