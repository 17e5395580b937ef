"""Scratch space on disk, for data that arrives in one order and is needed in another."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from ckptcodec.wire.crc import Bytes


class Spool:
    """A file with no name, which vanishes even if the process is killed.

    It belongs in the folder being written to: the system's temporary folder may be in memory.
    """

    def __init__(self, folder: str | None) -> None:
        import tempfile  # slow to import, and readers have no use for it

        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._size = 0

    def append(self, chunks: Iterable[Bytes]) -> int:
        """Store ``chunks`` end to end and return their offset."""
        offset = self._file.seek(self._size)
        self._file.writelines(chunks)
        self._size = self._file.tell()
        return offset

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        self._file.seek(offset)
        self._file.readinto(buffer)

    def close(self) -> None:
        with suppress(OSError):  # flushing may fail on a full disk, but the bytes are unwanted
            self._file.close()


class SharedSpool:
    """A nameless file in the system's temporary folder, which forked processes may share.

    It has no buffer and no position. So if each process appends the same bytes, whenever it likes,
    they all write them to the same places.
    """

    def __init__(self) -> None:
        import tempfile

        self._folder = tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.size = 0

    def append(self, data: Bytes) -> None:
        """If this fails, it can be tried again."""
        rest, at = memoryview(data), self.size
        try:
            while rest:
                count = self._write_at(at, rest)
                rest, at = rest[count:], at + count
        except OSError as error:
            reason = f"{error.strerror}, in the temporary folder; TMPDIR chooses another"
            raise OSError(error.errno, reason, self._folder) from None
        self.size = at

    def read(self, offset: int, size: int) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self.fileno(), size, offset)
        self._file.seek(offset)  # Windows, which does not fork
        return self._file.read(size)

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()

    def _write_at(self, offset: int, data: memoryview) -> int:
        if hasattr(os, "pwrite"):
            return os.pwrite(self.fileno(), data, offset)
        self._file.seek(offset)
        return self._file.write(data)
