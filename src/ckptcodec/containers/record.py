"""A value in a container, as a reader finds it and as a writer takes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ckptcodec.storage.cursor import Checksum, Cursor
from ckptcodec.storage.source import Source
from ckptcodec.wire.crc import Bytes


class Record(NamedTuple):
    """Where a value is. Its bytes have not been read yet, unless its block was small."""

    source: Source
    offset: int
    size: int
    checksum: Checksum | None  # None once checked, or if the caller wants no checks
    compressed_at: int | None = None  # the offset of its block, if that is compressed

    @property
    def file_offset(self) -> int:
        return self.offset if self.compressed_at is None else self.compressed_at

    def cursor(self) -> Cursor:
        return Cursor(self.source, self.offset, self.size, self.checksum)

    def check(self) -> None:
        self.cursor().finish()

    def read(self) -> Bytes:
        if self.checksum is None:
            return self.source.read(self.offset, self.size)
        cursor = self.cursor()
        data = cursor.read(self.size)
        cursor.finish()
        return memoryview(data)


class Value(NamedTuple):
    """Bytes of a known size, produced a chunk at a time and as often as asked."""

    size: int
    chunks: Callable[[], Iterable[Bytes]]

    @classmethod
    def of(cls, data: Bytes | Value) -> Value:
        return data if isinstance(data, Value) else cls(len(data), lambda: (data,))

    def framed(self, before: bytes, after: bytes = b"") -> Value:
        def chunks() -> Iterable[Bytes]:
            yield before
            yield from self.chunks()
            yield after

        return Value(len(before) + self.size + len(after), chunks)
