"""Checking all of a checkpoint, and carrying on past whatever is wrong with it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from ckptcodec.checkpoint import OBJECT_GRAPH, Checkpoint
from ckptcodec.core import tuning
from ckptcodec.core.regions import Region
from ckptcodec.engine.jobs import RunOptions, Work
from ckptcodec.engine.opening import Opened, explainer, open_remains
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import (
    CheckpointError,
    DamageLog,
    LimitExceededError,
    UnavailableError,
    add_location,
    ignore_error,
    is_bad_medium,
    message_of,
    unreadable,
    with_location,
    within_memory,
)
from ckptcodec.metrics import hooks
from ckptcodec.storage.address import StorageOptions, addressed, parse
from ckptcodec.storage.paths import AnyPath, portable
from ckptcodec.storage.source import written_to
from ckptcodec.tensors import assemble
from ckptcodec.tensors.stored import StoredSlice, StoredTensor

_STEP = 1 << 24  # values between two reports of progress


@dataclass(frozen=True)
class Problem:
    """One fault. ``message`` gives its cause and the next step; ``str`` adds the place."""

    kind: str
    file: str
    offset: int | None
    tensor: str | None
    message: str

    def __str__(self) -> str:
        return with_location(self.message, self.file, self.offset, self.tensor)


@dataclass(frozen=True)
class VerifyReport:
    #: The sorted names of the tensors that passed every check.
    intact: list[str]
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def lost(self) -> list[str]:
        """The tensors known to be damaged. A lost index or shard takes its names with it."""
        return sorted({problem.tensor for problem in self.problems if problem.tensor is not None})


def verify(
    path: AnyPath | Checkpoint,
    *,
    threads: int | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
) -> VerifyReport:
    """Check every checksum, and that the files agree with themselves and with each other.

    Damage is reported, not raised; a failure of this machine, such as a full disk, is raised.
    ``progress`` is called with the bytes done and in all.
    """
    given = addressed(path_of(path), storage_options)
    return verify_at(given, RunOptions(threads, progress, executor))[1]


def verify_at(path: AnyPath, options: RunOptions) -> tuple[Opened, VerifyReport]:
    """The report, and the checkpoint that it is of, closed."""
    errors = DamageLog()
    opened = open_remains(path, errors)
    with opened.files:
        return opened, examine(path, opened, errors, options)


def path_of(source: AnyPath | Checkpoint) -> AnyPath:
    return source._arguments[0] if isinstance(source, Checkpoint) else source


def examine(
    given: AnyPath, opened: Opened, errors: list[CheckpointError], options: RunOptions
) -> VerifyReport:
    """Check what is open, and report that along with the ``errors`` found in opening it."""
    with hooks.operation("verify", path=opened.location.path) as span:
        report = _examine(given, opened, errors, options)
        if span:
            span.tensor_sizes += (opened.contents.tensors[name].nbytes for name in report.intact)
            span.metadata["problems"] = len(report.problems)
        return report


def _examine(
    given: AnyPath, opened: Opened, errors: list[CheckpointError], options: RunOptions
) -> VerifyReport:
    contents, path = opened.contents, opened.location.path
    errors = DamageLog([*errors, *contents.unreadable_files])
    for audit in contents.audits:
        errors += _faults_of(lambda: audit(errors), path)  # noqa: B023

    tensors = [contents.tensors[name] for name in sorted(contents.tensors)]
    for tensor in tensors:
        errors += _faults_of(lambda: _check_layout(tensor), path, tensor.name)  # noqa: B023
    slices = [(t, i) for t in tensors for i, part in enumerate(t.slices) if part.region.size]
    sizes = [t.slices[i].region.size * t.dtype.itemsize for t, i in slices]
    options = replace(
        options, threads=tuning.thread_count(options.threads, is_remote=bool(parse(given)))
    )
    work = Work(_check_slice, partial(_reopened, portable(given)))
    for found in work.do(opened, [(tensor.name, i) for tensor, i in slices], sizes, options):
        errors += found
    if errors and not opened.files.are_of_one_save():
        raise written_to(path)
    explained = DamageLog()
    for fault in map(explainer(given), errors) if errors else ():
        explained(fault)
    problems = _problems(explained, path)
    lost = {problem.tensor for problem in problems}
    return VerifyReport([tensor.name for tensor in tensors if tensor.name not in lost], problems)


@contextmanager
def _reopened(path: AnyPath) -> Iterator[Opened]:
    opened = open_remains(path, ignore_error)
    with opened.files:
        yield opened


def _check_slice(
    opened: Opened, item: tuple[str, int], threads: int, meter: Meter
) -> list[CheckpointError]:
    tensor = opened.contents.tensors[item[0]]
    check = partial(_check_values, tensor, tensor.slices[item[1]], threads, meter)
    return _faults_of(check, opened.location.path, tensor.name)


def _faults_of(
    check: Callable[[], object], path: str, tensor: str | None = None
) -> list[CheckpointError]:
    try:
        check()
    except MemoryError:  # of a list or a graph; for want of room for values, the job ends
        return [
            LimitExceededError("there is not enough memory to read it", file=path, tensor=tensor)
        ]
    except UnavailableError as error:
        add_location(error, file=path, tensor=tensor)
        raise
    except CheckpointError as error:
        # Without its traceback, which would keep blocks and buffers alive.
        return [add_location(copy.copy(error), file=path, tensor=tensor)]
    except OSError as error:
        if not is_bad_medium(error):
            raise
        return [add_location(unreadable(error, path), tensor=tensor)]
    return []


def _check_layout(tensor: StoredTensor) -> None:
    tensor.dtype.require_known()
    assemble.require_coverage(tensor, Region.whole(tensor.shape))
    if tensor.name == OBJECT_GRAPH:
        assemble.read_object_graph(tensor)


def _check_values(tensor: StoredTensor, part: StoredSlice, threads: int, meter: Meter) -> None:
    count, itemsize = part.region.size, tensor.dtype.itemsize
    with assemble.ErrorContext(tensor, part), within_memory(None):
        tensor.dtype.require_known()
        try:
            decoder = part.decoder()
            for done in range(0, count, _STEP):
                decoder.check(step := min(_STEP, count - done), threads)
                meter.advance(step * itemsize)
            decoder.finish()
        except OSError as error:  # here, so that it gets the slice's file and offset
            if not is_bad_medium(error):
                raise
            raise unreadable(error) from None


def _problems(errors: Iterable[CheckpointError], path: str) -> list[Problem]:
    """Each fault once: one that has been traced to its tensors need not also stand alone."""
    problems = dict.fromkeys(
        Problem(e.kind or "malformed", e.file or path, e.offset, e.tensor, message_of(e))
        for e in errors
    )
    traced = {(p.file, p.offset, p.message) for p in problems if p.tensor is not None}
    return [
        p for p in problems if p.tensor is not None or (p.file, p.offset, p.message) not in traced
    ]
