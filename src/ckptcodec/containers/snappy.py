"""Raw Snappy, as in a table's blocks: the plain size as a varint, then literals and copies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from ckptcodec.containers.record import Value
from ckptcodec.core import limits
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.storage.source import Source
from ckptcodec.wire import varint
from ckptcodec.wire.crc import Bytes

_BEST_RATIO = 22  # three bytes can stand for 64, and no fewer for more
_WINDOW = 4096
_MAX_TAG = 5
_HEAD = 16


def compress(plain: Value) -> Value:
    """Compress in constant memory: once here to learn the size, and again when read out.

    Copies refer only backwards, so chunks compressed apart can follow one header.
    """
    import cramjam

    def chunks() -> Iterator[Bytes]:
        yield varint.encode(plain.size)
        for chunk in plain.chunks():
            packed = memoryview(cramjam.snappy.compress_raw(chunk))
            yield packed[varint.decode(packed, 0)[1] :]

    return Value(sum(map(len, chunks())), chunks)


def decompress(data: Bytes) -> Bytes:
    import cramjam

    size, _ = varint.decode(data, 0)
    if size > min(_BEST_RATIO * len(data), limits.MAX_RECORD_BYTES + limits.SPARE_BYTES):
        raise CorruptCheckpointError(f"a Snappy block of {len(data)} bytes claims to hold {size}")
    plain = bytearray(size)
    try:
        cramjam.snappy.decompress_raw_into(data, plain)
    except cramjam.DecompressionError as error:
        raise CorruptCheckpointError(f"a Snappy block does not unpack ({error})") from None
    return plain


def head(data: bytes) -> bytes:
    """The first few plain bytes, from the start of compressed data; whatever, if it is not that."""
    plain = bytearray()
    with suppress(CorruptCheckpointError, IndexError):
        at = varint.decode(data, 0)[1]
        while len(plain) < _HEAD:
            length, distance, after = _element(data, at)
            if distance is None:
                plain += data[after - length : after]
            else:
                for _ in range(length):
                    plain.append(plain[-distance])
            at = after
    return bytes(plain)


def measure(source: Source, start: int) -> int:
    """How many bytes the compressed data at ``start`` takes, from the tags of its elements."""
    window, base = source.read(start, min(_WINDOW, source.size - start)), start
    size, at = varint.decode(window, 0)
    made = 0
    while made < size:
        if at + _MAX_TAG > len(window):  # a block's trailer is as long, so there is room
            base, at = base + at, 0
            window = source.read(base, min(_WINDOW, max(_MAX_TAG, source.size - base)))
        length, distance, at = _element(window, at)
        if distance is not None and not 0 < distance <= made:
            break
        made += length
    if made != size:
        raise CorruptCheckpointError("a Snappy block does not add up to its size")
    return base + at - start


def _element(data: bytes, at: int) -> tuple[int, int | None, int]:
    """The bytes that it makes, from how far back if it is a copy, and where the next one starts."""
    kind, number = data[at] & 3, data[at] >> 2
    more = (max(0, number - 59), 1, 2, 4)[kind]
    argument, after = int.from_bytes(data[at + 1 : at + 1 + more], "little"), at + 1 + more
    if kind == 0:
        length = (argument if more else number) + 1
        return length, None, after + length
    if kind == 1:
        return (number & 7) + 4, number >> 3 << 8 | argument, after
    return number + 1, argument, after
