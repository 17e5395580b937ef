"""Reading a sorted table. The layout is drawn in ``table_writer``.

If its index is lost, the blocks are found by walking them from the start, by structure alone. The
walk vouches for nothing: each block's checksum is checked as usual, when its records are read.
"""

from __future__ import annotations

import copy
import re
import struct
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from ckptcodec.containers import block, snappy
from ckptcodec.containers.record import Record
from ckptcodec.containers.table_writer import (
    FOOTER_SIZE,
    MAGIC,
    PLAIN,
    SNAPPY,
    TRAILER_SIZE,
    Handle,
    footer,
)
from ckptcodec.core import columns
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    add_location,
    raise_error,
)
from ckptcodec.metrics import hooks
from ckptcodec.storage.cursor import Checksum, Cursor, checksum_mismatch
from ckptcodec.storage.source import MemorySource, Source, written_to
from ckptcodec.wire import crc, varint
from ckptcodec.wire.small_arrays import Place

_SMALL_BLOCK = 1 << 20  # up to here a block is read whole; a larger one stays in the file
_CACHED_BLOCKS = 8
_MAX_HELD_CHECKSUMS = 64
_PREFETCHED_BLOCKS = 32
_EDGE = 16 << 10  # at either end of a large block, which holds its key and its checksum
# The end of a plain block (a small count of restarts, the type, the CRC) and the start of another.
_SEAM = re.compile(rb"[^\x00].\x00\x00\x00....\x00[^\x00]", re.DOTALL)
_SEAM_START = 9
_MAX_FALSE_STARTS = 10_000


class Block(NamedTuple):
    entries: block.Entries
    source: Source
    checksum: Checksum | None
    compressed_at: int | None
    data: memoryview | None = None  # its checked bytes, if it is in memory
    start: int = 0  # where in the source the entries' offsets count from

    def record(self, position: int) -> Record:
        offset, size = self.entries.offsets[position], self.entries.sizes[position]
        return Record(self.source, self.start + offset, size, self.checksum, self.compressed_at)

    def check(self) -> None:
        """Check the checksum now, if it was left for when the records are read."""
        _check(self.source, self.checksum)


class Table:
    """Reads blocks as they are needed. ``index`` has a key for each, from its last key upwards."""

    def __init__(
        self,
        source: Source,
        *,
        verify: bool = True,
        index: Sequence[tuple[bytes, Handle]] | None = None,
    ) -> None:
        self.source = source
        self.verify = verify
        self.is_rebuilt = index is not None
        self._cache: dict[int, Block] = {}
        self._faults: dict[int, CheckpointError] = {}  # so that each key in one need not read it
        self._lock = threading.Lock()
        self._trailers: list[bytes] | None = None
        index = _read_index(source, verify) if index is None else index
        self._index_keys = [key for key, _ in index]
        self.handles = [handle for _, handle in index]

    def hold_checksums(self) -> None:
        """Read the blocks' checksums now, if they are few, so that they vouch for later reads."""
        if self.verify and self.source.is_watched and len(self.handles) <= _MAX_HELD_CHECKSUMS:
            with suppress(CorruptCheckpointError):
                self._trailers = list(map(self._trailer, self.handles))
                self.source.is_watched = False

    def __iter__(self) -> Iterator[tuple[bytes, Record]]:
        return self.records(raise_error)

    def records(self, on_error: ErrorHandler) -> Iterator[tuple[bytes, Record]]:
        for found in self.blocks(on_error):
            for position, key in enumerate(found.entries.keys):
                yield key, found.record(position)

    def blocks(self, on_error: ErrorHandler, *, checked: bool = False) -> Iterator[Block]:
        for number in self._with_prefetching(range(len(self.handles))):
            try:
                found = self._block(number)
                if checked:
                    found.check()
            except CheckpointError as error:
                on_error(error)
            else:
                yield found

    def find(self, key: bytes) -> Record | None:
        number = bisect_left(self._index_keys, key)
        if number == len(self.handles):
            return None
        found = self._block(number)
        if (position := columns.find(found.entries.keys, key)) >= 0:
            return found.record(position)
        self._keep(number, found)
        found.check()  # it may be the key that is damaged
        return None

    def blocks_for(self, keys: list[bytes]) -> Iterator[tuple[slice, Block]]:
        """The intact blocks in which the ascending ``keys`` belong, and which belong in each."""
        runs = self._runs(keys)
        for number in self._with_prefetching(list(runs)):
            with suppress(CheckpointError):
                yield runs[number], self._block(number)
                hooks.looked_up(True, times=runs[number].stop - runs[number].start - 1)

    def places_for(self, keys: Sequence[bytes]) -> list[Place]:
        """The blocks in which the ascending ``keys`` belong, as ``read_records`` takes them."""
        found = []
        for number, run in self._runs(keys).items():
            held = int.from_bytes(self._trailers[number][1:], "little") if self._trailers else -1
            bounds = self._index_keys[number - 1] if number else None, self._index_keys[number]
            found.append(Place(run.stop, *self.handles[number], held, bounds))
        return [each for each in found if each.offset + each.size <= self.source.size]

    def is_plain(self) -> bool:
        """Whether it seems not to be compressed, by the block in its middle."""
        with suppress(CheckpointError, IndexError):
            return self._trailer(self.handles[len(self.handles) // 2])[0] == PLAIN
        return False

    def audit(self, on_error: ErrorHandler) -> None:
        """Check the bytes that no reader looks at: the meta-index, and the footer's padding."""
        if self.is_rebuilt:
            return
        footer_at = self.source.size - FOOTER_SIZE
        try:
            meta_index, index = read_footer(self.source)
            read_block(self.source, meta_index, verify=True).check()
            if self.source.read(footer_at, FOOTER_SIZE) != footer(meta_index, index):
                raise CorruptCheckpointError("the footer's padding is damaged")
        except CheckpointError as error:
            on_error(add_location(error, file=self.source.name, offset=footer_at))

    def _runs(self, keys: Sequence[bytes]) -> dict[int, slice]:
        """By the number of a block, which of the ascending keys belong in it."""
        runs, first = {}, 0
        while first < len(keys):
            number = bisect_left(self._index_keys, keys[first])
            if number == len(self.handles):
                break
            runs[number] = slice(first, bisect_right(keys, self._index_keys[number], first + 1))
            first = runs[number].stop
        return runs

    def _with_prefetching(self, numbers: Sequence[int]) -> Iterator[int]:
        """The same numbers. Meanwhile a remote source has what it takes to open each block."""
        for first in range(0, len(numbers), _PREFETCHED_BLOCKS):
            some = numbers[first : first + _PREFETCHED_BLOCKS]
            handles = (self.handles[number] for number in some if number not in self._cache)
            with self.source.prefetched(chain.from_iterable(map(_needed_to_open, handles))):
                yield from some

    def _block(self, number: int) -> Block:
        found = self._cache.get(number)
        hooks.looked_up(found is not None)
        if found:
            return found
        if number in self._faults:
            raise copy.copy(self._faults[number])
        try:
            found = read_block(self.source, self.handles[number], verify=self.verify)
            if self._trailers and self._trailers[number] != self._trailer(self.handles[number]):
                raise written_to(self.source.name)
            self._require_order(number, found)
        except CorruptCheckpointError as error:
            self._faults[number] = copy.copy(error)
            raise
        if len(found.entries.keys) > 1:
            self._keep(number, found)
        return found

    def _trailer(self, handle: Handle) -> bytes:
        return self.source.read(handle.end - TRAILER_SIZE, TRAILER_SIZE)

    def _require_order(self, number: int, found: Block) -> None:
        keys = found.entries.keys
        if keys and (
            keys[-1] > self._index_keys[number]
            or (number and keys[0] <= self._index_keys[number - 1])
        ):
            found.check()  # a bad checksum explains it better
            raise block.out_of_order(file=self.source.name, offset=self.handles[number].offset)

    def _keep(self, number: int, found: Block) -> None:
        with self._lock:
            self._cache[number] = found
            if len(self._cache) > _CACHED_BLOCKS:
                del self._cache[next(iter(self._cache))]


def _needed_to_open(handle: Handle) -> list[range]:
    if handle.size <= _SMALL_BLOCK:
        return [range(handle.offset, handle.end)]
    return [range(handle.offset, handle.offset + _EDGE), range(handle.end - _EDGE, handle.end)]


def has_footer(source: Source) -> bool:
    return source.size >= FOOTER_SIZE and source.read(source.size - len(MAGIC), len(MAGIC)) == MAGIC


def read_block(source: Source, handle: Handle, *, verify: bool, whole: bool = False) -> Block:
    """A block is verified now if it is read whole, and else as its records are read."""
    start, size = handle
    try:
        source.require(start, size + TRAILER_SIZE)
        if size > _SMALL_BLOCK and not whole:
            kind, expected = struct.unpack("<BI", source.read(start + size, TRAILER_SIZE))
            if kind == PLAIN:
                checksum = Checksum(start, start + size + 1, expected, shared=True)
                return _block_in_file(source, handle, checksum if verify else None)
        return _block_in_memory(source, handle, verify)
    except CheckpointError as error:
        add_location(error, file=source.name, offset=start)
        raise


def _block_in_file(source: Source, handle: Handle, checksum: Checksum | None) -> Block:
    try:
        return Block(block.parse(source, *handle), source, checksum, None)
    except CheckpointError:
        _check(source, checksum)  # a bad checksum explains it better
        raise


def _check(source: Source, checksum: Checksum | None) -> None:
    if checksum:
        Cursor(source, checksum.start, 0, checksum).finish()


def _block_in_memory(file: Source, handle: Handle, verify: bool) -> Block:
    start, size = handle
    stored = memoryview(file.read(start, size + TRAILER_SIZE))
    if verify and stored[-4:] != crc.packed(crc.extend(stored[:-4], 0)):
        raise checksum_mismatch(file, start)
    if stored[size] == PLAIN:
        data, origin, compressed_at = stored[:size], file, None
    elif stored[size] == SNAPPY:
        data, origin, compressed_at = memoryview(snappy.decompress(stored[:size])), None, start
    else:
        raise CorruptCheckpointError(f"a block has the unknown compression type {stored[size]}")
    entries = block.parse(MemorySource(file.name, data), 0, len(data))
    source = MemorySource(file.name, data, start, origin)
    return Block(entries, source, None, compressed_at, data, start)


def _read_index(source: Source, verify: bool) -> list[tuple[bytes, Handle]]:
    index: list[tuple[bytes, Handle]] = []
    try:
        found = read_block(source, read_footer(source)[1], verify=verify, whole=True)
        for position, key in enumerate(found.entries.keys):
            handle, _ = Handle.decode(found.record(position).read(), 0)
            if index and handle.offset < index[-1][1].end:
                raise CorruptCheckpointError("the index lists blocks that overlap")
            index.append((key, handle))
    except CheckpointError as error:
        add_location(error, file=source.name, offset=max(0, source.size - FOOTER_SIZE))
        raise
    return index


def read_footer(source: Source) -> tuple[Handle, Handle]:
    """The places of the meta-index and the index."""
    if not has_footer(source):
        raise CorruptCheckpointError(
            f"the file is truncated: it is cut short after {source.size} bytes, with no footer",
            offset=source.size,
            kind="truncated",
        )
    handles = source.read(source.size - FOOTER_SIZE, FOOTER_SIZE - len(MAGIC))
    meta_index, at = Handle.decode(handles, 0)
    return meta_index, Handle.decode(handles, at)[0]


class _Found(NamedTuple):
    handle: Handle
    first: bytes
    last: bytes
    is_known_valid: bool = False  # known to be


def rebuild_index(source: Source, on_error: ErrorHandler) -> list[tuple[bytes, Handle]]:
    """The last key and the place of each data block that can be found, in order."""
    found: list[_Found] = []
    for handle in _handles(source, on_error):
        try:
            keys = read_block(source, handle, verify=False).entries.keys
            if not keys:
                break  # the meta-index, which follows the data
            # A damaged key must not hide the blocks around it, so checksums settle who is wrong.
            while found and found[-1].last >= keys[0] and not found[-1].is_known_valid:
                before = found.pop()
                if mismatch := _checksum_error(source, before.handle):
                    on_error(mismatch)
                else:
                    found.append(before._replace(is_known_valid=True))
            if found and found[-1].last >= keys[0]:
                raise block.out_of_order(file=source.name, offset=handle.offset)
            found.append(_Found(handle, keys[0], keys[-1]))
        except CheckpointError as error:
            on_error(_checksum_error(source, handle) or error)
    return [(each.last, each.handle) for each in found]


def true_size(source: Source, last_block: Handle) -> int | None:
    """Where the table ends, if its footer is in its place after the last data block."""
    meta_index = block_at(source, last_block.end)
    index = meta_index and block_at(source, meta_index.end)
    if meta_index is None or index is None or index.end + FOOTER_SIZE > source.size:
        return None
    is_there = source.read(index.end, FOOTER_SIZE) == footer(meta_index, index)
    return index.end + FOOTER_SIZE if is_there else None


def unchecked_first(source: Source) -> Record | None:
    """The value of the empty key, as it stands in a plain first block that is damaged or cut."""
    head = source.read(0, min(source.size, 2 + varint.MAX_SIZE))
    try:
        size, start = varint.decode(head, 2)
    except CheckpointError:
        return None
    is_there = head.startswith(b"\x00\x00") and 0 < size <= source.size - start
    return Record(source, start, size, None) if is_there else None


def block_at(source: Source, start: int) -> Handle | None:
    """The block that starts here, if one does and the file has all of it."""
    try:
        # A plain block's first entry shares no key bytes, and a compressed block is never empty.
        kind = PLAIN if source.read(start, 1) == b"\x00" else SNAPPY
        size = (block if kind == PLAIN else snappy).measure(source, start)
        trailer = source.read(start + size, TRAILER_SIZE)
    except CheckpointError:
        return None
    return Handle(start, size) if trailer[0] == kind else None


def _handles(source: Source, on_error: ErrorHandler) -> Iterator[Handle]:
    at, false_starts = 0, iter(range(_MAX_FALSE_STARTS))
    while True:
        handle = block_at(source, at)
        if handle is None:
            seams = zip(source.search(_SEAM, at), false_starts, strict=False)
            handle = next(filter(None, (block_at(source, s + _SEAM_START) for s, _ in seams)), None)
            if handle is None:
                return
            on_error(
                CorruptCheckpointError(
                    f"the {handle.offset - at} bytes here are no block", file=source.name, offset=at
                )
            )
        yield handle
        at = handle.end


def _checksum_error(source: Source, handle: Handle) -> CheckpointError | None:
    try:
        read_block(source, handle, verify=True).check()
    except CheckpointError as error:
        return error
    return None
