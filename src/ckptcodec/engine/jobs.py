"""Doing one job for each of many items, on our threads or on an executor, with progress."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ckptcodec.core import parallel
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from concurrent.futures import Executor  # slow to import

Item = TypeVar("Item")
Result = TypeVar("Result")
_BYTES_A_TASK = 256 << 20  # each task opens the checkpoint anew, which must be worth its while
_MIN_TASKS = 8


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    threads: int | None = None
    progress: Progress | None = None
    executor: Executor | None = None


def run(
    job: Callable[[Item, int, Meter], Result],
    items: Sequence[Item],
    sizes: Sequence[int],
    options: RunOptions,
) -> list[Result]:
    """``job`` gets an item, a number of threads and a meter. For an executor, both must pickle."""
    return run_on(job, items, sizes, options, Meter(options.progress, sum(sizes)))


def run_on(
    job: Callable[[Item, int, Meter], Result],
    items: Sequence[Item],
    sizes: Sequence[int],
    options: RunOptions,
    meter: Meter,
) -> list[Result]:
    """``run``, for a part of a larger job that has the ``meter``."""
    if options.executor is not None:
        groups = [slice(batch.start, batch.stop) for batch in batches(sizes)]
        tasks = [partial(run, job, items[g], sizes[g], RunOptions(threads=1)) for g in groups]
        done = run_all(
            options.executor, tasks, lambda number: meter.advance(sum(sizes[groups[number]]))
        )
        return [result for results in done for result in results]

    def run_one(i: int, threads: int) -> Result:
        with meter.part(sizes[i]) as part:
            return job(items[i], threads, part)

    threads = parallel.thread_count(options.threads)
    return parallel.parallel_map(run_one, range(len(items)), sizes, threads)


def require_stored(sets: Sequence[TensorSet]) -> None:
    """A task carries names and paths, never values."""
    if not all(each.is_stored for each in sets):
        raise InvalidArgumentError("an executor's workers read from storage; save the arrays first")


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
    from concurrent.futures import as_completed, wait  # slow to import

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
