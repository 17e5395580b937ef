"""Bytes that can be read at any offset, from any thread."""

from __future__ import annotations

import io
import mmap
import os
import re
import stat
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Self

from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    CorruptCheckpointError,
    FileChangedError,
)
from ckptcodec.metrics import hooks
from ckptcodec.storage import files
from ckptcodec.storage.paths import absolute
from ckptcodec.storage.spool import SharedSpool
from ckptcodec.wire.crc import Bytes

#: How much is handled at a time: little enough to stay in the cache from the copy to the CRC,
#: and enough that threads seldom meet at the GIL.
CHUNK = 2 << 20
#: Up to this size, an extra copy of a tensor costs less than the Python that would avoid it.
SMALL = 64 << 10

_SEARCH_STEP = 64 << 10
_LONGEST_MATCH = 32
_DEFAULT_DESCRIPTORS = 8192  # Windows's limit, which cannot be asked for


class Source(ABC):
    """Every read is checked against ``size`` before memory is set aside for it."""

    name: str
    size: int
    read_size = CHUNK  # the most that a cursor asks for at a time
    #: Whether reads fail once the file has been written to. A reader that holds the checksums of
    #: all that it will read turns this off, as those tell more exactly what has changed.
    is_watched = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def require(self, offset: int, size: int) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise CorruptCheckpointError(
                f"{size} bytes should be here, but the file ends at {self.size}",
                file=self.name,
                offset=offset,
            )

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset, size)
        buffer = bytearray(size)
        self.read_into(offset, memoryview(buffer))
        return bytes(buffer)

    def search(self, pattern: re.Pattern[bytes], start: int) -> Iterator[int]:
        """Each offset from ``start`` at which a short pattern matches, overlaps included."""
        for base in range(start, self.size, _SEARCH_STEP):
            window, at = self.read(base, min(_SEARCH_STEP + _LONGEST_MATCH, self.size - base)), 0
            while (match := pattern.search(window, at)) and match.start() < _SEARCH_STEP:
                yield base + match.start()
                at = match.start() + 1

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill ``buffer``."""

    @abstractmethod
    def view(self, offset: int, size: int) -> memoryview | None:
        """The bytes as mapped from the file, valid even after ``close``; None if they can't be."""

    @abstractmethod
    def close(self) -> None: ...


class MemorySource(Source):
    """Bytes already read or unpacked. They begin at offset ``base``.

    ``origin`` is a source that has the same bytes at the same offsets, for views.
    """

    def __init__(self, name: str, data: Bytes, base: int = 0, origin: Source | None = None) -> None:
        self.name = name
        self.size = base + len(data)
        self._data = memoryview(data)
        self._base = base
        self._origin = origin

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self.part(offset, size))

    def read_into(self, offset: int, buffer: memoryview) -> None:
        buffer[:] = self.part(offset, len(buffer))

    def view(self, offset: int, size: int) -> memoryview | None:
        return self._origin.view(offset, size) if self._origin else None

    def close(self) -> None:
        """There is nothing to release."""

    def part(self, offset: int, size: int) -> memoryview:
        self.require(offset, size)
        return self._data[offset - self._base : offset - self._base + size]


class FileSource(Source):
    """A file held open, which therefore stays readable when another is renamed over it.

    If it is overwritten in place, reads fail: new bytes would not go with those read before.
    """

    def __init__(self, name: str, file: io.FileIO) -> None:
        status = os.fstat(file.fileno())
        self.name = name
        self.size = status.st_size
        self.is_watched = True
        self._modified = status.st_mtime_ns
        self._file = file
        self._lock = threading.Lock()
        self._mapping: mmap.mmap | None = None
        self._release = weakref.finalize(self, file.close)
        _open_sources.add(self)

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset, size)
        if not hasattr(os, "pread"):
            return super().read(offset, size)
        with hooks.transfer(size):
            data = os.pread(self._file.fileno(), size, offset)
        if len(data) < size:
            return super().read(offset, size)
        if self.is_watched:
            self._require_unchanged()
        return data

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.require(offset, len(buffer))
        with hooks.transfer(len(buffer)):
            while buffer:
                count = self._read_some(offset, buffer)
                if not count:
                    raise self._shrunk()
                offset += count
                buffer = buffer[count:]
        if self.is_watched:
            self._require_unchanged()

    def view(self, offset: int, size: int) -> memoryview | None:
        self.require(offset, size)
        self._require_unchanged()  # touching a mapping beyond its file's end kills the process
        with self._lock:
            try:
                self._mapping = self._mapping or mmap.mmap(
                    self._file.fileno(), self.size, access=mmap.ACCESS_READ
                )
            except OSError:  # not every file system can
                return None
            return memoryview(self._mapping)[offset : offset + size]

    def close(self) -> None:
        self._release()
        _open_sources.discard(self)
        self._mapping = None  # unmapped when the last view of it goes

    def _read_some(self, offset: int, buffer: memoryview) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffer) or 0

    def _require_unchanged(self) -> None:
        """Asked after a read: the system changes a file's time before it changes the bytes."""
        status = os.fstat(self._file.fileno())
        if status.st_size < self.size:
            raise self._shrunk()
        if self.is_watched and (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
            raise written_to(self.name)

    def _shrunk(self) -> CorruptCheckpointError:
        return CorruptCheckpointError(
            "the file has shrunk since it was opened", file=self.name, kind="truncated"
        )


_open_sources: weakref.WeakSet[FileSource] = weakref.WeakSet()


def _spare_descriptors() -> int:
    """How many more files may be held open. All our checkpoints share half of the limit."""
    limit = _DEFAULT_DESCRIPTORS
    if sys.platform != "win32":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) == resource.RLIM_INFINITY:
            return sys.maxsize
    return limit // 2 - len(_open_sources)


class ReopeningSource(Source):
    """A file opened anew for each read, for checkpoints with more files than we may hold."""

    def __init__(self, name: str) -> None:
        status = os.stat(name)
        self.name = name
        self.size = status.st_size
        self._path = absolute(name)
        self._identity = identity(status)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.require(offset, len(buffer))
        file = _open(self._path)
        with FileSource(self.name, file) as source:
            status = os.fstat(file.fileno())
            if identity(status) != self._identity:
                raise FileChangedError(
                    "the file was replaced after the checkpoint was opened; open it again",
                    file=self.name,
                )
            source.read_into(offset, buffer)

    def view(self, offset: int, size: int) -> memoryview | None:
        return None  # a mapping holds a descriptor

    def close(self) -> None:
        """There is nothing to release."""


class JoinedSource(Source):
    """Several sources end to end, under another name."""

    def __init__(self, name: str, parts: Sequence[Source]) -> None:
        self.name = name
        self.size = sum(part.size for part in parts)
        self._parts = parts

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.require(offset, len(buffer))
        for part in self._parts:
            if buffer and offset < part.size:
                count = min(len(buffer), part.size - offset)
                part.read_into(offset, buffer[:count])
                buffer = buffer[count:]
            offset = max(0, offset - part.size)

    def view(self, offset: int, size: int) -> memoryview | None:
        return None

    def close(self) -> None:
        """The parts are their owner's to close."""


class OpenFiles(ExitStack):
    """The files of one checkpoint, which close together. ``stand_ins`` take some files' places."""

    def __init__(
        self,
        max_held: int,
        read_size: int | None = None,
        stand_ins: Mapping[str, Source] | None = None,
    ) -> None:
        super().__init__()
        self._stand_ins = stand_ins or {}
        self._read_size = read_size
        self._room = min(max_held, _spare_descriptors())
        self._opened: dict[str, tuple[int, ...]] = {}

    def has(self, path: str) -> bool:
        return path in self._stand_ins or files.is_file(path)

    def open(self, path: str) -> Source:
        source = self._stand_ins.get(path) or self._open(path)
        source.read_size = self._read_size or source.read_size
        return source

    def _open(self, path: str) -> Source:
        if files.visited():  # where each read checks that the file is still the same
            return open_source(path)
        self._room -= 1
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                self._opened[path] = identity(status)
                if self._room < 0:
                    return ReopeningSource(path)
        except FileNotFoundError:
            raise missing(path) from None
        return self.enter_context(open_source(path))

    def are_of_one_save(self) -> bool:
        """A save never has old and new files in place at once, so see that all these still are."""
        try:
            return all(identity(os.stat(path)) == was for path, was in self._opened.items())
        except FileNotFoundError:
            return False


def open_source(path: str) -> Source:
    """Open a file. A pipe is read to its end, into a temporary file."""
    if store := files.visited():
        if not files.is_file(path):
            raise missing(path)
        return store.source(store.key(path) or "")
    file = _open(path)
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return FileSource(path, file)
    with file:
        return spooled(path, iter(lambda: file.read(CHUNK), b""))


def spooled(name: str, chunks: Iterable[Bytes]) -> Source:
    """Make bytes that can be had only in order readable anywhere, through a temporary file."""
    with closing(SharedSpool()) as spool:
        for chunk in chunks:
            spool.append(chunk)
        return FileSource(name, io.FileIO(os.dup(spool.fileno())))


def identity(status: os.stat_result) -> tuple[int, ...]:
    """Changes when a file is replaced or written to."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _open(path: str) -> io.FileIO:
    try:
        return io.FileIO(path)
    except FileNotFoundError:
        raise missing(path) from None


def written_to(path: str) -> FileChangedError:
    message = "the file was written to after the checkpoint was opened; open it again"
    return FileChangedError(message, file=path)


def missing(path: str) -> CheckpointError:
    return files.refusal(path) or CheckpointNotFoundError(
        f"{os.path.basename(path)} is missing",
        file=path,
        kind="missing",
        advice="put it beside the checkpoint's other files",
    )
