"""TFRecord framing: records one after another, with no index.

size (u64) | masked CRC of the size | payload | masked CRC of the payload
"""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Iterator
from functools import lru_cache

from ckptcodec.containers.record import Record, Value
from ckptcodec.core import limits
from ckptcodec.errors import CorruptCheckpointError, ErrorHandler, LimitExceededError, raise_error
from ckptcodec.storage.cursor import Checksum
from ckptcodec.storage.pipe import Pipe, inflate_head
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import MemorySource, Source
from ckptcodec.wire import crc

HEADER_SIZE = 12
_TRAILER_SIZE = 4
_COMPRESSED_HEAD = 4096  # enough for gzip's header and the first Huffman tables
# The upper half of a size, and a CRC that is not zero. Searching from the zeros is the faster.
_LIKE_A_HEADER = re.compile(rb"\x00\x00\x00\x00(?!\x00{4})....", re.DOTALL)


def write(sink: Sink, data: Value | bytes) -> None:
    value = Value.of(data)
    sink.write(_header(value.size))
    sink.write(crc.packed(sink.write_summed(value.chunks(), value.size)))


def write_many(sink: Sink, values: list[bytes]) -> None:
    """Small records, in one write."""
    framed = ((_header(len(value)), value, crc.packed(crc.extend(value, 0))) for value in values)
    sink.write(b"".join(itertools.chain.from_iterable(framed)))


@lru_cache(maxsize=256)
def _header(size: int) -> bytes:
    encoded = struct.pack("<Q", size)
    return encoded + crc.packed(crc.extend(encoded, 0))


def unwrap(pipe: Pipe) -> Pipe | None:
    """The stream in ``pipe``, which may be compressed. If there is none, nothing is consumed."""
    if _is_header(pipe.peek(HEADER_SIZE)):
        return pipe
    if _is_header(inflate_head(pipe.peek(_COMPRESSED_HEAD), HEADER_SIZE)):
        return pipe.inflated()
    return None


def walk(
    source: Source,
    *,
    after: Record | None = None,
    verify: bool = True,
    on_error: ErrorHandler = raise_error,
) -> Iterator[Record]:
    """Find the records, stepping over their payloads.

    After a damaged header, the record is taken to run up to the next valid one. Its own checksum
    will tell whether that is so.
    """
    at = after.offset + after.size + _TRAILER_SIZE if after else 0
    while at < source.size:
        start = at + HEADER_SIZE
        if start > source.size:
            raise _cut_short(source, at, start)
        if _is_header(header := source.read(at, HEADER_SIZE)):
            end = start + int.from_bytes(header[:8], "little") + _TRAILER_SIZE
        else:
            on_error(bad_header(source.name, at))
            end = max(_next_header(source, start), start + _TRAILER_SIZE)
        if end > source.size:
            raise _cut_short(source, at, end)
        stop = end - _TRAILER_SIZE
        expected = int.from_bytes(source.read(stop, _TRAILER_SIZE), "little")
        checksum = Checksum(start, stop, expected) if verify else None
        yield Record(source, start, stop - start, checksum)
        at = end


def receive(pipe: Pipe, *, verify: bool = True) -> Iterator[Record]:
    """Read the records in order, each as soon as it has arrived."""
    while pipe.peek(1):
        size = _next_size(pipe)
        start = pipe.position + len(pipe.read(HEADER_SIZE))
        payload = MemorySource(pipe.name, pipe.read(size), start)
        expected = int.from_bytes(pipe.read(_TRAILER_SIZE), "little")
        checksum = Checksum(start, start + size, expected) if verify else None
        yield Record(payload, start, size, checksum)


def relay(pipe: Pipe, limit: int) -> Iterator[crc.Bytes]:
    """The bytes of up to ``limit`` records, for as long as their headers make sense."""
    for _ in range(limit + 1):
        if not pipe.peek(1):
            return
        yield from pipe.chunks(HEADER_SIZE + _next_size(pipe) + _TRAILER_SIZE)
    raise too_many_records(pipe.name)


def too_many_records(file: str) -> LimitExceededError:
    return LimitExceededError("the stream has far more records than it lists", file=file)


def _next_size(pipe: Pipe) -> int:
    """A pipe has no size to check a claim against, so this is where its limits are kept."""
    header, at = pipe.peek(HEADER_SIZE), pipe.position
    if len(header) < HEADER_SIZE:
        pipe.read(HEADER_SIZE)  # raises
    if not _is_header(header):
        raise bad_header(pipe.name, at)
    size = int.from_bytes(header[:8], "little")
    if size > limits.MAX_RECORD_BYTES:
        raise CorruptCheckpointError(
            f"{size} bytes should be here, which is more than a protobuf message can have",
            file=pipe.name,
            offset=at,
        )
    if pipe.limit is not None and at + size > pipe.limit:
        raise LimitExceededError(
            f"the stream unpacks to {at + size} bytes or more, far beyond what its table of "
            "contents accounts for; if that is as it should be, unpack it first",
            file=pipe.name,
            offset=at,
        )
    return size


def _is_header(data: crc.Bytes) -> bool:
    return data[8:HEADER_SIZE] == crc.packed(crc.extend(data[:8], 0))


def _next_header(source: Source, start: int) -> int:
    places = (zeros - 4 for zeros in source.search(_LIKE_A_HEADER, start + 4))
    return next((at for at in places if _is_header(source.read(at, HEADER_SIZE))), source.size)


def bad_header(file: str, offset: int) -> CorruptCheckpointError:
    return CorruptCheckpointError(
        "a record's size does not match its checksum", file=file, offset=offset, kind="checksum"
    )


def _cut_short(source: Source, offset: int, end: int) -> CorruptCheckpointError:
    return CorruptCheckpointError(
        f"the file is truncated: {end - offset} bytes should be here, up to {end}, but it is cut "
        f"short at {source.size}",
        file=source.name,
        offset=offset,
        kind="truncated",
    )
