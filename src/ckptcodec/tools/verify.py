"""Checking all of a checkpoint, and carrying on past whatever is wrong with it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.core import parallel
from ckptcodec.core.dtypes import BY_NAME
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.engine import jobs, loading, object_graph
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.opening import Handle, Opened, explainer, open_damaged
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.stored_set import set_of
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
from ckptcodec.formats.catalog import Catalog
from ckptcodec.metrics import hooks
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.source import written_to
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors import reader
from ckptcodec.tensors.stored import ErrorContext, RawSlice, StoredSlice, StoredTensor

#: The kind of a problem with a graph or a configuration, beside weights that are sound.
OF_THE_MODEL = "model"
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
        damage = (each for each in self.problems if each.kind != OF_THE_MODEL)
        return sorted({each.tensor for each in damage if each.tensor is not None})


def verify(
    path: AnyPath | Checkpoint,
    *,
    threads: int | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
) -> VerifyReport:
    """Check every checksum, and that the files agree with each other and with the model's graph.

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
        report = examine(path, opened, errors, options)
        return opened, replace(report, problems=report.problems or _problems_of_model(opened))


def _problems_of_model(opened: Opened) -> list[Problem]:
    """Only for sound weights, since damaged ones could not be held against the graph."""
    from ckptcodec.model.checking import faults_of_model

    problems = _problems(faults_of_model(set_of(opened)), str(opened.location.path))
    return [replace(each, kind=OF_THE_MODEL) for each in problems]


def path_of(source: AnyPath | Checkpoint, storage_options: StorageOptions) -> StorePath:
    """Of an open checkpoint, it is the files as they are now that are checked."""
    if isinstance(source, Checkpoint):  # in a new store, as a remote one remembers what it saw
        return resolve(source.__tensor_set__().reopening_path.address())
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
        lost = {problem.tensor for problem in problems}
        intact = [name for name in tensors if name not in lost]
        if span:
            span.tensor_sizes += (tensors.layout(name).nbytes for name in intact)
            span.metadata["problems"] = len(problems)
        return VerifyReport(intact, problems)


def _check_structure(opened: Opened) -> list[CheckpointError]:
    contents, file = opened.contents, str(opened.location.path)
    errors = DamageLog(contents.unreadable_files)
    errors.extend(_errors_of(partial(contents.audit, errors), file))
    if graph := contents.tensors.get(object_graph.OBJECT_GRAPH):
        parse = partial(object_graph.parse, graph, partial(reader.read_string, graph))
        errors.extend(_errors_of(parse, file, graph.name))
    return errors


class _Slice(NamedTuple):
    position: int  # of its tensor, in the catalog
    number: int


def _check_all_values(
    path: StorePath, opened: Opened, options: RunOptions
) -> list[CheckpointError]:
    """Small tensors are checked in batches, and the others a slice at a time."""
    catalog, errors = opened.contents.tensors, []
    batches = list(catalog.batches(np.arange(len(catalog)), loading.batch_bytes(opened)))
    items: list[Array | _Slice] = [*batches]
    sizes = [int(catalog.small_sizes[positions].sum()) for positions in batches]
    for position in np.flatnonzero(catalog.small_sizes == 0).tolist():
        tensor = catalog.at(position)
        errors += _check_layout(opened, tensor)
        items += (_Slice(position, number) for number in range(len(tensor.slices)))
        sizes += (part.region.size * tensor.dtype.itemsize for part in tensor.slices)
    threads = parallel.thread_count(options.threads, is_remote=not path.store.is_local)
    check = partial(_check_item, Handle.of(opened))
    for found in jobs.run(check, items, sizes, replace(options, threads=threads)):
        errors += found
    return sorted(errors, key=lambda error: error.tensor or "")


def _check_item(
    handle: Handle, item: Array | _Slice, threads: int, meter: Meter
) -> list[CheckpointError]:
    opened = handle.get()
    catalog = opened.contents.tensors
    if isinstance(item, _Slice):
        tensor = catalog.at(item.position)
        return _check_slice(opened, tensor, tensor.slices[item.number], threads, meter)
    errors = []
    for tensor in map(catalog.at, _doubtful(catalog, item)):
        errors += _check_layout(opened, tensor)
        for part in tensor.slices:
            errors += _check_slice(opened, tensor, part, 1, meter)
    return errors


def _doubtful(catalog: Catalog, positions: Array) -> list[int]:
    """Those of a batch that do not plainly pass."""
    with suppress(OSError):  # it will come again, and be traced to its tensors
        positions = positions[~catalog.read_batch(positions)[1]]
    doubtful: list[int] = positions.tolist()
    return doubtful


def _check_slice(
    opened: Opened, tensor: StoredTensor, part: StoredSlice, threads: int, meter: Meter
) -> list[CheckpointError]:
    if not part.region.size:
        return []
    check = partial(_check_values, tensor, part, threads, meter)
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


def _check_layout(opened: Opened, tensor: StoredTensor) -> list[CheckpointError]:
    def check() -> None:
        if not tensor.dtype.is_opaque:
            tensor.dtype.require_known()
        tensor.require_coverage(Region.whole(tensor.shape))

    return _errors_of(check, str(opened.location.path), tensor.name)


def _check_values(tensor: StoredTensor, part: StoredSlice, threads: int, meter: Meter) -> None:
    count, itemsize = part.region.size, tensor.dtype.itemsize
    with ErrorContext(tensor, part), within_memory(None):
        if tensor.dtype.is_opaque and isinstance(part, RawSlice):  # its bytes can be read
            count, itemsize = part.size, 0
            part = part._replace(dtype=BY_NAME["uint8"], region=Region.whole((count,)))
        else:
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
