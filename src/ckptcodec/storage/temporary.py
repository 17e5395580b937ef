"""The names of what a save keeps beside its target, and leaves there if it is killed.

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
from typing import NamedTuple

from ckptcodec.core import patterns

MARK = ".tempstate"
LOCK = f"{MARK}-lock"
NEW, OLD = ".new", ".old"

_LEFTOVER = patterns.lazy(rf"(.*{re.escape(MARK)}[0-9]+)(\.new|\.old)?[^/]*", re.DOTALL)
_ANY_MARK = patterns.lazy(re.escape(MARK) + r"[^/\\]*$")
_MAX_NAME = 190  # bytes; the longest that a file system allows must have room for a suffix


class Leftover(NamedTuple):
    #: NAME.tempstate<digits>, which all the files of one save start with.
    save: str
    #: Whether the save had got as far as the renames.
    is_of_a_commit: bool


def new_name(target: str) -> str:
    return f"{stem(target)}{MARK}{int.from_bytes(os.urandom(8))}"


def lock_of(target: str) -> str:
    return stem(target) + LOCK


def parse(name: str) -> Leftover | None:
    match = _LEFTOVER.fullmatch(name) if MARK in name else None
    return Leftover(match[1], bool(match[2])) if match else None


def belongs_to(save: str, target: str) -> bool:
    return save.rpartition(MARK)[0] == stem(target)


def finished_name(name: str) -> str:
    """The file that an unfinished ``*.tempstate*`` file was to become; else ``name`` itself."""
    return _ANY_MARK.sub("", name)


def stem(target: str) -> str:
    """What stands before the mark: the target's name, shortened if it is very long."""
    name = os.path.basename(target)
    encoded = os.fsencode(name)
    if len(encoded) <= _MAX_NAME:
        return target
    return f"{target.removesuffix(name)}{name[:40]}-{zlib.crc32(encoded):08x}"
