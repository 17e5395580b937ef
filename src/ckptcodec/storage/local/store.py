"""The local disk as a store. Its keys are paths as the user gave them, relative ones too."""

from __future__ import annotations

import glob
import io
import os
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from ckptcodec.errors import FileChangedError
from ckptcodec.storage import temporary
from ckptcodec.storage.local import atomic, lock
from ckptcodec.storage.local.file_set import FileSetTransaction
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import CHUNK, FileSource, Source, spooled
from ckptcodec.storage.store import Kind, Stat, Store, StorePath, Transaction

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFIFO: "pipe"}


class LocalStore(Store):
    is_local = True
    syntax = os.path

    def __reduce__(self) -> str:
        return "DISK"

    def stat(self, key: str) -> Stat | None:
        try:
            return _described(os.stat(key))
        except (OSError, ValueError):  # the latter for a NUL in the path
            return None

    def names(self, key: str) -> list[str]:
        return sorted(atomic.names_in(key))

    def open(self, key: str, *, hold: bool = True) -> Source:
        """A pipe is read to its end, into a temporary file."""
        if not hold and (found := self.stat(key)) and found.kind == "file":
            return _ReopeningSource(key, found)
        file = _open(key)
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return FileSource(key, file)
        with file:
            return spooled(key, iter(lambda: file.read(CHUNK), b""))

    def display_name(self, key: str) -> str:
        return key

    def address(self, key: str) -> str:
        return self.absolute(key)

    def canonical(self, key: str) -> object:
        return key if "\0" in key else os.path.realpath(key)

    def absolute(self, key: str) -> str:
        """os.path.abspath would misread "link/../x"."""
        return key if os.path.isabs(key) else os.path.join(os.getcwd(), key)

    def join(self, folder: str, name: str) -> str:
        return os.path.join(folder, name)

    def glob(self, pattern: str) -> list[str]:
        """Folders may be wild too."""
        folder, name = os.path.split(pattern)
        folder = glob.escape(folder) if os.path.isdir(folder) else folder.replace("[", "[[]")
        return sorted(glob.glob(os.path.join(folder, name.replace("[", "[[]"))))

    def is_taken(self, key: str) -> bool:
        return os.path.lexists(key)

    def wait_for_commits(self, folder: str) -> bool:
        locks = (name for name in self.names(folder) if name.endswith(temporary.LOCK))
        return any(lock.wait_for(os.path.join(folder, name)) for name in locks)

    def require_writable(self) -> None:
        return

    def require_replaceable(self, key: str) -> None:
        atomic.require_replaceable(key)

    def scratch_folder(self, key: str) -> str:
        """Beside the target, since the system's temporary folder may be in memory."""
        return atomic.folder_of(key)

    def transaction(
        self,
        prefix: str,
        *,
        is_single: bool,
        durable: bool,
        superseded: Callable[[], Sequence[str]],
    ) -> Transaction:
        kind = atomic.FileTransaction if is_single else FileSetTransaction
        return kind(prefix, durable=durable, superseded=superseded)

    def create(self, key: str, *, durable: bool) -> AbstractContextManager[Sink]:
        return atomic.create_file(key, durable=durable)


DISK = LocalStore()


def local_path(path: str) -> StorePath:
    return StorePath(DISK, path)


class _ReopeningSource(Source):
    """A file opened anew for each read, for checkpoints with more files than we may hold."""

    def __init__(self, name: str, found: Stat) -> None:
        self.name = name
        self.size = found.size
        self._path = DISK.absolute(name)
        self._version = found.version

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.require(offset, len(buffer))
        file = _open(self._path)
        with FileSource(self.name, file) as source:
            if _described(os.fstat(file.fileno())).version != self._version:
                raise FileChangedError(
                    "the file was replaced after the checkpoint was opened; open it again",
                    file=self.name,
                )
            source.read_into(offset, buffer)

    def view(self, offset: int, size: int) -> memoryview | None:
        return None  # a mapping holds a descriptor

    def close(self) -> None:
        """There is nothing to release."""


def _described(status: os.stat_result) -> Stat:
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
    version = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return Stat(kind, status.st_size, status.st_mtime_ns, version)


def _open(path: str) -> io.FileIO:
    try:
        if sys.platform == "win32":
            from ckptcodec.storage.local import windows

            return io.FileIO(path, opener=windows.open_to_read)
        return io.FileIO(path)
    except FileNotFoundError:
        raise DISK.missing(path) from None
