"""Holding every record against the table of contents, which no ordinary read does."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from ckptcodec.containers.record import Record
from ckptcodec.containers.table import Table
from ckptcodec.core.regions import WHOLE, Region, show_extents
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler, add_location
from ckptcodec.formats.v3 import batch, data
from ckptcodec.formats.v3.batch import Records
from ckptcodec.formats.v3.contents import Listing
from ckptcodec.formats.v3.stream_index import StreamIndex
from ckptcodec.wire import slice_keys

_KEYS_AT_A_TIME = 256


def audit(
    container: Table | StreamIndex, listings: Mapping[str, Listing], on_error: ErrorHandler
) -> None:
    """The records that hold values are checked when they are read, and not here."""
    if isinstance(container, Table):
        container.audit(on_error)
        doubtful = _doubtful_in_table(container, listings, on_error)
    else:
        doubtful = _doubtful_in_stream(container, listings)
    for key, record in doubtful:
        try:
            _require_listed(key, record, listings)
        except CheckpointError as error:
            on_error(add_location(error, file=record.source.name, offset=record.file_offset))


def _doubtful_in_table(
    table: Table, listings: Mapping[str, Listing], on_error: ErrorHandler
) -> Iterator[tuple[bytes, Record]]:
    for block in table.blocks(on_error):
        keys, offsets, sizes = block.entries
        is_listed = batch.are_plainly_listed(
            keys, Records(block.data or b"", offsets, sizes), listings
        )
        for position, key in itertools.compress(enumerate(keys), ~is_listed):
            if key:  # else it is the table of contents
                yield key, block.record(position)


def _doubtful_in_stream(
    index: StreamIndex, listings: Mapping[str, Listing]
) -> Iterator[tuple[bytes, Record]]:
    every_key = index.keys()
    for first in range(0, len(every_key), _KEYS_AT_A_TIME):
        keys = every_key[first : first + _KEYS_AT_A_TIME]
        is_listed = batch.are_plainly_listed(keys, index.find_small(keys), listings)
        for key in itertools.compress(keys, ~is_listed):
            if record := index.find(key):
                yield key, record


def _require_listed(key: bytes, record: Record, listings: Mapping[str, Listing]) -> None:
    decoded = slice_keys.decode(key)
    if decoded is None:
        record.check()
        raise CorruptCheckpointError(f"the key {key[:64]!r} is not that of a slice")
    name, extents = decoded[0].decode(errors="surrogateescape"), decoded[1]
    region = listings.get(name, Listing.NONE).regions.get(extents)
    if region is None:
        record.check()
        raise CorruptCheckpointError(
            f"the table of contents does not list the record of {name!r} {show_extents(extents)}",
            tensor=None if listings.get(name, Listing.NONE).slices else name,
        )
    _require_match(record, name, region)


def _require_match(record: Record, listed_name: str, region: Region) -> None:
    name, extents = data.identify(record)
    sides = zip(extents, region.start, region.shape, strict=False)
    is_same = name == listed_name and all(e in (WHOLE, (start, n)) for e, start, n in sides)
    if not is_same or not region.size:
        record.check()
    if not is_same:
        raise CorruptCheckpointError(
            f"its record says that it holds {name!r} {show_extents(extents)}", tensor=listed_name
        )
