"""Finding a table's blocks without its index, by walking them from the start.

The walk goes by structure alone and steps over large values. It vouches for nothing: each block's
checksum is checked as usual, when its records are read.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ckptcodec.containers import block, snappy
from ckptcodec.containers.record import Record
from ckptcodec.containers.table import read_block
from ckptcodec.containers.table_writer import (
    FOOTER_SIZE,
    PLAIN,
    SNAPPY,
    TRAILER_SIZE,
    Handle,
    footer,
)
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler
from ckptcodec.storage.source import Source
from ckptcodec.wire import varint

# The end of a plain block (a small count of restarts, the type, the CRC) and the start of another.
_SEAM = re.compile(rb"[^\x00].\x00\x00\x00....\x00[^\x00]", re.DOTALL)
_SEAM_START = 9
_MAX_FALSE_STARTS = 10_000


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
