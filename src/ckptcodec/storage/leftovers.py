"""What a save keeps beside its target while it runs, and leaves there if it is killed.

    NAME.tempstate<digits>        the new file, or the prefix of the new files
    NAME.tempstate<digits>.new    the prefix of links to those, once the renames are about to begin
    NAME.tempstate<digits>.old    the prefix of the files being replaced
    NAME.tempstate-lock           held during the renames

A folder would be tidier, but removing one can take longer than all the rest of a small save.
TensorFlow marks its unfinished files with the same word, so tools ignore ours with theirs.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress

from ckptcodec.storage.files import list_folder
from ckptcodec.storage.local import lock

MARK = ".tempstate"
LOCK = f"{MARK}-lock"
NEW, OLD = ".new", ".old"

_TEMPORARY = re.compile(rf"(.*{re.escape(MARK)}[0-9]+)(\.new|\.old)?[^/]*", re.DOTALL)

_LONGEST_NAME = 190  # bytes; the longest that a file system allows must have room for a suffix


def new_name(name: str) -> str:
    return f"{_stem(name)}{MARK}{int.from_bytes(os.urandom(8))}"


def lock_of(name: str) -> str:
    return _stem(name) + LOCK


def in_folder(folder: str, *, committing: bool) -> list[str]:
    """The temporary names of the saves in ``folder``, running or not, the latest first.

    With ``committing``, only of those that got as far as the renames.
    """
    ages: dict[str, int] = {}
    for match in _leftovers(folder):
        if match[2] or not committing:
            ages[match[1]] = max(ages.get(match[1], 0), modified(match[0]))
    return sorted(ages, key=ages.__getitem__, reverse=True)


def modified(path: str) -> int:
    """When, in nanoseconds; 0 if that is not known."""
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def is_of_a_commit(path: str) -> bool:
    return bool((match := _TEMPORARY.fullmatch(path)) and match[2])


def belongs_to(temporary: str, name: str) -> bool:
    return temporary.rpartition(MARK)[0] == _stem(name)


def wait_for_saves(folder: str) -> bool:
    """Wait for the renames that are under way in ``folder``, and say if there were any."""
    locks = (os.path.join(folder, name) for name in list_folder(folder) if name.endswith(LOCK))
    return any(map(lock.wait_for, locks))


def remove_interrupted(name: str) -> None:
    """Having saved, and still holding the lock, remove what those who died holding it left."""
    found = [match for match in _leftovers(os.path.dirname(name)) if belongs_to(match[1], name)]
    dead = {match[1] for match in found if match[2]}
    remove(*(match[0] for match in found if match[1] in dead))


def remove_from(temporary: str) -> None:
    """Remove the files of one save."""
    remove(*(match[0] for match in _leftovers(os.path.dirname(temporary)) if match[1] == temporary))


def remove_all(folder: str, names: Iterable[str]) -> None:
    """Remove the leftovers of every save to these names, none of which may still be running."""
    stems = {_stem(os.path.join(folder, name)) for name in names}
    remove(*(stem + LOCK for stem in stems))
    remove(*(match[0] for match in _leftovers(folder) if match[1].rpartition(MARK)[0] in stems))


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


def _leftovers(folder: str) -> list[re.Match[str]]:
    paths = (os.path.join(folder, name) for name in list_folder(folder) if MARK in name)
    return [match for path in paths if (match := _TEMPORARY.fullmatch(path))]


def _stem(name: str) -> str:
    folder, base = os.path.split(name)
    encoded = os.fsencode(base)
    if len(encoded) > _LONGEST_NAME:
        base = f"{base[:40]}-{zlib.crc32(encoded):08x}"
    return os.path.join(folder, base)
