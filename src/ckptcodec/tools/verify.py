"""Checking all of a checkpoint, and carrying on past whatever is wrong with it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.core import tuning
from ckptcodec.core.regions import Region
from ckptcodec.engine import jobs, object_graph
from ckptcodec.engine.handle import Handle
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.opening import Opened, explainer, open_damaged
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import (
    CheckpointError,
    DamageLog,
    LimitExceededError,
    UnavailableError,
    add_location,
    is_bad_medium,
    message_of,
    unreadable,
    with_location,
    within_memory,
)
from ckptcodec.metrics import hooks
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.source import written_to
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors import reader
from ckptcodec.tensors.stored import ErrorContext, StoredSlice, StoredTensor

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
    options = RunOptions(threads=threads, progress=progress, executor=executor)
    return verify_at(path_of(path, storage_options), options)[1]


def verify_at(path: StorePath, options: RunOptions) -> tuple[Opened, VerifyReport]:
    """The checkpoint that the path leads to, closed, and its report."""
    errors = DamageLog()
    opened = open_damaged(path, errors)
    with opened.files:
        return opened, examine(path, opened, errors, options)


def path_of(source: AnyPath | Checkpoint, storage_options: StorageOptions) -> StorePath:
    """Of an open checkpoint, it is the files as they are now that are checked."""
    if isinstance(source, Checkpoint):  # in a new store, as a remote one remembers what it saw
        return resolve(source.__tensor_set__().first_file.address())
    return resolve(source, storage_options)


def examine(
    path: StorePath, opened: Opened, errors: list[CheckpointError], options: RunOptions
) -> VerifyReport:
    """Check what is open, and report that along with the ``errors`` found in opening it."""
    name, tensors = str(opened.location.path), opened.contents.tensors
    with hooks.operation("verify", path=name) as span:
        errors = [*errors, *_check_structure(opened), *_check_all_values(path, opened, options)]
        if errors and not opened.files.are_unchanged():
            raise written_to(name)
        problems = _problems(_explained(errors, path), name)
        intact = sorted(tensors.keys() - {problem.tensor for problem in problems})
        if span:
            span.tensor_sizes += (tensors[name].nbytes for name in intact)
            span.metadata["problems"] = len(problems)
        return VerifyReport(intact, problems)


def _check_structure(opened: Opened) -> list[CheckpointError]:
    contents, file = opened.contents, str(opened.location.path)
    errors = DamageLog(contents.unreadable_files)
    errors.extend(_errors_of(partial(contents.audit, errors), file))
    for name in sorted(contents.tensors):
        errors.extend(_errors_of(partial(_check_layout, contents.tensors[name]), file, name))
    return errors


def _check_all_values(
    path: StorePath, opened: Opened, options: RunOptions
) -> list[CheckpointError]:
    slices, sizes = [], []
    for name in sorted(opened.contents.tensors):
        tensor = opened.contents.tensors[name]
        for number, part in enumerate(tensor.slices):
            if part.region.size:
                slices.append((name, number))
                sizes.append(part.region.size * tensor.dtype.itemsize)
    threads = tuning.thread_count(options.threads, is_remote=not path.store.is_local)
    handle = Handle.of(opened)
    found = jobs.run(
        partial(_check_slice, handle), slices, sizes, replace(options, threads=threads)
    )
    return [error for errors in found for error in errors]


def _check_slice(
    handle: Handle, item: tuple[str, int], threads: int, meter: Meter
) -> list[CheckpointError]:
    opened = handle.get()
    tensor = opened.contents.tensors[item[0]]
    check = partial(_check_values, tensor, tensor.slices[item[1]], threads, meter)
    return _errors_of(check, str(opened.location.path), tensor.name)


def _explained(errors: list[CheckpointError], path: StorePath) -> list[CheckpointError]:
    """Raises if one turns out to be no damage, such as an unreadable folder."""
    explained = DamageLog()
    if errors:
        explain = explainer(path)
        for error in errors:
            explained(explain(error))
    return explained


def _errors_of(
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
    tensor.require_coverage(Region.whole(tensor.shape))
    if tensor.name == object_graph.OBJECT_GRAPH:
        object_graph.parse(tensor, partial(reader.read_string, tensor))


def _check_values(tensor: StoredTensor, part: StoredSlice, threads: int, meter: Meter) -> None:
    count, itemsize = part.region.size, tensor.dtype.itemsize
    with ErrorContext(tensor, part), within_memory(None):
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
