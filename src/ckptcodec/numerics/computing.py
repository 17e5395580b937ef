"""Running a computation over every tensor, a piece at a time.

A tool says only what to compute of a run of values, and how to make a result of the runs. A large
tensor is many runs, its chunks. A small one is a single run, read in a batch with its neighbours.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from ckptcodec.core.columns import pick
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine import jobs
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import Meter
from ckptcodec.numerics import numbers
from ckptcodec.tensors.batch import Group, plan_batches
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.lazy import LazyTensor, map_chunks
from ckptcodec.tensors.sets import TensorSet

Part = TypeVar("Part")
Result = TypeVar("Result", covariant=True)

#: The tensor of one name in each of several sets, or None where a set has none.
SameName: TypeAlias = Sequence[LazyTensor | None]

_NAMES_AT_A_TIME = 50_000  # whose results are held


class Computation(Protocol[Part, Result]):
    """For an executor, it has to pickle."""

    def of_runs(
        self, dtypes: Sequence[DType], values: Sequence[Array], counts: Array
    ) -> Iterable[Part]:
        """A part for each run. Each set gives a flat array, with runs of ``counts`` end to end."""

    def result(self, name: str, layouts: Sequence[Layout], parts: list[Part]) -> Result | None:
        """From all the parts of one tensor, in order. Of several, None asks for ``otherwise``."""

    def otherwise(self, name: str, tensors: SameName, threads: int) -> Result:
        """For tensors that are absent, empty, not numbers or not of one shape."""


def for_each_name(
    computation: Computation[Part, Result],
    sets: Sequence[TensorSet],
    names: list[str],
    options: RunOptions,
) -> Iterator[Result]:
    """A result for each name, in order."""
    if options.executor is not None:
        jobs.require_stored(sets)
    if options.threads is None:
        options = replace(
            options, threads=max(filter(None, (s.threads for s in sets)), default=None)
        )
    windows = [names[i : i + _NAMES_AT_A_TIME] for i in range(0, len(names), _NAMES_AT_A_TIME)]
    plans = [plan_batches([_layouts(s, window) for s in sets], by_type=True) for window in windows]
    meter = Meter(options.progress, sum(group.size for plan in plans for group in plan))
    for window, plan in zip(windows, plans, strict=True):
        tasks = [_task(pick(window, group.positions), group, sets, options) for group in plan]
        sizes = [group.size for group in plan]
        done = jobs.run_on(partial(_do, computation), tasks, sizes, options, meter)
        results: list[Any] = [None] * len(window)
        for group, found in zip(plan, done, strict=True):
            for position, result in zip(group.positions, found, strict=True):
                results[position] = result
        yield from results


def of_tensors(
    computation: Computation[Part, Result], name: str, tensors: SameName, threads: int
) -> Result:
    """The result for one name, read in chunks."""
    present = [tensor for tensor in tensors if tensor and tensor.nbytes]
    if len(present) == len(tensors) and len({tensor.shape for tensor in present}) == 1:
        dtypes = [tensor.dtype for tensor in present]

        def of_chunk(*values: Array) -> Part:
            (part,) = computation.of_runs(dtypes, values, np.array([values[0].size], np.int64))
            return part

        parts = map_chunks(of_chunk, present, numbers.chunk_elements(*dtypes), threads)
        result = computation.result(name, [tensor.layout() for tensor in present], parts)
        if result is not None:
            return result
    return computation.otherwise(name, tensors, threads)


class _Task(NamedTuple):
    names: list[str]
    sets: Sequence[TensorSet]
    is_batch: bool


def _task(names: list[str], group: Group, sets: Sequence[TensorSet], options: RunOptions) -> _Task:
    if options.executor is not None:  # a worker is sent only what it needs
        sets = [each.subset([name for name in names if name in each]) for each in sets]
    return _Task(names, sets, group.is_batch)


def _layouts(tensors: TensorSet, names: list[str]) -> Sequence[Layout | None]:
    """None for each name that the set lacks."""
    with suppress(KeyError):
        return tensors.layouts(names)
    return [tensors[name].layout() if name in tensors else None for name in names]


def _do(computation: Computation[Part, Any], task: _Task, threads: int, meter: Meter) -> list[Any]:
    if not task.is_batch:
        tensors = [meter.watch_all(each).get(task.names[0]) for each in task.sets]
        for tensor in filter(None, tensors):
            tensor.require_available()
        return [of_tensors(computation, task.names[0], tensors, threads)]
    batches = [each.read_batch(task.names) for each in task.sets]
    dtypes, values = [b.layouts[0].dtype for b in batches], [b.values() for b in batches]
    parts = ([part] for part in computation.of_runs(dtypes, values, batches[0].counts()))
    layouts = zip(*(batch.layouts for batch in batches), strict=True)
    return list(map(computation.result, task.names, layouts, parts))
