"""The members of an archive as sources.

One that is stored as it is can be read by ranges. A compressed one can only be unpacked from its
start, so that is done into a temporary file, as far as it is read.
"""

from __future__ import annotations

import copy
import lzma
import struct
import tarfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, TypeAlias

from ckptcodec.core import parallel
from ckptcodec.errors import CheckpointError, CorruptCheckpointError
from ckptcodec.storage.source import CHUNK, Source, local_copy
from ckptcodec.storage.spool import SharedSpool

#: All the ways in which the archive modules say that they can't make sense of a file.
FAULTS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OSError, RuntimeError, ValueError),
)

#: Goes around each use of the archive, to keep threads apart and to explain its faults.
Unpacking: TypeAlias = Callable[[], AbstractContextManager[None]]


@contextmanager
def zip_faults() -> Iterator[None]:
    """Makes our errors of whatever zipfile, or a parser of a member, raises about the content."""
    try:
        yield
    except (*FAULTS, TypeError, OverflowError) as error:
        if isinstance(error, CheckpointError) or getattr(error, "errno", None):
            raise
        if "not a zip file" in str(error):  # zipfile has one class for all of its faults
            message = "the archive is truncated, and has lost its list of members"
            raise CorruptCheckpointError(message, kind="truncated") from None
        message = f"the archive is damaged ({str(error) or 'it ends too soon'})"
        raise CorruptCheckpointError(
            message, kind="checksum" if "CRC" in message else None
        ) from None


def open_zip_member(
    whole: Source, archive: zipfile.ZipFile, unpacking: Unpacking, info: zipfile.ZipInfo, name: str
) -> Source:
    """Reads of it are not checked until ``check_later_reads`` is called."""
    content: Source
    if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:  # or encrypted
        unchecked = copy.copy(info)
        del unchecked.CRC  # zipfile checks it only if the member is read to its end
        content = Unpacked(name, info.file_size, archive.open(unchecked), unpacking)
    else:  # A member's own header is 30 bytes, and ends with the sizes of two more fields.
        more = sum(struct.unpack("<HH", whole.read(info.header_offset + 26, 4)))
        content = Window(name, whole, info.header_offset + 30 + more, info.file_size)
    return _ZipMember(_Checksummed(content, info.CRC, info.filename))


class _Checksummed:
    """A member's content with its CRC-32, which is checked once however many read it."""

    def __init__(self, content: Source, expected: int, member: str) -> None:
        self.content, self._expected, self._member = content, expected, member
        self._lock = threading.Lock()
        self._found: int | None = None

    def checked(self) -> Source:
        with self._lock:
            if self._found is None:
                self.content = content = local_copy(self.content)  # so that it is fetched once
                found = 0
                for at in range(0, content.size, CHUNK):
                    parallel.stop_if_interrupted()
                    found = zlib.crc32(content.read(at, min(CHUNK, content.size - at)), found)
                self._found = found
        if self._found != self._expected:
            raise CorruptCheckpointError(
                f"the archive's checksum of {self._member} does not match, so some bytes have "
                "changed, and it does not tell which",
                file=self.content.name,
                kind="checksum",
                advice="copy or download it again",
            )
        return self.content


class _ZipMember(Source):
    has_checksum = True

    def __init__(self, member: _Checksummed) -> None:
        content = member.content
        self.name, self.size, self.read_size = content.name, content.size, content.read_size
        self.is_remote, self.threads = content.is_remote, content.threads
        self._member, self._is_checked = member, False

    def check_later_reads(self) -> None:
        self._is_checked = True

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._content().read_into(offset, buffer)

    def view(self, offset: int, size: int) -> memoryview | None:
        return self._content().view(offset, size)

    def prefetched(self, spans: Iterable[range]) -> AbstractContextManager[None]:
        return nullcontext() if self._is_checked else self._content().prefetched(spans)

    def stamp(self) -> Hashable:
        return self._member.content.stamp()

    def close(self) -> None:
        """The archive closes when nothing refers to it."""

    def _content(self) -> Source:
        return self._member.checked() if self._is_checked else self._member.content


class Window(Source):
    def __init__(self, name: str, whole: Source, start: int, size: int) -> None:
        self.name, self.size, self.read_size = name, size, whole.read_size
        self.is_remote, self.threads = whole.is_remote, whole.threads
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
