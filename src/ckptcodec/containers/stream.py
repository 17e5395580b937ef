"""TFRecord framing: records one after another, with no index.

size (u64) | masked CRC of the size | payload | masked CRC of the payload
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

from ckptcodec.containers.record import Record, Value
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.storage.cursor import Checksum
from ckptcodec.storage.pipe import Pipe, inflate_head
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import MemorySource, Source
from ckptcodec.wire import crc

_HEADER_SIZE = 12
_TRAILER_SIZE = 4
_TOO_LARGE = 2 << 30  # a pipe has no size to check a claim against
_COMPRESSED_HEAD = 4096  # enough for gzip's header and the first Huffman tables


def write(sink: Sink, value: Value) -> None:
    size = struct.pack("<Q", value.size)
    sink.write(size + crc.packed(crc.extend(size, 0)))
    sink.write(crc.packed(sink.write_summed(value.chunks(), value.size)))


def unwrap(pipe: Pipe) -> Pipe | None:
    """The stream in ``pipe``, which may be compressed. If there is none, nothing is consumed."""
    if _is_header(pipe.peek(_HEADER_SIZE)):
        return pipe
    if _is_header(inflate_head(pipe.peek(_COMPRESSED_HEAD), _HEADER_SIZE)):
        return pipe.inflated()
    return None


def walk(source: Source, *, verify: bool = True) -> Iterator[Record]:
    """Find the records, stepping over their payloads."""
    at = 0
    while at < source.size:
        size = _payload_size(source.read(at, _HEADER_SIZE), source.name, at)
        start, stop = at + _HEADER_SIZE, at + _HEADER_SIZE + size
        source.require(start, size + _TRAILER_SIZE)
        expected = int.from_bytes(source.read(stop, _TRAILER_SIZE), "little")
        yield Record(source, start, size, Checksum(start, stop, expected) if verify else None)
        at = stop + _TRAILER_SIZE


def receive(pipe: Pipe, *, verify: bool = True) -> Iterator[Record]:
    """Read the records in order, each as soon as it has arrived."""
    while pipe.peek(1):
        at = pipe.position
        size = _payload_size(pipe.read(_HEADER_SIZE), pipe.name, at)
        if size >= _TOO_LARGE:
            raise CorruptCheckpointError(
                f"{size} bytes should be here, which is more than a protobuf message can have",
                file=pipe.name,
                offset=at,
            )
        start = pipe.position
        payload = MemorySource(pipe.name, pipe.read(size), start)
        expected = int.from_bytes(pipe.read(_TRAILER_SIZE), "little")
        checksum = Checksum(start, start + size, expected) if verify else None
        yield Record(payload, start, size, checksum)


def _is_header(data: crc.Bytes) -> bool:
    return data[8:_HEADER_SIZE] == crc.packed(crc.extend(data[:8], 0))


def _payload_size(header: crc.Bytes, file: str, offset: int) -> int:
    if not _is_header(header):
        raise CorruptCheckpointError(
            "a record's size does not match its checksum", file=file, offset=offset
        )
    return int.from_bytes(header[:8], "little")
