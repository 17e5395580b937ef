"""Running a computation over every tensor, a piece at a time.

A tool says only what to compute of runs of values, and how to make results of that. A large tensor
is many runs, its chunks. A small one is a single run, read in a batch with its neighbours. All that
is computed is kept in frames, so that a small tensor costs no object and no call.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from ckptcodec.core import columns, frames
from ckptcodec.core.columns import pick
from ckptcodec.core.dtypes import DType
from ckptcodec.core.frames import Frame
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine import jobs
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import Meter
from ckptcodec.numerics import numbers
from ckptcodec.tensors.batch import Group, plan_batches
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.lazy import LazyTensor, map_chunks
from ckptcodec.tensors.sets import TensorSet

Item = TypeVar("Item")

#: The tensor of one name in each of several sets, or None where a set has none.
SameName: TypeAlias = Sequence[LazyTensor | None]

_NAMES_AT_A_TIME = 20_000  # whose results are held


class Computation(Protocol):
    """For an executor, it has to pickle."""

    def of_runs(self, dtypes: Sequence[DType], values: Sequence[Array], counts: Array) -> Frame:
        """A row for each run. Each set gives a flat array, with runs of ``counts`` end to end."""

    def join(self, runs: Frame) -> Frame | None:
        """One row for the runs of one tensor. None asks for ``otherwise``."""

    def results(self, layouts: Sequence[list[Layout]], joined: Frame) -> Frame:
        """From a row for each tensor. ``layouts`` has those of each set, which are of one type."""

    def otherwise(self, tensors: SameName, threads: int) -> Frame:
        """The result for tensors that are absent, empty, not numbers or not of one shape."""


def for_each_name(
    computation: Computation, sets: Sequence[TensorSet], names: list[str], options: RunOptions
) -> Iterator[Frame]:
    """The results in order, some at a time. Their first field is the ``name``."""
    if options.executor is not None:
        jobs.require_stored(sets)
    if options.threads is None:
        options = replace(
            options, threads=max(filter(None, (s.threads for s in sets)), default=None)
        )
    windows = in_windows(names)
    plans = [plan_batches([_layouts(s, window) for s in sets], by_type=True) for window in windows]
    meter = Meter(options.progress, sum(group.size for plan in plans for group in plan))
    for window, plan in zip(windows, plans, strict=True):
        tasks = [_task(pick(window, group.positions), group, sets, options) for group in plan]
        sizes = [group.size for group in plan]
        done = jobs.run_on(partial(_do, computation), tasks, sizes, options, meter)
        positions = np.concatenate([columns.to_array(group.positions) for group in plan])
        order = columns.from_array(np.argsort(positions))
        yield {"name": window} | frames.picked(frames.stacked(done), order)


def in_windows(items: list[Item]) -> list[list[Item]]:
    return [items[i : i + _NAMES_AT_A_TIME] for i in range(0, len(items), _NAMES_AT_A_TIME)]


def of_tensors(computation: Computation, tensors: SameName, threads: int) -> Frame:
    """The result for one name, read in chunks."""
    present = [tensor for tensor in tensors if tensor and tensor.nbytes]
    if len(present) == len(tensors) and len({tensor.shape for tensor in present}) == 1:
        dtypes = [tensor.dtype for tensor in present]

        def of_chunk(*values: Array) -> Frame:
            return computation.of_runs(dtypes, values, np.array([values[0].size], np.int64))

        runs = map_chunks(of_chunk, present, numbers.chunk_elements(*dtypes), threads)
        if joined := computation.join(frames.stacked(runs)) if runs[1:] else runs[0]:
            return computation.results([[tensor.layout()] for tensor in present], joined)
    return computation.otherwise(tensors, threads)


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


def _do(computation: Computation, task: _Task, threads: int, meter: Meter) -> Frame:
    if not task.is_batch:
        tensors = [meter.watch_all(each).get(task.names[0]) for each in task.sets]
        for tensor in filter(None, tensors):
            tensor.require_available()
        return of_tensors(computation, tensors, threads)
    batches = [each.read_batch(task.names) for each in task.sets]
    dtypes, values = [b.layouts[0].dtype for b in batches], [b.values() for b in batches]
    runs = computation.of_runs(dtypes, values, batches[0].counts())
    return computation.results([batch.layouts for batch in batches], runs)
