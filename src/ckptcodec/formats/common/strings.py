"""Tensors of strings and of variants, laid out as one run of bytes.

    strings in tensor_content:  length ... | bytes ...
    strings in a bundle:        length ... | checksum of the lengths | bytes ...
    variants in a bundle:       length | bytes | checksum so far | length | bytes | ...

Lengths are varints, but checksums take them in at a fixed width: a string's as u32 (u64 if it
does not fit) and a variant's as u64, in the byte order of the machine that wrote them. The
checksum in a bundle's entry is the same running one, carried on to the end.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Literal

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.storage.sink import Sink, coalesce
from ckptcodec.storage.source import CHUNK
from ckptcodec.wire import crc, packed, varint
from ckptcodec.wire.crc import Bytes

ByteOrder = Literal["little", "big"]

CHECKSUM_SIZE = 4


def from_tensor_content(data: bytes, count: int) -> list[bytes]:
    lengths, at = _read_lengths(data, count)
    return _cut(data, at, lengths)


def write_strings(sink: Sink, lists: Callable[[], Iterable[list[bytes]]]) -> int:
    """Write a bundle's strings, going over them twice, and return the entry's CRC."""
    running = 0
    for values in lists():
        lengths = np.fromiter(map(len, values), np.uint64)
        sink.write(packed.encode(lengths).data)
        running = crc.extend(as_summed(lengths, "little"), running)
    joined = (chunk for values in lists() for chunk in _joined(values))
    for chunk in itertools.chain([crc.packed(running)], joined):
        sink.write(chunk)
        running = crc.extend(chunk, running)
    return running


def as_summed(lengths: Array, order: ByteOrder) -> bytes:
    """Strings' lengths as the checksum takes them in."""
    if lengths.max() < 1 << 32:
        return lengths.astype("<u4" if order == "little" else ">u4").tobytes()
    return b"".join([_fixed_width(length, order) for length in lengths.tolist()])


def read_strings(data: bytes, count: int, order: ByteOrder) -> tuple[list[bytes], int]:
    """A bundle's strings, and the CRC that their entry should have."""
    lengths, at = _read_lengths(data, count)
    running = crc.extend(b"".join([_fixed_width(length, order) for length in lengths]), 0)
    return _cut(data, at + CHECKSUM_SIZE, lengths), crc.extend(memoryview(data)[at:], running)


def write_variants(sink: Sink, values: Iterable[bytes]) -> int:
    """Write a bundle's variants and return the entry's CRC."""
    running = 0
    for value in values:
        running = crc.extend(value, crc.extend(len(value).to_bytes(8, "little"), running))
        checksum = crc.packed(running)
        running = crc.extend(checksum, running)
        for piece in (varint.encode(len(value)), value, checksum):
            sink.write(piece)
    return running


def read_variants(data: bytes, count: int, order: ByteOrder) -> tuple[list[bytes], int]:
    """A bundle's variants, and the CRC that their entry should have."""
    values = []
    running = at = 0
    for _ in range(count):
        length, start = varint.decode(data, at)
        at = start + length + CHECKSUM_SIZE
        if at > len(data):
            raise do_not_add_up()
        values.append(data[start : start + length])
        running = crc.extend(length.to_bytes(8, order), running)
        running = crc.extend(memoryview(data)[start:at], running)
    if at != len(data):
        raise do_not_add_up()
    return values, running


def _joined(values: list[bytes]) -> Iterable[Bytes]:
    """Long ones are not copied."""
    return coalesce(values) if sum(map(len, values)) > CHUNK else [b"".join(values)]


def _read_lengths(data: Bytes, count: int) -> tuple[list[int], int]:
    lengths = []
    at = 0
    for _ in range(count):  # however large a count is claimed, the data runs out
        length, at = varint.decode(data, at)
        if length > len(data):
            raise do_not_add_up()
        lengths.append(length)
    return lengths, at


def _cut(data: bytes, start: int, lengths: list[int]) -> list[bytes]:
    if start + sum(lengths) != len(data):
        raise do_not_add_up()
    return [data[a:b] for a, b in itertools.pairwise(itertools.accumulate(lengths, initial=start))]


def _fixed_width(length: int, order: ByteOrder) -> bytes:
    return length.to_bytes(4 if length < 1 << 32 else 8, order)


def do_not_add_up() -> CorruptCheckpointError:
    return CorruptCheckpointError("the lengths of the elements don't add up to the bytes stored")
