"""Paths as callers give them."""

from __future__ import annotations

import os
from typing import TypeAlias

from ckptcodec.storage.address import parse

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def display_name(given: AnyPath) -> str:
    """Shells leave the tilde in ``--flag=~/x``. Whatever is really called ``~`` comes first.

    Of a URL, this is the public name.
    """
    if address := parse(given):
        return os.fspath(address)
    path = os.fsdecode(given).removeprefix("file://")
    return path if os.path.lexists(path.split(os.sep)[0]) else os.path.expanduser(path)


def absolute(given: AnyPath) -> str:
    """A path that survives a change of folder. os.path.abspath would misread "link/../x"."""
    path = display_name(given)
    return path if os.path.isabs(path) or parse(given) else os.path.join(os.getcwd(), path)


def portable(given: AnyPath, name: str | None = None) -> AnyPath:
    """What finds ``given``, or the file ``name`` beside it, from another folder or process."""
    address = parse(given)
    if address and name:
        return address.beside(name)
    return address or absolute(name or given)


def folder_of(path: str) -> str:
    return os.path.dirname(path) or os.curdir


def shell_word(path: str) -> str:
    """The path as a command's argument, which no shell expands and no program takes for a flag."""
    import shlex  # only a fault pays for the import

    return shlex.quote(f"./{path}" if path.startswith("-") else path)
