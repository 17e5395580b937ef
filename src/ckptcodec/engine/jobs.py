"""Doing one job for each of many items, on our threads or on an executor, with progress."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from ckptcodec.core import parallel, tuning
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from concurrent.futures import Executor  # slow to import

Item = TypeVar("Item")
Result = TypeVar("Result")

#: The tensor of one name in each of several sets, or None where a set has none.
SameName: TypeAlias = list[LazyTensor | None]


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
    meter = Meter(options.progress, sum(sizes))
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


def for_each_name(
    job: Callable[[str, SameName], Result],
    sets: Sequence[TensorSet],
    names: Sequence[str],
    options: RunOptions,
) -> list[Result]:
    if options.executor is not None:
        require_stored(sets)
    if options.threads is None:
        counts = [each.threads for each in sets if each.threads]
        options = replace(options, threads=max(counts, default=None))
    items = [(name, [each.get(name) for each in sets]) for name in names]
    sizes = [sum(tensor.nbytes for tensor in tensors if tensor) for _, tensors in items]
    return run(partial(_with_progress, job), items, sizes, options)


def require_stored(sets: Sequence[TensorSet]) -> None:
    """A task carries names and paths, never values."""
    if not all(each.is_stored for each in sets):
        raise InvalidArgumentError("an executor's workers read from storage; save the arrays first")


def _with_progress(
    job: Callable[[str, SameName], Result], item: tuple[str, SameName], threads: int, meter: Meter
) -> Result:
    name, tensors = item
    for tensor in filter(None, tensors):
        tensor.require_available()
    return job(name, [tensor and meter.watch(tensor) for tensor in tensors])
