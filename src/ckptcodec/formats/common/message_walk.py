"""Walking a protobuf message in a file without reading its large fields.

field = tag (varint: number << 3 | wire type) | value
value = a varint, 8 bytes, a size (varint) and so many bytes, or 4 bytes: wire types 0, 1, 2, 5
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.storage.source import Source
from ckptcodec.wire import varint

HAS_VARINT, HAS_SIZE = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_READ_AHEAD = 256 << 10


class Field(NamedTuple):
    number: int
    wire_type: int
    #: Offsets in the file: of the tag, of the value (after its size), and of the next field.
    start: int
    value_start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.value_start


class MessageFile:
    """Reads through a window, since most fields are tiny."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._base, self._window = 0, b""

    def read(self, start: int, stop: int) -> bytes:
        if not self._base <= start <= stop <= self._base + len(self._window):
            if stop - start > _READ_AHEAD:
                return self.source.read(start, stop - start)
            size = min(_READ_AHEAD, self.source.size - start)
            self._base, self._window = start, self.source.read(start, size)
        return self._window[start - self._base : stop - self._base]

    def fields(self, start: int, stop: int) -> Iterator[Field]:
        """The fields of the message between two offsets. Raises where it stops making sense."""
        at = start
        while at < stop:
            head = self.read(at, min(stop, at + 2 * varint.MAX_SIZE))
            try:
                tag, used = varint.decode(head, 0)
                number, after = varint.decode(head, used) if tag & 7 in (0, 2) else (0, used)
            except CorruptCheckpointError:
                raise self._fault(at, stop, is_cut=len(head) < 2 * varint.MAX_SIZE) from None
            if tag < 8 or tag & 7 not in (HAS_VARINT, HAS_SIZE, *_FIXED_SIZES):
                raise self._fault(at, stop, is_cut=False)
            size = number if tag & 7 == HAS_SIZE else _FIXED_SIZES.get(tag & 7, 0)
            if at + after + size > stop:
                raise self._fault(at, stop, is_cut=True)
            value_start = at + (used if tag & 7 == HAS_VARINT else after)
            yield Field(tag >> 3, tag & 7, at, value_start, at + after + size)
            at += after + size

    def _fault(self, at: int, stop: int, *, is_cut: bool) -> CorruptCheckpointError:
        if is_cut and stop == self.source.size:
            message = "the file is truncated, and ends within the field that starts here"
            return CorruptCheckpointError(
                message, file=self.source.name, offset=at, kind="truncated"
            )
        return CorruptCheckpointError("this is no protobuf field", file=self.source.name, offset=at)


def framed(number: int, value: bytes) -> bytes:
    """``value`` as the field ``number``, with its size."""
    return varint.encode(number << 3 | HAS_SIZE) + varint.encode(len(value)) + value
