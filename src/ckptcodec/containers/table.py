"""Reading a sorted table. The layout is drawn in ``table_writer``."""

from __future__ import annotations

import struct
import threading
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from ckptcodec.containers import block, snappy
from ckptcodec.containers.record import Record
from ckptcodec.containers.table_writer import FOOTER_SIZE, MAGIC, PLAIN, SNAPPY, TRAILER_SIZE
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, located
from ckptcodec.storage.cursor import Checksum, Cursor, checksum_mismatch
from ckptcodec.storage.source import MemorySource, Source
from ckptcodec.wire import crc, varint
from ckptcodec.wire.crc import Bytes

_SMALL_BLOCK = 1 << 20  # up to here a block is read whole; a larger one stays in the file
_CACHED_BLOCKS = 8


class _Handle(NamedTuple):
    offset: int
    size: int


class _Block(NamedTuple):
    entries: dict[bytes, tuple[int, int]]
    source: Source
    checksum: Checksum | None
    compressed_at: int | None

    def record(self, key: bytes) -> Record:
        return Record(self.source, *self.entries[key], self.checksum, self.compressed_at)


def has_footer(source: Source) -> bool:
    return source.size >= FOOTER_SIZE and source.read(source.size - len(MAGIC), len(MAGIC)) == MAGIC


class Table:
    """Reads the footer and the index now, and other blocks as they are needed."""

    def __init__(self, source: Source, *, verify: bool = True) -> None:
        self.source = source
        self._verify = verify
        self._cache: dict[int, _Block] = {}
        self._lock = threading.Lock()
        self._index_keys: list[bytes] = []
        self._handles: list[_Handle] = []
        try:
            self._read_index()
        except CheckpointError as error:
            located(error, file=source.name, offset=max(0, source.size - FOOTER_SIZE))
            raise

    def __iter__(self) -> Iterator[tuple[bytes, Record]]:
        for number in range(len(self._handles)):
            found = self._block(number)
            for key in found.entries:
                yield key, found.record(key)

    def find(self, key: bytes) -> Record | None:
        number = bisect_left(self._index_keys, key)
        if number == len(self._handles):
            return None
        found = self._block(number)
        if key in found.entries:
            return found.record(key)
        self._check(found.checksum)  # it may be the key that is damaged
        return None

    def _read_index(self) -> None:
        if not has_footer(self.source):
            raise CorruptCheckpointError(
                "the table has no footer, so the file was probably cut short",
                offset=self.source.size,
            )
        footer = self.source.read(self.source.size - FOOTER_SIZE, FOOTER_SIZE - len(MAGIC))
        _, at = _decode_handle(footer, 0)
        index = self._read_block(_decode_handle(footer, at)[0], whole=True)
        end = 0
        for key in index.entries:
            handle, _ = _decode_handle(index.record(key).read(), 0)
            if handle.offset < end:
                raise CorruptCheckpointError("the index lists blocks that overlap")
            end = handle.offset + handle.size + TRAILER_SIZE
            self._index_keys.append(key)
            self._handles.append(handle)

    def _block(self, number: int) -> _Block:
        if found := self._cache.get(number):
            return found
        handle = self._handles[number]
        found = self._read_block(handle, whole=handle.size <= _SMALL_BLOCK)
        if len(found.entries) > 1:
            with self._lock:
                self._cache[number] = found
                if len(self._cache) > _CACHED_BLOCKS:
                    del self._cache[next(iter(self._cache))]
        return found

    def _read_block(self, handle: _Handle, *, whole: bool) -> _Block:
        """A block is verified now if it is read whole, and else as its records are read."""
        start, size = handle
        try:
            self.source.require(start, size + TRAILER_SIZE)
            if not whole:
                kind, expected = struct.unpack("<BI", self.source.read(start + size, TRAILER_SIZE))
                if kind == PLAIN:
                    return self._block_in_file(start, size, expected)
            return self._block_in_memory(start, size)
        except CheckpointError as error:
            located(error, file=self.source.name, offset=start)
            raise

    def _block_in_file(self, start: int, size: int, expected: int) -> _Block:
        checksum = (
            Checksum(start, start + size + 1, expected, shared=True) if self._verify else None
        )
        try:
            return _Block(block.parse(self.source, start, size), self.source, checksum, None)
        except CheckpointError:
            self._check(checksum)  # a bad checksum explains it better
            raise

    def _block_in_memory(self, start: int, size: int) -> _Block:
        stored = memoryview(self.source.read(start, size + TRAILER_SIZE))
        if self._verify and stored[-4:] != crc.packed(crc.extend(stored[:-4], 0)):
            raise checksum_mismatch(self.source, start, start + size + 1)
        if stored[size] == PLAIN:
            source = MemorySource(self.source.name, stored[:size], start, origin=self.source)
            return _Block(block.parse(source, start, size), source, None, None)
        if stored[size] == SNAPPY:
            data = snappy.decompress(stored[:size])
            source = MemorySource(self.source.name, data, start)
            return _Block(block.parse(source, start, len(data)), source, None, start)
        raise CorruptCheckpointError(f"a block has the unknown compression type {stored[size]}")

    def _check(self, checksum: Checksum | None) -> None:
        if checksum:
            Cursor(self.source, checksum.start, 0, checksum).finish()


def _decode_handle(data: Bytes, at: int) -> tuple[_Handle, int]:
    offset, at = varint.decode(data, at)
    size, at = varint.decode(data, at)
    return _Handle(offset, size), at
