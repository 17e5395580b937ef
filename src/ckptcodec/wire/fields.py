"""The fields of many protobuf messages at once, as columns.

Only the usual encoding is understood, and any other is left to the bindings.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ckptcodec.core.columns import Column, column
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.wire import native, pieces, varint
from ckptcodec.wire.crc import Bytes

NUMBER, SIZED, FIXED32 = 0, 2, 5  # wire types


def tag(field: int, wire_type: int) -> int:
    return field << 3 | wire_type


class Field(NamedTuple):
    """One field of each message. Where it is absent, both columns have 0."""

    values: Column  # the number, or the offset of the bytes
    sizes: Column  # of the bytes


def split(
    data: Bytes, offsets: Column, sizes: Column, tags: Sequence[int]
) -> tuple[list[Field], list[int]]:
    """The fields of the messages that lie in ``data``, and the positions of the irregular ones.

    A regular message has only these tags, in order, at most once each, and no negative number.
    """
    split_fields = native.core.split_fields if native.is_in_use else _split_fields
    table, irregular = split_fields(data, offsets, sizes, column(tags))
    size = 8 * len(offsets)
    columns = [column(table[i * size : (i + 1) * size]) for i in range(2 * len(tags))]
    return list(map(Field, columns[::2], columns[1::2])), irregular


def split_repeated(data: Bytes, tag: int) -> tuple[Field, int]:
    """The whole fields of one tag with which ``data`` starts, and where they end."""
    if native.is_in_use:
        values, sizes, end = native.core.split_repeated(data, tag)
        return Field(column(values), column(sizes)), end
    field, end, encoded = Field(column(), column()), 0, varint.encode(tag)
    while found := _read_field(data, end, len(data), encoded):
        value, size, end = found
        field.values.append(value)
        field.sizes.append(size)
    return field, end


def split_names(data: Bytes, messages: Field, tag: int) -> tuple[list[str | None], list[bytes]]:
    """Each message's first field as text, and the bytes after that.

    Unless that field has this tag and is ASCII, the text is None, and the bytes are all of them.
    """
    if native.is_in_use:
        return native.core.split_names(data, *messages, tag)
    names, rests = list[str | None](), []
    for message in pieces.cut(data, *messages):
        start, _, end = _read_field(message, 0, len(message), varint.encode(tag)) or (0, 0, 0)
        is_plain = end and message[start:end].isascii()
        names.append(message[start:end].decode() if is_plain else None)
        rests.append(message[end:] if is_plain else message)
    return names, rests


def join(heads: list[bytes], tags: Sequence[int], columns: Sequence[Array]) -> list[bytes]:
    """Each head, followed by its number from each column. A 0 is left out, as protobuf does."""
    table = np.array(columns, np.int64)
    if native.is_in_use:
        return native.core.join_fields(heads, column(tags), table)
    return [
        head + b"".join([_encode_field(*field) for field in zip(tags, row, strict=True)])
        for head, row in zip(heads, table.T.tolist(), strict=True)
    ]


def _encode_field(tag: int, value: int) -> bytes:
    if not value:
        return b""
    is_fixed = tag & 7 == FIXED32
    return varint.encode(tag) + (value.to_bytes(4, "little") if is_fixed else varint.encode(value))


def _split_fields(
    data: Bytes, offsets: Column, sizes: Column, tags: Column
) -> tuple[bytes, list[int]]:
    encoded, width = list(map(varint.encode, tags)), 2 * len(tags)
    by_row, irregular = column(), []
    for position, (at, size) in enumerate(zip(offsets, sizes, strict=True)):
        row: list[int] = []
        end = at + size
        for each in encoded if 0 <= at <= end <= len(data) else ():
            value, size, at = _read_field(data, at, end, each) or (0, 0, at)
            row += value, size
        if at != end or len(row) < width:
            row = [0] * width
            irregular.append(position)
        by_row.extend(row)
    return b"".join(by_row[i::width].tobytes() for i in range(width)), irregular


def _read_field(data: Bytes, at: int, end: int, tag: bytes) -> tuple[int, int, int] | None:
    """The value, the size and the next position, if the field has this tag and is whole."""
    start, wire_type = at + len(tag), tag[0] & 7
    if data[at:start] != tag:
        return None
    if wire_type == FIXED32:
        value, at = int.from_bytes(data[start : start + 4], "little"), start + 4
    else:
        try:
            value, at = varint.decode(data, start)
        except CorruptCheckpointError:
            return None
        if at - start == varint.MAX_SIZE:  # it is negative
            return None
    found = (at, value, at + value) if wire_type == SIZED else (value, 0, at)
    return found if found[2] <= end else None
