"""Sharing a number of threads among jobs of unequal size."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORTH_A_THREAD = 256 << 10  # smaller jobs are mostly Python, and would only fight for the GIL


def share(
    job: Callable[[Item, int], Result], items: Sequence[Item], sizes: Sequence[int], threads: int
) -> list[Result]:
    """Return ``job(item, its_threads)`` for each item, given each one's size in bytes.

    The calling thread takes the small items and then joins in on the large ones, largest first.
    An item that dwarfs the others is offered threads of its own. When this returns or raises,
    no job is still running.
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
            try:
                results[i] = job(items[i], max(1, round(threads * sizes[i] / total)))
            except BaseException as failure:
                failures.append(failure)
                waiting.clear()

    helpers = [
        threading.Thread(target=copy_context().run, args=(work,))
        for _ in range(min(threads, len(large)) - 1)
    ]
    try:
        for helper in helpers:
            helper.start()
        for i, size in enumerate(sizes):
            if size < WORTH_A_THREAD:
                results[i] = job(items[i], 1)
        work()
    finally:
        waiting.clear()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if failures:
        raise failures[0]
    return [results[i] for i in range(len(items))]


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, which are never None, each made on another thread while the last is used."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    context = copy_context()

    def advance() -> Item | None:
        return context.run(lambda: next(items, None))

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(advance)
        while (item := coming.result()) is not None:
            coming = pool.submit(advance)
            yield item
