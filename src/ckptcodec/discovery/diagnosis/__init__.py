"""Why a file is missing or damaged, and how to mend it with what is already on this machine."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from contextvars import Context

from ckptcodec.discovery import names, state_file
from ckptcodec.discovery.diagnosis import repairs
from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    UnreadableFolderError,
    with_advice,
)
from ckptcodec.formats import registry
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.store import StorePath

_LOST = ("absent", "ambiguous", "missing", "truncated", "mismatched", "foreign")
_CHANGED = ("checksum", "malformed", "order", "size", "truncated", "mismatched", "foreign")


class Diagnosis:
    """Improves the errors that come of one local path. Each file is looked into once."""

    def __init__(self, path: StorePath) -> None:
        self._path = path
        self._advice: dict[tuple[StorePath, str | None], str | None] = {}

    def explain(self, error: CheckpointError) -> CheckpointError:
        file = local_path(error.file) if error.file else self._path
        if error.kind in ("absent", "missing") and (obstacle := _obstacle_to(file)):
            return obstacle
        if (file, error.kind) not in self._advice:
            self._advice[file, error.kind] = None
            # In a context of its own, the search stays out of the caller's profile.
            with suppress(OSError, CheckpointError):  # the error will do as it is
                self._advice[file, error.kind] = Context().run(_advise, file, error.kind)
        advice = self._advice[file, error.kind]
        return with_advice(error, advice) if advice else error


def _advise(file: StorePath, kind: str | None) -> str | None:
    if kind in _CHANGED and file.is_file() and (advice := repairs.advice_on_line_ends(file)):
        return advice
    if kind not in _LOST:
        return None
    if file.is_folder():
        return repairs.advice_for_folder(file) or repairs.advice_for_folder(file / names.VARIABLES)
    return repairs.advice(file)


def _obstacle_to(path: StorePath) -> CheckpointNotFoundError | None:
    """A file may only seem to be missing: behind a dangling link, or in a folder closed to us."""
    if "\0" in path.key:
        return None
    for place in (*_folders_above(path), path, *_files_meant(path)):
        if error := _obstacle_at(place.key):
            return error
    if path.is_folder() and not _can_list(path.key):
        return _unreadable(path.key)
    return None


def _folders_above(path: StorePath) -> list[StorePath]:
    """The outermost first."""
    above, folder = [], path.parent
    while folder != folder.parent:
        above.append(folder)
        folder = folder.parent
    return above[::-1]


def _files_meant(path: StorePath) -> list[StorePath]:
    if path.is_folder():
        variables = path / names.VARIABLES
        files = [*path.children(), *variables.children()]
        return [variables, *(file for file in files if _may_be_a_checkpoints(file.name))]
    prefix = names.prefix_of(path.name)
    siblings = [name for name in path.parent.names() if names.prefix_of(name) == prefix]
    # Of a file that is named, only that file; of a prefix or a pattern, any that goes with it.
    return [] if names.owner_of(path.name) else list(map(path.with_name, siblings))


def _may_be_a_checkpoints(name: str) -> bool:
    is_known = names.owner_of(name) or registry.by_suffix(name)
    return bool(is_known) or name == state_file.NAME or "ckpt" in name


def _can_list(folder: str) -> bool:
    try:
        os.listdir(folder)
    except PermissionError:
        return False
    return True


def _obstacle_at(path: str) -> CheckpointNotFoundError | None:
    try:
        os.stat(path)
    except PermissionError:
        if not os.path.islink(path):
            return _unreadable(os.path.dirname(path) or os.curdir)
        return _unreadable(os.path.dirname(os.path.realpath(path)))
    except OSError as error:
        if not os.path.islink(path):
            return None
        cause = "leads in a circle" if error.errno == errno.ELOOP else "is not there"
        return CheckpointNotFoundError(
            f"this is a dangling link: it points to {os.readlink(path)}, which {cause}",
            file=path,
            kind="missing",
            advice="put that back, or copy the checkpoint with the files behind its links (cp -L)",
        )
    return None


def _unreadable(folder: str) -> UnreadableFolderError:
    return UnreadableFolderError(
        "this folder is unreadable: you have no permission to look in it", file=folder
    )
