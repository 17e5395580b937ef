"""Raw Snappy, as in a table's blocks: the plain size as a varint, then literals and copies."""

from __future__ import annotations

from collections.abc import Iterator

from ckptcodec.containers.record import Value
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.wire import varint
from ckptcodec.wire.crc import Bytes

_BEST_RATIO = 22  # three bytes can stand for 64, and no fewer for more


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
    if size > _BEST_RATIO * len(data):
        raise CorruptCheckpointError(f"a Snappy block of {len(data)} bytes claims to hold {size}")
    plain = bytearray(size)
    try:
        cramjam.snappy.decompress_raw_into(data, plain)
    except cramjam.DecompressionError as error:
        raise CorruptCheckpointError(f"a Snappy block does not unpack ({error})") from None
    return plain
