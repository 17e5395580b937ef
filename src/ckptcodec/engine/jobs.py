"""Doing one job for each of many items, on our threads or on an executor, with progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.core import parallel, tuning
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.tensors.planned import PlannedSlice
from ckptcodec.tools.inputs import Input

if TYPE_CHECKING:
    from concurrent.futures import Executor

Files = TypeVar("Files")
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class RunOptions:
    threads: int | None
    progress: Progress | None
    executor: Executor | None = None


@dataclass(frozen=True)
class Work(Generic[Files, Item, Result]):
    """Both can be pickled, and hold paths but no values."""

    #: Takes the open files, an item, a number of threads and a meter.
    job: Callable[[Files, Item, int, Meter], Result]
    #: Opens the files again, on a worker.
    reopen: Callable[[], AbstractContextManager[Files]]

    def do(
        self, files: Files, items: Sequence[Item], sizes: Sequence[int], options: RunOptions
    ) -> list[Result]:
        meter = Meter(options.progress, sum(sizes))
        if options.executor is not None:
            from ckptcodec.engine import executors

            groups = [slice(r.start, r.stop) for r in executors.batches(sizes)]
            tasks = [partial(self._on_a_worker, items[group], sizes[group]) for group in groups]
            done = executors.run_all(
                options.executor, tasks, lambda n: meter.advance(sum(sizes[groups[n]]))
            )
            return [result for results in done for result in results]

        def run(i: int, threads: int) -> Result:
            with meter.part(sizes[i]) as part:
                return self.job(files, items[i], threads, part)

        return parallel.parallel_map(
            run, range(len(items)), sizes, tuning.thread_count(options.threads)
        )

    def _on_a_worker(self, items: Sequence[Item], sizes: Sequence[int]) -> list[Result]:
        with self.reopen() as files:
            return self.do(files, items, sizes, RunOptions(threads=1, progress=None))


def for_each(
    job: Callable[[str, list[PlannedSlice | None]], Result],
    inputs: list[Input],
    names: Sequence[str],
    options: RunOptions,
) -> list[Result]:
    """``job`` gets a name, and the tensor of that name in each input that has one."""
    sizes = [sum(each.nbytes(name) for each in inputs if name in each.tensors) for name in names]
    reopen = reopener(inputs if options.executor else [])
    if options.threads is None:
        counts = [each.checkpoint._threads for each in inputs if each.checkpoint is not None]
        options = RunOptions(max(counts, default=None), options.progress, options.executor)
    return Work(partial(_on_tensors, job), reopen).do(inputs, names, sizes, options)


def reopener(inputs: list[Input]) -> Callable[[], AbstractContextManager[list[Input]]]:
    checkpoints = [each.checkpoint for each in inputs if each.checkpoint is not None]
    if len(checkpoints) < len(inputs):
        raise InvalidArgumentError("an executor's workers read from storage; save the arrays first")
    return partial(_reopened, [checkpoint._arguments for checkpoint in checkpoints])


@contextmanager
def _reopened(arguments: list[Any]) -> Iterator[list[Input]]:
    with ExitStack() as stack:
        yield [Input(stack.enter_context(Checkpoint(*each))) for each in arguments]


def _on_tensors(
    job: Callable[[str, list[PlannedSlice | None]], Result],
    inputs: list[Input],
    name: str,
    threads: int,
    meter: Meter,
) -> Result:
    return job(
        name,
        [
            meter.watch(each.plan(name, threads)) if name in each.tensors else None
            for each in inputs
        ],
    )
