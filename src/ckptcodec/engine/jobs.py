"""Doing one job for each of many items, on our threads or on an executor, with progress."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ckptcodec.core import parallel, tuning
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from concurrent.futures import Executor  # slow to import

Item = TypeVar("Item")
Result = TypeVar("Result")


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
        from ckptcodec.engine import executors

        groups = [slice(batch.start, batch.stop) for batch in executors.batches(sizes)]
        tasks = [partial(run, job, items[g], sizes[g], RunOptions(threads=1)) for g in groups]
        done = executors.run_all(
            options.executor, tasks, lambda number: meter.advance(sum(sizes[groups[number]]))
        )
        return [result for results in done for result in results]

    def run_one(i: int, threads: int) -> Result:
        with meter.part(sizes[i]) as part:
            return job(items[i], threads, part)

    threads = tuning.thread_count(options.threads)
    return parallel.parallel_map(run_one, range(len(items)), sizes, threads)


def require_stored(sets: Sequence[TensorSet]) -> None:
    """A task carries names and paths, never values."""
    if not all(each.is_stored for each in sets):
        raise InvalidArgumentError("an executor's workers read from storage; save the arrays first")
