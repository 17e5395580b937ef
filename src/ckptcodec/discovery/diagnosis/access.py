"""Files that only seem to be missing: behind a dangling link, or in a folder closed to us."""

from __future__ import annotations

import errno
import os

from ckptcodec.discovery import names, state_file
from ckptcodec.errors import CheckpointNotFoundError, UnreadableFolderError
from ckptcodec.formats import registry
from ckptcodec.storage.store import StorePath


def obstacle(path: StorePath) -> CheckpointNotFoundError | None:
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
