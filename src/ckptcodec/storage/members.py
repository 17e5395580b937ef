"""The members of an archive as sources.

One that is stored as it is can be read by ranges. A compressed one can only be unpacked from its
start, so that is done into a temporary file, as far as it is read.
"""

from __future__ import annotations

import lzma
import struct
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import IO, TypeAlias

from ckptcodec.core import parallel
from ckptcodec.storage.source import CHUNK, Source
from ckptcodec.storage.spool import SharedSpool

#: All the ways in which the archive modules say that they can't make sense of a file.
FAULTS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OSError, RuntimeError, ValueError),
)

#: Goes around each use of the archive, to keep threads apart and to explain its faults.
Unpacking: TypeAlias = Callable[[], AbstractContextManager[None]]


def open_zip_member(
    whole: Source, archive: zipfile.ZipFile, unpacking: Unpacking, info: zipfile.ZipInfo, name: str
) -> Source:
    if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:  # or encrypted
        return Unpacked(name, info.file_size, archive.open(info), unpacking)
    # A member's own header is 30 bytes, and ends with the sizes of two more fields.
    more = sum(struct.unpack("<HH", whole.read(info.header_offset + 26, 4)))
    return Window(name, whole, info.header_offset + 30 + more, info.file_size)


class Window(Source):
    def __init__(self, name: str, whole: Source, start: int, size: int) -> None:
        self.name, self.size, self.read_size = name, size, whole.read_size
        self._whole, self._start = whole, start

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.require(offset, len(buffer))
        self._whole.read_into(self._start + offset, buffer)

    def view(self, offset: int, size: int) -> memoryview | None:
        self.require(offset, size)
        return self._whole.view(self._start + offset, size)

    def prefetched(self, spans: Iterable[range]) -> AbstractContextManager[None]:
        moved = (range(self._start + span.start, self._start + span.stop) for span in spans)
        return self._whole.prefetched(moved)

    def stamp(self) -> Hashable:
        return self._whole.stamp()

    def close(self) -> None:
        """The archive closes when nothing refers to it."""


class Unpacked(Source):
    def __init__(
        self,
        name: str,
        size: int,
        member: IO[bytes] | None,
        unpacking: Unpacking,
    ) -> None:
        assert member is not None
        self.name, self.size = name, size
        self._member, self._unpacking = member, unpacking
        self._spool = SharedSpool()
        self._pending = b""  # unpacked, but not yet in the spool
        weakref.finalize(self, self._spool.close)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self.require(offset, len(buffer))
        with self._unpacking():
            while self._spool.size < offset + len(buffer):
                self._unpack_more()
            for at in range(0, len(buffer), CHUNK):
                part = buffer[at : at + CHUNK]
                part[:] = self._spool.read(offset + at, len(part))

    def _unpack_more(self) -> None:
        parallel.stop_if_interrupted()
        if not self._pending:
            self._pending = self._member.read(CHUNK if self._spool.size else 64 << 10)
        if not self._pending:
            raise EOFError("a member is cut short")
        self._spool.append(self._pending)
        self._pending = b""

    def view(self, offset: int, size: int) -> memoryview | None:
        return None

    def close(self) -> None:
        """The temporary file goes when nothing refers to it."""
