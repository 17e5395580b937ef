"""Doing one job for each of many items, on our threads or on an executor, with progress."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast

from ckptcodec.core import parallel, tuning
from ckptcodec.core.columns import Column, column, pick
from ckptcodec.core.dtypes import DType
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.tensors.batch import Batch, cut_up, small_sizes
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from concurrent.futures import Executor  # slow to import

Item = TypeVar("Item")
Result = TypeVar("Result")

_NAMES_AT_A_TIME = 50_000  # whose results are held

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
    return _run(job, items, sizes, options, Meter(options.progress, sum(sizes)))


def _run(
    job: Callable[[Item, int, Meter], Result],
    items: Sequence[Item],
    sizes: Sequence[int],
    options: RunOptions,
    meter: Meter,
) -> list[Result]:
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
    job: Callable[[str, SameName, int], Result],
    batch_job: Callable[[list[str], list[Batch]], list[Result]],
    sets: Sequence[TensorSet],
    names: list[str],
    options: RunOptions,
) -> Iterator[Result]:
    """A result for each name, in order. ``job`` gets a name, its tensors and a number of threads.

    Names whose tensors are all small and of one shape go to ``batch_job`` instead. That gets a
    batch from each set, and each batch is of one type.
    """
    if options.executor is not None:
        require_stored(sets)
    if options.threads is None:
        counts = [each.threads for each in sets if each.threads]
        options = replace(options, threads=max(counts, default=None))

    windows = [names[i : i + _NAMES_AT_A_TIME] for i in range(0, len(names), _NAMES_AT_A_TIME)]
    plans = [list(_groups([_layouts(each, window) for each in sets])) for window in windows]
    meter = Meter(options.progress, sum(group.size for plan in plans for group in plan))
    for window, plan in zip(windows, plans, strict=True):
        tasks = [_task(pick(window, group.positions), group, sets, options) for group in plan]
        done = _run(partial(_do, job, batch_job), tasks, [g.size for g in plan], options, meter)
        results: list[Any] = [None] * len(window)
        for group, found in zip(plan, done, strict=True):
            for position, result in zip(group.positions, found, strict=True):
                results[position] = result
        yield from results


def require_stored(sets: Sequence[TensorSet]) -> None:
    """A task carries names and paths, never values."""
    if not all(each.is_stored for each in sets):
        raise InvalidArgumentError("an executor's workers read from storage; save the arrays first")


class _Group(NamedTuple):
    positions: Sequence[int]
    is_batch: bool
    size: int  # in bytes


class _Task(NamedTuple):
    names: list[str]
    sets: Sequence[TensorSet]
    is_batch: bool


def _task(names: list[str], group: _Group, sets: Sequence[TensorSet], options: RunOptions) -> _Task:
    if options.executor is not None:  # a worker is sent only what it needs
        sets = [each.subset([name for name in names if name in each]) for each in sets]
    return _Task(names, sets, group.is_batch)


def _layouts(tensors: TensorSet, names: list[str]) -> list[Layout | None]:
    """None for each name that the set lacks."""
    with suppress(KeyError):
        return [*tensors.layouts(names)]
    return [tensors[name].layout() if name in tensors else None for name in names]


def _groups(by_set: list[list[Layout | None]]) -> Iterator[_Group]:
    """What makes each task."""

    by_types: defaultdict[tuple[DType, ...] | None, Column] = defaultdict(column)
    for position, dtypes in enumerate(map(cache(_types_if_small), *by_set)):
        by_types[dtypes].append(position)
    for position in by_types.pop(None, ()):
        layouts = filter(None, (each[position] for each in by_set))
        yield _Group([position], False, sum(layout.nbytes for layout in layouts))
    for positions in by_types.values():
        sizes = [small_sizes(cast("list[Layout]", pick(each, positions))) for each in by_set]
        for run in cut_up(sizes[0]):
            yield _Group(positions[run], True, sum(int(each[run].sum()) for each in sizes))


def _types_if_small(*layouts: Layout | None) -> tuple[DType, ...] | None:
    small = [layout for layout in layouts if layout and layout.is_small]
    if len(small) < len(layouts) or len({layout.shape for layout in small}) > 1:
        return None
    return tuple(layout.dtype for layout in small)


def _do(
    job: Callable[[str, SameName, int], Result],
    batch_job: Callable[[list[str], list[Batch]], list[Result]],
    task: _Task,
    threads: int,
    meter: Meter,
) -> list[Result]:
    if task.is_batch:
        return batch_job(task.names, [each.read_batch(task.names) for each in task.sets])
    (name,) = task.names
    tensors = [meter.watch_all(each).get(name) for each in task.sets]
    for tensor in filter(None, tensors):
        tensor.require_available()
    return [job(name, tensors, threads)]
