"""What snapshots and their files are called."""

from __future__ import annotations

import os
import re
from collections import defaultdict

from ckptcodec.discovery import state_file
from ckptcodec.discovery.names import prefix_of
from ckptcodec.storage import temporary
from ckptcodec.storage.store import StorePath

#: NAME + this is there while a snapshot is being written or deleted.
CLAIM = f"{temporary.MARK}-claim"

# "model.ckpt-5000", and "cp-0005.ckpt" too.
_NUMBERED = re.compile(r"(.*?[-_])([0-9]{1,18})((?:\.[^.0-9][^.]*)?)", re.DOTALL)


def name_of(path: str) -> str:
    """The checkpoint's name, given any of its files."""
    return prefix_of(os.path.basename(path))


def recorded_name(path: str) -> str:
    """The same for a path in a state file, which may be another system's."""
    return prefix_of(state_file.base_name(path))


def id_of(name: str) -> int | None:
    return int(match[2]) if (match := _NUMBERED.fullmatch(name)) else None


def family_of(name: str) -> tuple[str, str] | None:
    """What stands before and after the number."""
    return (match[1], match[3]) if (match := _NUMBERED.fullmatch(name)) else None


def files_by_name(folder: StorePath) -> dict[str, list[str]]:
    """The files of each checkpoint, whole or not, with a Saver's graph."""
    found = defaultdict(list)
    for file in folder.names():
        found[prefix_of(file)].append((folder / file).key)
    return dict(found)
