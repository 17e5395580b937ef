"""Decoding a record's strings without holding them: each is a field, of a tag, a size and bytes."""

from __future__ import annotations

from collections.abc import Iterator

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.storage.cursor import Cursor
from ckptcodec.storage.source import written_to
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.wire import fields, pieces, varint
from ckptcodec.wire.fields import Field

_BYTES_AT_A_TIME = 256 << 10


def count_fields(cursor: Cursor, tag: int) -> int | None:
    """How many fields of one tag the bytes are; None if they are anything else."""
    count, left = 0, cursor.remaining
    for _, found, size in _windows(cursor, tag):
        count, left = count + len(found.sizes), left - size
    return None if left else count


class StringDecoder(Decoder):
    """For bytes in which ``count_fields`` has found as many as are wanted."""

    def __init__(self, cursor: Cursor, tag: int) -> None:
        self._cursor, self._windows = cursor, _windows(cursor, tag)
        self._values: list[bytes] = []
        self._at = 0

    def read_into(self, out: Array, threads: int = 1) -> None:
        done = 0
        for values in self._take(out.size):
            out[done : done + len(values)] = values
            done += len(values)

    def skip(self, count: int) -> None:
        for _ in self._take(count):
            pass

    def finish(self) -> None:
        self._cursor.finish()

    def _take(self, count: int) -> Iterator[list[bytes]]:
        while count:
            if self._at == len(self._values):
                if (window := next(self._windows, None)) is None:
                    raise written_to(self._cursor.source.name)
                self._values, self._at = pieces.cut(window[0], *window[1]), 0
            values = self._values[self._at : self._at + count]
            self._at, count = self._at + len(values), count - len(values)
            yield values


def _windows(cursor: Cursor, tag: int) -> Iterator[tuple[bytearray, Field, int]]:
    """Bytes, the whole fields with which they start, and the size of those."""
    data, encoded = bytearray(), varint.encode(tag)
    while cursor.remaining and data[: len(encoded)] == encoded[: len(data)]:
        data += cursor.read(min(cursor.remaining, max(_BYTES_AT_A_TIME, len(data))))
        found, end = fields.split_repeated(data, tag)
        yield data, found, end
        data = data[end:]
