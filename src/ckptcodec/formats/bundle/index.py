"""Decoding a bundle's index. The layout is described in ``writer``."""

from __future__ import annotations

from typing import NamedTuple

from ckptcodec import dtypes, limits
from ckptcodec.containers.table import Table
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, Report, located
from ckptcodec.formats import messages, naming
from ckptcodec.formats.open_file import OpenFile
from ckptcodec.proto import BundleEntryProto, BundleHeaderProto
from ckptcodec.slices import Extents, Shape


class Entry(NamedTuple):
    dtype: dtypes.DType
    shape: Shape
    shard: int
    offset: int
    size: int
    checksum: int
    slices: tuple[Extents, ...]


def name_of(key: bytes) -> str:
    """Keys are bytes, so one that is not UTF-8 is possible; it gets a name all the same."""
    return key.decode(errors="surrogateescape")


def read_header(file: OpenFile) -> BundleHeaderProto:
    data = file.first.read()
    header = messages.parse(BundleHeaderProto, data)
    messages.check_versions(header.version)
    if not 0 <= header.num_shards <= naming.MOST_SHARDS:
        raise CorruptCheckpointError(f"the header claims {header.num_shards} data files")
    if header.endianness not in (BundleHeaderProto.LITTLE, BundleHeaderProto.BIG):
        raise CorruptCheckpointError(f"the header has the unknown byte order {header.endianness}")
    # File names and checksums will bear out a damaged header, except for its byte order.
    if file.doubt and data != encode_header(header.num_shards):
        raise file.doubt
    return header


def encode_header(shards: int) -> bytes:
    header = BundleHeaderProto(num_shards=shards)
    header.version.producer = messages.VERSION
    return header.SerializeToString()


def read_entries(table: Table, report: Report) -> dict[bytes, Entry]:
    entries: dict[bytes, Entry] = {}
    shapes: dict[bytes, Shape] = {}  # by their spelling; there are few
    listed = 0
    for block in table.blocks(report):
        for key in filter(None, block.entries):
            try:
                e = messages.parse(BundleEntryProto, block.value(key) or block.record(key).read())
                spelling = e.shape.SerializeToString()
                shape = shapes.get(spelling)
                if shape is None:
                    shape = shapes[spelling] = messages.read_shape(e.shape)
                slices: tuple[Extents, ...] = ()
                if count := len(e.slices):
                    # The keys of slices start with a zero, so their entries have come already.
                    limits.require_slices(listed + count, room=len(entries))
                    listed += count
                    slices = tuple(map(messages.read_extents, e.slices))
            except CheckpointError as error:
                offset = block.record(key).file_offset
                report(located(error, file=table.source.name, offset=offset, tensor=name_of(key)))
            else:
                dtype = dtypes.from_number(e.dtype)
                entries[key] = Entry(dtype, shape, e.shard_id, e.offset, e.size, e.crc32c, slices)
        limits.require_slices(len(entries))
    return entries
