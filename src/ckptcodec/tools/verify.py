"""Checking all of a checkpoint, and carrying on past whatever is wrong with it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ckptcodec import assemble, parallel, tuning
from ckptcodec.checkpoint import OBJECT_GRAPH, Checkpoint
from ckptcodec.errors import CheckpointError, located, message_of, placed, unreadable, within_memory
from ckptcodec.formats.finding import Opened, open_remains
from ckptcodec.formats.stored import StoredSlice, StoredTensor
from ckptcodec.metrics import hooks
from ckptcodec.slices import Region
from ckptcodec.storage.paths import AnyPath, home_expanded
from ckptcodec.tools.progress import Meter, Progress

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
        return placed(self.message, self.file, self.offset, self.tensor)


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
    path: AnyPath | Checkpoint, *, threads: int | None = None, progress: Progress | None = None
) -> VerifyReport:
    """Check every checksum, and that the files agree with themselves and with each other.

    Damage is reported, not raised. ``progress`` is called with the bytes done and in all.
    """
    faults: list[CheckpointError] = []
    opened = open_remains(path_of(path), faults.append)
    with opened.files:
        return examine(opened, faults, threads, progress)


def path_of(source: AnyPath | Checkpoint) -> str:
    return source._arguments[0] if isinstance(source, Checkpoint) else home_expanded(source)


def examine(
    opened: Opened, faults: list[CheckpointError], threads: int | None, progress: Progress | None
) -> VerifyReport:
    """Check what is open, and report that along with the ``faults`` found in opening it."""
    with hooks.operation("verify", path=opened.location.path) as span:
        report = _examine(opened, faults, threads, progress)
        if span:
            span.tensor_sizes += (opened.contents.tensors[name].nbytes for name in report.intact)
            span.metadata["problems"] = len(report.problems)
        return report


def _examine(
    opened: Opened, faults: list[CheckpointError], threads: int | None, progress: Progress | None
) -> VerifyReport:
    contents, path = opened.contents, opened.location.path
    faults = [*faults, *contents.shortfalls]
    for audit in contents.audits:
        faults += _faults_of(lambda: audit(faults.append), path)  # noqa: B023

    tensors = [contents.tensors[name] for name in sorted(contents.tensors)]
    for tensor in tensors:
        faults += _faults_of(lambda: _check_layout(tensor), path, tensor.name)  # noqa: B023
    slices = [(tensor, part) for tensor in tensors for part in tensor.slices if part.region.size]
    sizes = [part.region.size * tensor.dtype.itemsize for tensor, part in slices]
    meter = Meter(progress, sum(sizes))

    def check(item: tuple[StoredTensor, StoredSlice], threads: int) -> list[CheckpointError]:
        return _faults_of(lambda: _check_values(*item, threads, meter), path, item[0].name)

    for found in parallel.share(check, slices, sizes, tuning.thread_count(threads)):
        faults += found
    problems = _problems(faults, path)
    lost = {problem.tensor for problem in problems}
    return VerifyReport([tensor.name for tensor in tensors if tensor.name not in lost], problems)


def _faults_of(
    check: Callable[[], object], path: str, tensor: str | None = None
) -> list[CheckpointError]:
    try:
        with within_memory(None):
            check()
    except CheckpointError as error:
        # Without its traceback, which would keep blocks and buffers alive.
        return [located(copy.copy(error), file=path, tensor=tensor)]
    except OSError as error:
        return [located(unreadable(error, path), tensor=tensor)]
    return []


def _check_layout(tensor: StoredTensor) -> None:
    tensor.dtype.require_known()
    assemble.require_coverage(tensor, Region.whole(tensor.shape))
    if tensor.name == OBJECT_GRAPH:
        assemble.read_object_graph(tensor)


def _check_values(tensor: StoredTensor, part: StoredSlice, threads: int, meter: Meter) -> None:
    count, itemsize = part.region.size, tensor.dtype.itemsize
    with meter.part(count * itemsize) as own, assemble.Blame(tensor, part):
        tensor.dtype.require_known()
        try:
            decoder = part.decoder()
            for done in range(0, count, _STEP):
                decoder.check(step := min(_STEP, count - done), threads)
                own.advance(step * itemsize)
            decoder.finish()
        except CheckpointError:
            raise
        except OSError as error:  # here, so that it gets the slice's file and offset
            raise unreadable(error) from None


def _problems(faults: Iterable[CheckpointError], path: str) -> list[Problem]:
    """Each fault once: one that has been traced to its tensors need not also stand alone."""
    problems = dict.fromkeys(
        Problem(e.kind or "malformed", e.file or path, e.offset, e.tensor, message_of(e))
        for e in faults
    )
    traced = {(p.file, p.offset, p.message) for p in problems if p.tensor is not None}
    return [
        p for p in problems if p.tensor is not None or (p.file, p.offset, p.message) not in traced
    ]
