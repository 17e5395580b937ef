"""Sharing a number of threads among jobs of unequal size."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8  # memory bandwidth runs out before cores do, and each thread has buffers
WORTH_A_THREAD = 256 << 10  # smaller jobs are mostly Python, and would only fight for the GIL


def default_threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_THREADS)


def share(
    job: Callable[[Item, int], Result], items: Sequence[Item], sizes: Sequence[int], threads: int
) -> list[Result]:
    """Return ``job(item, its_threads)`` for each item, given each one's size in bytes.

    An item that dwarfs the others is offered threads of its own. When this returns or raises,
    no job is still running.
    """
    large = [i for i, size in enumerate(sizes) if size >= WORTH_A_THREAD]
    if threads == 1 or len(large) < 2:
        return [job(item, threads) for item in items]

    from concurrent.futures import ThreadPoolExecutor  # slow to import, and `ls` has no use for it

    total = sum(sizes)
    results = {i: job(items[i], 1) for i, size in enumerate(sizes) if size < WORTH_A_THREAD}
    pool = ThreadPoolExecutor(threads, thread_name_prefix="ckptcodec")
    try:
        futures = {
            i: pool.submit(job, items[i], max(1, round(threads * sizes[i] / total)))
            for i in sorted(large, key=sizes.__getitem__, reverse=True)
        }
        # Waiting for the last to start comes first, so this thread wakes once, not once a job.
        results.update((i, future.result()) for i, future in reversed(futures.items()))
    finally:
        pool.shutdown(cancel_futures=True)
    return [results[i] for i in range(len(items))]
