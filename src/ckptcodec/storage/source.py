"""Bytes that can be read at any offset, from any thread."""

from __future__ import annotations

import io
import mmap
import os
import re
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property
from typing import ClassVar, Self

from ckptcodec.core import parallel
from ckptcodec.errors import (
    CorruptCheckpointError,
    FileChangedError,
)
from ckptcodec.metrics import hooks
from ckptcodec.storage.spool import SharedSpool
from ckptcodec.wire.crc import Bytes

#: How much is handled at a time: little enough to stay in the cache from the copy to the CRC,
#: and enough that threads seldom meet at the GIL.
CHUNK = 2 << 20
#: Up to this size, an extra copy of a tensor costs less than the Python that would avoid it.
SMALL = 64 << 10

#: How much a server is asked for at a time.
REMOTE_READ = 8 << 20

_SEARCH_STEP = 64 << 10
_MAX_MATCH = 32


class Source(ABC):
    """Every read is checked against ``size`` before memory is set aside for it."""

    name: str
    size: int
    read_size = CHUNK  # the most that a cursor asks for at a time
    threads = 1  # how many requests ``prefetched`` makes at once
    #: Whether reads fail once the file has been written to. A reader that holds the checksums of
    #: all that it will read turns this off, as those tell more exactly what has changed.
    is_watched = False

    is_remote = False
    #: Whether one checksum covers all of it, as for a member of a zip archive.
    has_checksum = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def check_later_reads(self) -> None:
        """With ``has_checksum``: have every later read fail unless the checksum passes."""
        return

    @cached_property
    def passed(self) -> dict[Hashable, Hashable]:
        """The checksums that have passed, each with the stamp that the source then had."""
        return {}

    def stamp(self) -> Hashable:
        """It changes when the bytes do. By default they never do: reads would fail instead."""
        return 0

    def prefetched(self, spans: Iterable[range]) -> AbstractContextManager[None]:
        """Goes around reads within these spans. A remote source fetches them all first."""
        return nullcontext()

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
            window, at = self.read(base, min(_SEARCH_STEP + _MAX_MATCH, self.size - base)), 0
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

    #: All that are open in this process.
    held: ClassVar[weakref.WeakSet[FileSource]] = weakref.WeakSet()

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
        self.held.add(self)

    def read(self, offset: int, size: int) -> bytes:
        if not (hasattr(os, "pread") and 0 <= offset <= offset + size <= self.size):
            return super().read(offset, size)
        if hooks.is_on():  # else the hook would take a third as long as a small read
            with hooks.transfer(size):
                data = os.pread(self._file.fileno(), size, offset)
        else:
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

    @contextmanager
    def descriptor(self, size: int) -> Iterator[int]:
        """Goes around reads of ``size`` bytes in all that native code makes for itself."""
        with hooks.transfer(size):
            yield self._file.fileno()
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

    def stamp(self) -> Hashable:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns  # not ctime, which a rename over it changes

    def close(self) -> None:
        self._release()
        self.held.discard(self)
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

    def stamp(self) -> Hashable:
        return tuple(part.stamp() for part in self._parts)

    def close(self) -> None:
        """The parts are their owner's to close."""


def spooled(name: str, chunks: Iterable[Bytes]) -> Source:
    """Make bytes that can be had only in order readable anywhere, through a temporary file."""
    with closing(SharedSpool()) as spool:
        for chunk in chunks:
            spool.append(chunk)
        return source_of(name, spool)


def source_of(name: str, spool: SharedSpool) -> Source:
    """Of a finished spool, which may then be closed."""
    return FileSource(name, io.FileIO(os.dup(spool.fileno())))


def written_to(path: str) -> FileChangedError:
    message = "the file was written to after the checkpoint was opened; open it again"
    return FileChangedError(message, file=path)


def local_copy(source: Source) -> Source:
    """A remote source, downloaded to a temporary file; any other as it is."""
    if not source.is_remote:
        return source
    starts = range(0, source.size, source.read_size)
    sizes = [min(source.read_size, source.size - start) for start in starts]
    parts, held = list(zip(starts, sizes, strict=True)), source.threads * source.read_size
    with parallel.map_ahead(
        lambda p: source.read(*p), parts, sizes, source.threads, held
    ) as chunks:
        return spooled(source.name, chunks)
