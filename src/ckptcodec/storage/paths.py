"""Paths as callers give them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def home_expanded(given: AnyPath) -> str:
    """Shells leave the tilde in ``--flag=~/x``. Whatever is really called ``~`` comes first."""
    path = os.fsdecode(given)
    return path if os.path.lexists(path.split(os.sep)[0]) else os.path.expanduser(path)


def absolute(given: AnyPath) -> str:
    """A path that survives a change of folder. os.path.abspath would misread "link/../x"."""
    path = home_expanded(given)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def is_pipe(path: str) -> bool:
    return os.path.exists(path) and Path(path).is_fifo()


def folder_of(path: str) -> str:
    return os.path.dirname(path) or os.curdir


def list_folder(folder: str) -> list[str]:
    """The names in ``folder``, sorted; none if it can't be listed."""
    try:
        return sorted(os.listdir(folder or os.curdir))
    except (OSError, ValueError):  # the latter for a NUL in the path
        return []
