"""Copying what is left of a damaged checkpoint into a valid one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.discovery import names
from ckptcodec.engine import saving
from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.opening import Opened, open_damaged
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.stored_set import set_of
from ckptcodec.engine.target import FormatName, Target, choose_target, is_utf8
from ckptcodec.errors import (
    SALVAGE_ADVICE,
    CheckpointError,
    DamageLog,
    InvalidArgumentError,
    UnsupportedError,
)
from ckptcodec.storage import temporary
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath
from ckptcodec.tools.verify import VerifyReport, examine, path_of


@dataclass(frozen=True)
class SalvageReport(VerifyReport):
    """What ``verify`` says of the source. The ``intact`` tensors are those that were written."""

    #: Opens the new checkpoint.
    path: str


def salvage(
    source: AnyPath | Checkpoint,
    target: AnyPath,
    format: FormatName | None = None,
    *,
    overwrite: Overwrite = None,
    threads: int | None = None,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> SalvageReport:
    """Write every tensor of ``source`` that passes its checks to ``target``.

    The format is the source's, unless ``format`` or the suffix says otherwise. The source is never
    changed. If it is damaged and nothing in it is intact, that is an error.
    """
    errors = DamageLog()
    origin, target = path_of(source, storage_options), resolve(target, storage_options)
    opened = open_damaged(origin, errors)
    with opened.files:
        contents, own = opened.contents, opened.format
        default = own.name if own.writer else own.default_target
        chosen = choose_target(target, format, overwrite=overwrite, default_format=default)
        chosen = chosen.with_metadata(contents.metadata)
        _require_apart(chosen, origin, opened)

        for name in contents.tensors:
            if not is_utf8(name):
                message = "its name is not valid UTF-8, so it can't be written"
                errors.append(UnsupportedError(message, tensor=name))

        # The values are read twice, first to learn which tensors the new contents are to list.
        checking = progress and (lambda done, total: progress(done, 2 * total))
        report = examine(origin, opened, errors, RunOptions(threads=threads, progress=checking))
        problems = [
            replace(p, message=p.message.removesuffix(SALVAGE_ADVICE)) for p in report.problems
        ]
        if problems and not report.intact:
            raise CheckpointError(f"no tensor is intact, so nothing was written: {problems[0]}")
        tensors = set_of(opened).subset(report.intact)
        size = tensors.nbytes()
        path = saving.save(chosen, Meter(progress, 2 * size, done=size).watch_all(tensors))
    return SalvageReport(report.intact, problems, path)


def _require_apart(target: Target, given: StorePath, source: Opened) -> None:
    """A save replaces or removes whatever shares its prefix, and that may be all there is."""
    sources = _prefixes([given, *source.location.files, *source.files.sources])
    if sources & _prefixes([target.path, *target.files]):
        raise InvalidArgumentError(
            "this is the source's own name, and the source is never changed; choose another",
            file=str(target.path),
        )


def _prefixes(paths: Iterable[StorePath]) -> set[object]:
    forms = (str, names.prefix_of, temporary.finished_name)
    files = [file for path in paths for file in (path, path.outermost())]
    return {file.with_name(form(file.name)).canonical() for file in files for form in forms}
