"""A table's block: sorted entries whose keys share their prefixes.

    entry | entry | ... | restart offsets (u32 each) | how many restarts (u32)

    entry = bytes shared with the last key | bytes not shared | value size | key's tail | value
            (three varints)

A restart is an entry that shares nothing. We decode whole blocks, so we write restarts for
TensorFlow's sake and don't read them.
"""

from __future__ import annotations

import itertools
import struct
from typing import NamedTuple

from ckptcodec.containers.record import Value
from ckptcodec.core.columns import Column, column, find_all
from ckptcodec.errors import CorruptCheckpointError, LimitExceededError
from ckptcodec.storage.source import MemorySource, Source
from ckptcodec.wire import native, varint

_WINDOW = 4096  # read at a time when looking for entries, so that large values are stepped over
_MAX_HEADER = 3 * varint.MAX_SIZE
MAX_KEY_GROWTH = 256  # a restart every 16 entries bounds it at 16


class Entries(NamedTuple):
    """A block's keys, which ascend, and where the value of each is."""

    keys: list[bytes]
    offsets: Column
    sizes: Column

    def places_of(self, keys: list[bytes]) -> tuple[Column, Column]:
        """The offsets and sizes of these keys' values. A key that is absent has the size 0."""
        positions = find_all(self.keys, keys)
        if isinstance(positions, range):
            run = slice(positions.start, positions.stop)
            return self.offsets[run], self.sizes[run]
        sizes = [0 if position < 0 else self.sizes[position] for position in positions]
        return column([0 if i < 0 else self.offsets[i] for i in positions]), column(sizes)


def encode(
    keys: list[bytes], values: list[bytes], first: int, restart_interval: int, limit: int
) -> tuple[bytes, int]:
    """The block from entry ``first`` to the one that brings it to ``limit`` bytes, if any does.

    Also returns the entry with which the next block starts.
    """
    if native.is_in_use:
        return native.core.encode_block(keys, values, first, restart_interval, limit)
    data, restarts, stop = bytearray(), [], first
    for i in range(first, len(keys)):
        is_restart = (i - first) % restart_interval == 0
        if is_restart:
            restarts.append(len(data))
        shared = 0 if is_restart else shared_prefix(keys[i - 1], keys[i])
        data += _entry_head(keys[i], shared, len(values[i])) + values[i]
        stop += 1
        if len(data) + 4 * len(restarts) + 4 >= limit:
            break
    return bytes(data) + _restart_array(restarts or [0]), stop


def survey(keys: list[bytes], values: list[bytes]) -> tuple[int, int, int]:
    """The size of all the values, that of the largest entry, and how many keys ascend at first."""
    if native.is_in_use:
        return native.core.survey_entries(keys, values)
    sizes = (len(key) + len(value) for key, value in zip(keys, values, strict=True))
    falls = (row for row in range(1, len(keys)) if keys[row] <= keys[row - 1])
    return sum(map(len, values)), max(sizes, default=0), next(falls, len(keys))


def block_of_one(key: bytes, value: Value) -> Value:
    """A block around a value that is too large to copy."""
    return value.framed(_entry_head(key, 0, value.size), _restart_array([0]))


def shared_prefix(a: bytes, b: bytes) -> int:
    size = min(len(a), len(b))
    difference = int.from_bytes(a[:size]) ^ int.from_bytes(b[:size])
    return size - (difference.bit_length() + 7) // 8


def _entry_head(key: bytes, shared: int, value_size: int) -> bytes:
    encode = varint.encode
    return encode(shared) + encode(len(key) - shared) + encode(value_size) + key[shared:]


def _restart_array(restarts: list[int]) -> bytes:
    return struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))


def parse(source: Source, start: int, size: int) -> Entries:
    if size < 4:
        raise CorruptCheckpointError("a block is too short to be one")
    restarts = int.from_bytes(source.read(start + size - 4, 4), "little")
    stop = start + size - 4 - 4 * restarts
    if stop < start:
        raise CorruptCheckpointError(f"a block of {size} bytes claims {restarts} restart points")

    key_budget = MAX_KEY_GROWTH * size
    if native.is_in_use and isinstance(source, MemorySource):
        found = native.core.parse_entries(source.part(start, stop - start), start, key_budget)
        if found is not None:  # else the loop in Python will say what is wrong
            return Entries(found[0], column(found[1]), column(found[2]))
    return _parse_entries(source, start, stop, key_budget)


def _parse_entries(source: Source, start: int, stop: int, key_budget: int) -> Entries:
    entries = Entries([], column(), column())
    key, window, base, at = b"", b"", start, start
    while at < stop:
        if min(at + _MAX_HEADER, stop) > base + len(window):
            window, base = source.read(at, min(_WINDOW, stop - at)), at
        shared, i = varint.decode(window, at - base)
        unshared, i = varint.decode(window, i)
        value_size, i = varint.decode(window, i)
        value_at = base + i + unshared
        at = value_at + value_size
        if shared > len(key) or at > stop:
            raise CorruptCheckpointError("an entry does not fit in its block")
        tail = window[i : i + unshared]
        if len(tail) < unshared:
            tail = source.read(base + i, unshared)
        previous, key = key, key[:shared] + tail
        if entries.keys and key <= previous:
            raise out_of_order()
        key_budget -= len(key)
        if key_budget < 0:
            raise LimitExceededError("a block's keys expand beyond all proportion to its size")
        entries.keys.append(key)
        entries.offsets.append(value_at)
        entries.sizes.append(value_size)
    return entries


def measure(source: Source, start: int) -> int:
    """The size of the block at ``start``, from its structure.

    The entries end at four zeros: the first restart is 0, and no entry is that empty. Restarts
    grow faster than their number, so the first that equals its own position is the count.
    """
    window, base, at = b"", start, start
    while True:
        if at + _MAX_HEADER > base + len(window):
            window, base = source.read(at, min(_WINDOW, max(4, source.size - at))), at
        if window.startswith(bytes(4), at - base):
            break
        _, i = varint.decode(window, at - base)
        unshared, i = varint.decode(window, i)
        value_size, i = varint.decode(window, i)
        at = base + i + unshared + value_size

    previous = 0
    for position in itertools.count(1):
        restart = int.from_bytes(source.read(at + 4 * position, 4), "little")
        if restart == position:
            break
        if not previous < restart < at - start:
            raise CorruptCheckpointError("a block's restart points are out of order")
        previous = restart
    return at + 4 * position + 4 - start


def out_of_order(file: str | None = None, offset: int | None = None) -> CorruptCheckpointError:
    return CorruptCheckpointError(
        "the keys of a block are out of order", file=file, offset=offset, kind="order"
    )
