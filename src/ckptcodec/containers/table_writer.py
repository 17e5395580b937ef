"""Writing a sorted table, with its blocks cut where TensorFlow cuts them.

data block ... | meta-index block (empty) | index block | footer

after each block: type (0 plain, 1 Snappy) | masked CRC of the block and its type
index entry:      a key from the block's last up to the next block's first -> handle
handle:           offset | size, less the 5 bytes after the block (two varints)
footer:           meta-index handle | index handle | zeros up to 40 bytes | magic number
"""

from __future__ import annotations

import sys
from typing import NamedTuple

from ckptcodec.containers import block, snappy
from ckptcodec.containers.record import Value
from ckptcodec.storage.sink import Sink
from ckptcodec.wire import crc, varint
from ckptcodec.wire.crc import Bytes

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_SIZE = 48
TRAILER_SIZE = 5
PLAIN, SNAPPY = 0, 1

_BLOCK_SIZE = 256 << 10  # a block ends with the entry that brings it to this
_OWN_BLOCK = 2 * _BLOCK_SIZE  # an entry of this size shares a block with no other
_RESTART_INTERVAL = 16


class Handle(NamedTuple):
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size + TRAILER_SIZE

    def encode(self) -> bytes:
        return varint.encode(self.offset) + varint.encode(self.size)

    @classmethod
    def decode(cls, data: Bytes, at: int) -> tuple[Handle, int]:
        offset, at = varint.decode(data, at)
        size, at = varint.decode(data, at)
        return cls(offset, size), at


class TableWriter:
    """Takes entries in ascending order of key."""

    def __init__(self, sink: Sink, *, compress: bool = False) -> None:
        self._sink = sink
        self._compress = compress
        self._previous: bytes | None = None  # the last key
        # The entries that wait for a block, and the bytes added since blocks were last cut.
        self._keys: list[bytes] = []
        self._values: list[bytes] = []
        self._added = 0
        # The first key, the last key and the handle of each block that has been written.
        self._blocks: list[tuple[bytes, bytes, Handle]] = []

    def add(self, key: bytes, value: Value | bytes) -> None:
        value = Value.of(value)
        if len(key) + value.size < _OWN_BLOCK:
            self.extend([key], [b"".join(value.chunks())])
            return
        self._require_next(key)
        self._write_waiting(is_last=True)
        self._blocks.append((key, key, self._write_block(block.block_of_one(key, value))))

    def extend(self, keys: list[bytes], values: list[bytes]) -> None:
        """Add many entries, at much less cost than one by one."""
        size, largest, ascending = block.survey(keys, values)
        if largest >= _OWN_BLOCK:
            for key, value in zip(keys, values, strict=True):
                self.add(key, value)
            return
        if keys:
            self._require_next(keys[0])
            self._previous = keys[ascending - 1]
        if ascending < len(keys):
            self._require_next(keys[ascending])
        self._keys += keys
        self._values += values
        self._added += size + len(keys)
        if self._added >= 2 * _BLOCK_SIZE:
            if not self._compress:
                self._sink.reserve(size)
            self._write_waiting(is_last=False)

    def finish(self) -> None:
        self._write_waiting(is_last=True)
        firsts = [first for first, _, _ in self._blocks[1:]]
        keys = [
            _short_key(last, limit)
            for (_, last, _), limit in zip(self._blocks, [*firsts, None], strict=False)
        ]
        handles = [handle.encode() for _, _, handle in self._blocks]
        meta_index = self._write_block(_whole_block([], []))
        self._sink.write(footer(meta_index, self._write_block(_whole_block(keys, handles))))

    def _require_next(self, key: bytes) -> None:
        if self._previous is not None and key <= self._previous:
            raise ValueError(f"table keys must ascend, but {key!r} follows {self._previous!r}")
        self._previous = key

    def _write_waiting(self, *, is_last: bool) -> None:
        """Entries that do not fill a block go on waiting, unless they are the last."""
        keys, values, first = self._keys, self._values, 0
        while first < len(keys):
            data, stop = block.encode(keys, values, first, _RESTART_INTERVAL, _BLOCK_SIZE)
            if len(data) < _BLOCK_SIZE and not is_last:
                break
            self._blocks.append((keys[first], keys[stop - 1], self._write_block(Value.of(data))))
            first = stop
        self._keys, self._values, self._added = keys[first:], values[first:], 0

    def _write_block(self, data: Value) -> Handle:
        kind = PLAIN
        if self._compress:
            packed = snappy.compress(data)
            if packed.size < data.size - data.size // 8:
                data, kind = packed, SNAPPY
        handle = Handle(self._sink.position, data.size)
        running = self._sink.write_summed(data.chunks(), data.size)
        self._sink.write(bytes([kind]) + crc.packed(crc.extend(bytes([kind]), running)))
        return handle


def _whole_block(keys: list[bytes], values: list[bytes]) -> Value:
    return Value.of(block.encode(keys, values, 0, 1, sys.maxsize)[0])


def footer(meta_index: Handle, index: Handle) -> bytes:
    return (meta_index.encode() + index.encode()).ljust(FOOTER_SIZE - len(MAGIC), b"\x00") + MAGIC


def _short_key(key: bytes, limit: bytes | None) -> bytes:
    """A short key that is at least ``key`` and below ``limit``."""
    if limit is None:
        at = len(key) - len(key.lstrip(b"\xff"))
        can_cut = at < len(key)
    else:
        at = block.shared_prefix(key, limit)
        can_cut = at < len(key) and key[at] + 1 < limit[at]
    return key[:at] + bytes([key[at] + 1]) if can_cut else key
