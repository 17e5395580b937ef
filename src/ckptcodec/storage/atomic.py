"""Replacing a set of files, all of them or none."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from ckptcodec.errors import CheckpointNotFoundError, InvalidArgumentError
from ckptcodec.storage.paths import folder_of
from ckptcodec.storage.sink import FileSink, Sink

#: Marks unfinished files. TensorFlow uses the same word, so tools ignore ours with theirs.
TEMPORARY = ".tempstate"

_BUFFER = 256 << 10


class Transaction:
    """Files are written under temporary names, and on a clean exit renamed in the order made."""

    def __init__(self, *, durable: bool) -> None:
        self._durable = durable
        self._temporary: dict[str, str] = {}  # by final path
        self._backups: dict[str, str] = {}  # likewise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            if failure is None:
                self._commit()
        finally:
            for leftover in (*self._temporary.values(), *self._backups.values()):
                with suppress(OSError):
                    os.unlink(leftover)

    @contextmanager
    def create(self, path: str) -> Iterator[Sink]:
        require_replaceable(path)
        temporary = self._temporary[path] = _temporary_name(path)
        try:
            with open(temporary, "xb", buffering=_BUFFER) as file:
                with suppress(OSError):  # a private file stays private, and writable by its owner
                    os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode) | stat.S_IWUSR)
                yield FileSink(file)
                file.flush()
                if self._durable:
                    os.fsync(file.fileno())
        except OSError as error:
            if error.errno and error.filename in (None, temporary):
                error.filename = path
            raise

    def _commit(self) -> None:
        new = {path for path in self._temporary if not os.path.lexists(path)}
        for path in self._temporary.keys() - new:
            backup = _temporary_name(path)
            with suppress(OSError):  # without hard links there is no way back, but we can go on
                os.link(path, backup)
                self._backups[path] = backup
        try:
            for path, temporary in self._temporary.items():
                os.replace(temporary, path)
            if self._durable:
                for folder in {folder_of(path) for path in self._temporary}:
                    _sync_folder(folder)
        except BaseException:
            self._roll_back(new)
            raise

    def _roll_back(self, new: set[str]) -> None:
        for path, temporary in self._temporary.items():
            if os.path.lexists(temporary):
                continue  # never renamed
            with suppress(OSError):
                if path in new:
                    os.unlink(path)
                elif path in self._backups:
                    # Off the list first: a backup that can't be put back is the only copy.
                    os.rename(self._backups.pop(path), path)


def require_replaceable(path: str) -> None:
    """Refuse a path in no folder, and one where a rename would destroy a device or a pipe."""
    if not os.path.isdir(folder_of(path)):
        raise CheckpointNotFoundError(
            f"the folder {folder_of(path)} does not exist; create it first", file=path
        )
    if os.path.exists(path) and not os.path.isfile(path):
        what = "a folder" if os.path.isdir(path) else "not a regular file"
        raise InvalidArgumentError(f"this is {what}; give the name of a file to write", file=path)


def _temporary_name(path: str) -> str:
    folder, name = os.path.split(path)
    # The name is cut so that the longest one allowed still has room for the suffix.
    return os.path.join(folder, f"{name[:50]}{TEMPORARY}{int.from_bytes(os.urandom(8))}")


def _sync_folder(folder: str) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # Windows, or a folder that we may write to but not read
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # the file system has no such thing
            raise
    finally:
        os.close(descriptor)
