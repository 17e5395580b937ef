"""How many threads a job gets, and sharing them among parts of unequal size."""

from __future__ import annotations

import operator
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Self, TypeVar

from ckptcodec.errors import InvalidArgumentError

Item = TypeVar("Item")
Result = TypeVar("Result")

WORTH_A_THREAD = 256 << 10  # smaller jobs are mostly Python, and would only fight for the GIL

_GRACE = 0.3  # seconds for which helpers are waited for after Ctrl-C

_interruptions: ContextVar[tuple[threading.Event, ...]] = ContextVar("interruptions", default=())
VARIABLE = "CKPTCODEC_TUNING"

_MAX_THREADS = 8  # memory bandwidth runs out before cores do, and each thread has buffers
_MINIMUMS = {"threads": 1, "read_size": 4096}


def stop_if_interrupted() -> None:
    """Ctrl-C reaches only the main thread, so long loops call this to hear of it on a helper."""
    for interruption in _interruptions.get():
        if interruption.is_set():
            raise KeyboardInterrupt


class _Helpers:
    """Threads that are waited for on exit; after Ctrl-C, only briefly, as one may be stalled."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._interruption = threading.Event()

    def start(self, work: Callable[[], None]) -> None:
        context = copy_context()
        context.run(_interruptions.set, (*_interruptions.get(), self._interruption))
        thread = threading.Thread(target=context.run, args=(work,), daemon=True)
        thread.start()
        self._threads.append(thread)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        try:
            if not isinstance(failure, KeyboardInterrupt):
                for thread in self._threads:
                    thread.join()
        finally:
            self._interruption.set()
            deadline = time.monotonic() + _GRACE
            for thread in self._threads:
                thread.join(deadline - time.monotonic())


def parallel_map(
    job: Callable[[Item, int], Result], items: Sequence[Item], sizes: Sequence[int], threads: int
) -> list[Result]:
    """Return ``job(item, its_threads)`` for each item, given each one's size in bytes.

    The calling thread takes the small items and then joins in on the large ones, largest first.
    An item that dwarfs the others is offered threads of its own. When this returns or raises,
    no job is still running, unless it is stalled and the caller was interrupted.
    """
    large = [i for i, size in enumerate(sizes) if size >= WORTH_A_THREAD]
    if threads == 1 or len(large) < 2:
        return [job(item, threads) for item in items]

    total = sum(sizes)
    waiting = deque(sorted(large, key=sizes.__getitem__, reverse=True))
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def work() -> None:
        while True:
            try:
                i = waiting.popleft()
            except IndexError:
                return
            results[i] = job(items[i], max(1, round(threads * sizes[i] / total)))

    def help_out() -> None:
        try:
            work()
        except BaseException as failure:
            failures.append(failure)
            waiting.clear()

    with _Helpers() as helpers:
        try:
            for _ in range(min(threads, len(large)) - 1):
                helpers.start(help_out)
            for i, size in enumerate(sizes):
                if size < WORTH_A_THREAD:
                    results[i] = job(items[i], 1)
            work()
        finally:
            waiting.clear()
    if failures:
        raise failures[0]
    return [results[i] for i in range(len(items))]


@contextmanager
def map_ahead(
    job: Callable[[Item], Result],
    items: Sequence[Item],
    sizes: Sequence[int],
    threads: int,
    max_held: int,
) -> Iterator[Iterator[Result]]:
    """Gives each ``job(item)`` in order, done ahead on threads as far as ``max_held`` bytes."""
    import queue
    from concurrent.futures import Future  # slow to import

    requests: queue.SimpleQueue[tuple[Item, Future[Result]] | None] = queue.SimpleQueue()
    started: deque[Future[Result]] = deque()

    def work() -> None:
        for item, future in iter(requests.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job(item))
                except BaseException as failure:
                    future.set_exception(failure)

    def results() -> Iterator[Result]:
        held = 0
        for i, size in enumerate(sizes):
            while (j := i + len(started)) < len(items) and (j == i or held + sizes[j] <= max_held):
                started.append(Future())
                requests.put((items[j], started[-1]))
                held += sizes[j]
            yield started.popleft().result()
            held -= size

    with _Helpers() as helpers:
        try:
            for _ in range(threads):
                helpers.start(work)
            yield results()
        finally:
            for future in started:
                future.cancel()
            for _ in range(threads):
                requests.put(None)


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, which are never None, each made on another thread while the last is used."""
    import queue  # only a conversion needs it

    requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
    replies: queue.SimpleQueue[Item | BaseException | None] = queue.SimpleQueue()

    def produce() -> None:
        try:
            while requests.get():
                replies.put(next(items, None))
        except BaseException as failure:
            replies.put(failure)

    with _Helpers() as helpers:
        try:
            helpers.start(produce)
            requests.put(True)
            while (reply := replies.get()) is not None:
                if isinstance(reply, BaseException):
                    raise reply
                requests.put(True)
                yield reply
        finally:
            requests.put(False)


def usable_cores() -> int:
    return (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ) or 1


def thread_count(wanted: int | None, *, is_remote: bool = False) -> int:
    """Threads that wait for a server need no cores."""
    default = _MAX_THREADS if is_remote else min(usable_cores(), _MAX_THREADS)
    return _option("threads", wanted) or default


def read_size(wanted: int | None) -> int | None:
    """None leaves it to the kind of storage."""
    return _option("read_size", wanted)


def _option(name: str, wanted: int | None) -> int | None:
    value = _from_environment().get(name) if wanted is None else operator.index(wanted)
    if value is not None and value < _MINIMUMS[name]:
        raise InvalidArgumentError(f"{name} must be at least {_MINIMUMS[name]}, not {value}")
    return value


def _from_environment() -> dict[str, int]:
    text = os.environ.get(VARIABLE, "")
    pairs = [item.partition("=")[::2] for item in text.replace(" ", "").split(",") if item]
    if not all(name in _MINIMUMS and value.isdecimal() for name, value in pairs):
        raise InvalidArgumentError(
            f"{VARIABLE} must be like threads=8,read_size=4194304, not {text!r}"
        )
    return {name: int(value) for name, value in pairs}
