"""Walking an HDF5 file through h5py, without ever leaving it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py

from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    UnsupportedError,
    add_location,
)
from ckptcodec.storage import members
from ckptcodec.storage.as_file import SourceFile
from ckptcodec.storage.source import Source

_FAULTS = (*members.FAULTS, KeyError, TypeError, OverflowError)


def open_file(source: Source) -> Any:
    with faults():
        return h5py.File(SourceFile(source), "r")


def walk(file: Any, on_error: ErrorHandler) -> Iterator[tuple[str, Any]]:
    """Each data set and group with its path. A group's ends in a slash, but the root's is empty."""
    with faults():
        groups, seen = [("", file)], {file["/"].id}
    for scope, group in groups:
        yield scope, group
        for link in _links(scope, group, on_error):
            name = scope + link.decode(errors="surrogateescape")
            try:
                with faults():
                    found = _follow(group, link)
                    if isinstance(found, h5py.Group) and found.id not in seen:
                        seen.add(found.id)
                        groups.append((f"{name}/", found))
            except CheckpointError as error:
                on_error(add_location(error, tensor=name))
                continue
            if isinstance(found, h5py.Dataset):
                yield name, found


@contextmanager
def faults() -> Iterator[None]:
    """Makes ours of whatever h5py and zipfile raise about a file's content."""
    try:
        yield
    except _FAULTS as error:
        if isinstance(error, CheckpointError) or getattr(error, "errno", None):
            raise
        if "truncated file" in str(error) or "not a zip file" in str(error):
            advice = "copy or download it again"  # HDF5 opens no part of such a file
            raise CorruptCheckpointError(
                "the file is truncated", kind="truncated", advice=advice
            ) from None
        raise CorruptCheckpointError(f"the file is damaged ({error!s:.200})") from None


def _links(scope: str, group: Any, on_error: ErrorHandler) -> list[bytes]:
    try:
        with faults():
            return list(group.id)
    except CheckpointError as error:
        on_error(add_location(error, tensor=scope or None))
        return []


def _follow(group: Any, link: bytes) -> Any:
    """None for a soft link: what that leads to has a name of its own, or is in another file."""
    kind = group.id.links.get_info(link).type
    if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
        raise UnsupportedError("it is an external link, to another file, and is never followed")
    return group[link] if kind == h5py.h5l.TYPE_HARD else None
