"""Running tasks on a ``concurrent.futures.Executor``, such as a Dask client's."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed, wait
from typing import Any, TypeVar

Result = TypeVar("Result")

_BYTES_A_TASK = 256 << 20  # each task opens the checkpoint anew, which must be worth its while
_MIN_TASKS = 8


def run_all(
    executor: Executor,
    tasks: Sequence[Callable[[], Result]],
    finished: Callable[[int], None] = lambda number: None,
    *,
    are_writing: bool = False,
) -> list[Result]:
    """The results in order. ``finished`` is told of each task as it ends.

    After a failure, tasks that ``are_writing`` are waited for, so that their files can be removed.
    """
    if callable(get_executor := getattr(executor, "get_executor", None)):
        executor = get_executor()  # it is the Dask client itself
    # Dask takes equal calls for one, but the files may have changed between them.
    futures = {executor.submit(_call, task, os.urandom(8)): n for n, task in enumerate(tasks)}
    try:
        for future in as_completed(futures):
            future.result()
            finished(futures[future])
        return [future.result() for future in futures]
    except Exception:
        wait(futures if are_writing else ())
        raise
    finally:
        for future in futures:
            future.cancel()


def batches(sizes: Sequence[int]) -> Iterator[range]:
    """Neighbouring items, in groups of much the same weight."""
    enough, first, weight = min(_BYTES_A_TASK, sum(sizes) // _MIN_TASKS + 1), 0, 0
    for i, size in enumerate(sizes, 1):
        weight += size
        if weight >= enough or i == len(sizes):
            yield range(first, i)
            first, weight = i, 0


def _call(task: Callable[[], Result], _unique: Any) -> Result:
    return task()
