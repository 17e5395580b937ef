"""Doing one job for each tensor, on threads, with progress."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from ckptcodec import parallel, tuning
from ckptcodec.formats.planned import PlannedSlice
from ckptcodec.tools.inputs import Input
from ckptcodec.tools.progress import Meter, Progress

Result = TypeVar("Result")


def for_each(
    job: Callable[[str, list[PlannedSlice | None]], Result],
    inputs: Sequence[Input],
    names: Sequence[str],
    threads: int | None,
    progress: Progress | None,
) -> list[Result]:
    """``job`` gets a name, and the tensor of that name in each input that has one."""
    sizes = [sum(each.nbytes(name) for each in inputs if name in each.tensors) for name in names]
    meter = Meter(progress, sum(sizes))

    def run(i: int, threads: int) -> Result:
        name = names[i]
        with meter.part(sizes[i]) as part:
            tensors = [
                part.watch(each.plan(name, threads)) if name in each.tensors else None
                for each in inputs
            ]
            return job(name, tensors)

    return parallel.share(run, range(len(names)), sizes, tuning.thread_count(threads))
