"""Writing a sorted table, with its blocks cut where TensorFlow cuts them.

data block ... | meta-index block (empty) | index block | footer

after each block: type (0 plain, 1 Snappy) | masked CRC of the block and its type
index entry:      a key from the block's last up to the next block's first -> handle
handle:           offset | size, less the 5 bytes after the block (two varints)
footer:           meta-index handle | index handle | zeros up to 40 bytes | magic number
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ckptcodec.containers import snappy
from ckptcodec.containers.block import BlockBuilder, block_of_one, shared_prefix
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
        self._block = BlockBuilder(_RESTART_INTERVAL)
        self._index = BlockBuilder(1)
        self._last_key: bytes | None = None
        self._unindexed: Handle | None = None  # waiting for the next block's first key

    def extend(self, entries: Iterable[tuple[bytes, Value | bytes]]) -> None:
        for key, value in entries:
            if self._last_key is not None and key <= self._last_key:
                raise ValueError(f"table keys must ascend, but {key!r} follows {self._last_key!r}")
            size = len(value) if isinstance(value, bytes) else value.size
            if is_large := len(key) + size >= _OWN_BLOCK:
                self._flush()
            if self._unindexed:
                self._index_last_block(next_key=key)
            self._last_key = key
            if is_large:
                self._unindexed = self._write_block(block_of_one(key, Value.of(value)))
                continue
            data = value if isinstance(value, bytes) else b"".join(value.chunks())
            if self._block.add(key, data) >= _BLOCK_SIZE:
                self._flush()

    def add(self, key: bytes, value: Value | bytes) -> None:
        self.extend([(key, value)])

    def finish(self) -> None:
        self._flush()
        self._index_last_block(next_key=None)
        meta_index = self._write_block(BlockBuilder(1).finish())
        self._sink.write(footer(meta_index, self._write_block(self._index.finish())))

    def _flush(self) -> None:
        if self._block.count:
            self._unindexed = self._write_block(self._block.finish())
            self._block = BlockBuilder(_RESTART_INTERVAL)

    def _index_last_block(self, next_key: bytes | None) -> None:
        if self._unindexed is not None and self._last_key is not None:
            self._index.add(_short_key(self._last_key, next_key), self._unindexed.encode())
            self._unindexed = None

    def _write_block(self, block: Value) -> Handle:
        kind = PLAIN
        if self._compress:
            packed = snappy.compress(block)
            if packed.size < block.size - block.size // 8:
                block, kind = packed, SNAPPY
        handle = Handle(self._sink.position, block.size)
        running = self._sink.write_summed(block.chunks(), block.size)
        self._sink.write(bytes([kind]) + crc.packed(crc.extend(bytes([kind]), running)))
        return handle


def footer(meta_index: Handle, index: Handle) -> bytes:
    return (meta_index.encode() + index.encode()).ljust(FOOTER_SIZE - len(MAGIC), b"\x00") + MAGIC


def _short_key(key: bytes, limit: bytes | None) -> bytes:
    """A short key that is at least ``key`` and below ``limit``."""
    if limit is None:
        at = len(key) - len(key.lstrip(b"\xff"))
        can_cut = at < len(key)
    else:
        at = shared_prefix(key, limit)
        can_cut = at < len(key) and key[at] + 1 < limit[at]
    return key[:at] + bytes([key[at] + 1]) if can_cut else key
