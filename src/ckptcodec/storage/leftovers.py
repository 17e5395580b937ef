"""What a save keeps beside its target while it runs, and leaves there if it is killed.

    NAME.tempstate<digits>         the new file; or for several, a folder of them, with
    NAME.tempstate<digits>/new/    links to all the new files, once the renames are about to begin
    NAME.tempstate<digits>/old/    the files being replaced
    NAME.tempstate-lock            held during the renames

TensorFlow marks its unfinished files with the same word, so tools ignore ours with theirs.
"""

from __future__ import annotations

import os
import zlib
from contextlib import suppress

from ckptcodec.storage import lock
from ckptcodec.storage.paths import folder_of, list_folder

MARK = ".tempstate"
LOCK = f"{MARK}-lock"
NEW, OLD = "new", "old"

_LONGEST_NAME = 200  # bytes; the longest that a file system allows must have room for a suffix


def new_name(name: str) -> str:
    return f"{_stem(name)}{MARK}{int.from_bytes(os.urandom(8))}"


def lock_of(name: str) -> str:
    return _stem(name) + LOCK


def of(name: str) -> list[str]:
    """The temporary files and folders of saves to ``name``, running or not."""
    folder, start = os.path.split(_stem(name) + MARK)
    return [
        os.path.join(folder, found)
        for found in list_folder(folder_of(name))
        if found.startswith(start) and found[len(start) :].isdigit()
    ]


def is_one(path: str) -> bool:
    return MARK in path and path.rpartition(MARK)[2].isdigit()


def wait_for_saves(folder: str) -> bool:
    """Wait for the renames that are under way in ``folder``, and say if there were any."""
    locks = (os.path.join(folder, name) for name in list_folder(folder) if name.endswith(LOCK))
    return any(map(lock.wait_for, locks))


def remove_interrupted(name: str) -> None:
    """Having saved, and still holding the lock, remove what those who died holding it left."""
    for path in of(name):
        if os.path.isdir(os.path.join(path, OLD)):
            remove(path)


def remove(path: str) -> None:
    """Remove a file or a folder, if it is there and can be."""
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil  # slow to import, and readers have no use for it

        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.unlink(path)


def _stem(name: str) -> str:
    folder, base = os.path.split(name)
    encoded = os.fsencode(base)
    if len(encoded) > _LONGEST_NAME:
        base = f"{base[:40]}-{zlib.crc32(encoded):08x}"
    return os.path.join(folder, base)
