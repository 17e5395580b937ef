"""Files that only seem to be missing: behind a dangling link, or in a folder closed to us."""

from __future__ import annotations

import errno
import os

from ckptcodec.discovery import state_file
from ckptcodec.errors import CheckpointNotFoundError, UnreadableFolderError
from ckptcodec.formats import naming
from ckptcodec.storage.files import list_folder


def obstacle(path: str) -> CheckpointNotFoundError | None:
    if "\0" in path:
        return None
    for place in _places(path):
        if error := _obstacle_at(place):
            return error
    if os.path.isdir(path) and not _can_list(path):
        return _unreadable(path)
    return None


def _can_list(folder: str) -> bool:
    try:
        os.listdir(folder)
    except PermissionError:
        return False
    return True


def _places(path: str) -> list[str]:
    """The folders above ``path``, the outermost first, and then the files that it may mean."""
    above, folder = [], os.path.dirname(path)
    while folder != os.path.dirname(folder):
        above.append(folder)
        folder = os.path.dirname(folder)
    files = [path, path + naming.INDEX, *naming.existing_shards(naming.prefix_of(path))]
    if os.path.isdir(path):
        variables = os.path.join(path, os.path.dirname(naming.SAVED_MODEL_PREFIX))
        for folder in (path, variables):
            names = filter(_may_be_a_checkpoints, list_folder(folder))
            files += [folder, *(os.path.join(folder, name) for name in names)]
    return [*reversed(above), *files]


def _may_be_a_checkpoints(name: str) -> bool:
    suffixes = (naming.INDEX, ".safetensors", ".npz")
    return name == state_file.NAME or "ckpt" in name or name.endswith(suffixes)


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
        fault = "leads in a circle" if error.errno == errno.ELOOP else "is not there"
        return CheckpointNotFoundError(
            f"this is a dangling link: it points to {os.readlink(path)}, which {fault}",
            file=path,
            kind="missing",
            advice="put that back, or copy the checkpoint with the files behind its links (cp -L)",
        )
    return None


def _unreadable(folder: str) -> UnreadableFolderError:
    return UnreadableFolderError(
        "this folder is unreadable: you have no permission to look in it", file=folder
    )
