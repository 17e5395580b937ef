"""Copying what is left of a damaged checkpoint into a sound one."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.opening import Opened, open_remains
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.target import Target, format_by_suffix
from ckptcodec.errors import (
    SALVAGE_ADVICE,
    CheckpointError,
    DamageLog,
    InvalidArgumentError,
    UnsupportedError,
)
from ckptcodec.formats import naming
from ckptcodec.formats.capacity import is_utf8
from ckptcodec.storage.address import StorageOptions, addressed
from ckptcodec.storage.paths import AnyPath, display_name
from ckptcodec.tools.verify import VerifyReport, examine, path_of
from ckptcodec.writer import plan_copy


@dataclass(frozen=True)
class SalvageReport(VerifyReport):
    """What ``verify`` says of the source. The ``intact`` tensors are those that were written."""

    #: Opens the new checkpoint.
    path: str


def salvage(
    source: AnyPath | Checkpoint,
    target: AnyPath,
    format: str | None = None,
    *,
    overwrite: bool = True,
    threads: int | None = None,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> SalvageReport:
    """Write every tensor of ``source`` that passes its checks to ``target``.

    The format is the source's, unless ``format`` or the suffix says otherwise. The source is never
    changed. If it is damaged and nothing in it is intact, that is an error.
    """
    errors = DamageLog()
    origin, target = addressed(path_of(source), storage_options), addressed(target, storage_options)
    opened = open_remains(origin, errors)
    with opened.files:
        contents = opened.contents
        format = format or format_by_suffix(display_name(target)) or contents.format
        chosen = Target.choose(target, format, None, shards=1, durable=True, overwrite=overwrite)
        chosen = chosen.with_metadata(contents.metadata)
        _require_apart(chosen, display_name(origin), opened)

        for name in contents.tensors:
            if not is_utf8(name):
                message = "its name is not valid UTF-8, so it can't be written"
                errors.append(UnsupportedError(message, tensor=name))

        # The values are read twice, first to learn which tensors the new contents are to list.
        checking = progress and (lambda done, total: progress(done, 2 * total))
        report = examine(origin, opened, errors, RunOptions(threads, checking))
        problems = [
            replace(p, message=p.message.removesuffix(SALVAGE_ADVICE)) for p in report.problems
        ]
        if problems and not report.intact:
            raise CheckpointError(f"no tensor is intact, so nothing was written: {problems[0]}")
        tensors = [contents.tensors[name] for name in report.intact]
        size = sum(tensor.nbytes for tensor in tensors)
        meter = Meter(progress, 2 * size, done=size)
        path = chosen.write([meter.watch(plan_copy(tensor)) for tensor in tensors])
    return SalvageReport(report.intact, problems, path)


def _require_apart(target: Target, given: str, source: Opened) -> None:
    """A save replaces or removes whatever shares its prefix, and that may be all there is."""
    sources = _prefixes([given, *source.location.files, *source.contents.files])
    if sources & _prefixes([target.path, *target.files]):
        raise InvalidArgumentError(
            "this is the source's own name, and the source is never changed; choose another",
            file=target.path,
        )


def _prefixes(paths: Iterable[str]) -> set[str]:
    forms = (str, naming.prefix_of, naming.without_leftover_suffix)
    return {os.path.realpath(form(path)) for path in paths for form in forms}
