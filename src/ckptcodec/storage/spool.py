"""Scratch space on disk, for data that arrives in one order and is needed in another."""

from __future__ import annotations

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

    def close(self) -> None:
        with suppress(OSError):  # flushing may fail on a full disk, but the bytes are unwanted
            self._file.close()
