"""Decoding a bundle's index. The layout is described in ``writer``."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress
from functools import cache
from itertools import count
from typing import NamedTuple, cast

from ckptcodec import proto
from ckptcodec.containers.record import Record
from ckptcodec.containers.table import Block, Table
from ckptcodec.core import dtypes, limits
from ckptcodec.core.columns import Column, column
from ckptcodec.core.regions import Extents, Shape
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler, add_location
from ckptcodec.formats import shard_names
from ckptcodec.formats.common import messages
from ckptcodec.formats.common.strings import ByteOrder
from ckptcodec.formats.common.table_file import RecordFile
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.wire import fields, lists, pieces, varint

# Of an entry's type, shape, shard, offset, size and CRC. One that lists slices has another.
TAGS = [fields.tag(number, wire_type) for number, wire_type in enumerate([0, 2, 0, 0, 0, 5], 1)]


class Entry(NamedTuple):
    dtype: dtypes.DType
    shape: Shape
    shard: int
    offset: int
    size: int
    checksum: int


def name_of(key: bytes) -> str:
    """Keys are bytes, so one that is not UTF-8 is possible; it gets a name all the same."""
    return key.decode(errors="surrogateescape")


def key_of(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


class Header(NamedTuple):
    shards: int
    order: ByteOrder


def read_header(file: RecordFile) -> Header:
    data = file.first.read()
    if data[1:] and data[1] < 0x80 and data == encode_header(data[1]):  # without the bindings
        return Header(data[1], "little")
    header = messages.parse(proto.BundleHeaderProto, data)
    messages.check_versions(header.version)
    if not 0 <= header.num_shards <= shard_names.MAX_SHARDS:
        raise CorruptCheckpointError(f"the header claims {header.num_shards} data files")
    if header.endianness not in (header.LITTLE, header.BIG):
        raise CorruptCheckpointError(f"the header has the unknown byte order {header.endianness}")
    # File names and checksums will bear out a damaged header, except for its byte order.
    if file.header_error and data != encode_header(header.num_shards):
        raise file.header_error
    return Header(header.num_shards, "big" if header.endianness == header.BIG else "little")


def encode_header(shards: int) -> bytes:
    count = b"\x08" + varint.encode(shards) if shards else b""
    return count + messages.framed(3, messages.USUAL_VERSIONS)


class Index:
    """The entries, as columns with a row for each: those of tensors, and those of slices."""

    def __init__(self, table: Table, on_error: ErrorHandler) -> None:
        self.names: list[str] = []
        self.layouts: list[Layout] = []
        self.shards, self.offsets, self.sizes, self.checksums = (column() for _ in range(4))
        #: The rows whose keys start as those of slices do.
        self.slice_rows: dict[bytes, int] = {}
        #: The row and the slices of each partitioned tensor, by its key.
        self.slices: dict[bytes, tuple[int, tuple[Extents, ...]]] = {}
        self._listed = 0
        self._layout = cache(_layout_if_valid)
        for block in table.blocks(on_error, checked=True):
            self._add(block, on_error)
            limits.require_slices(len(self))

    def __len__(self) -> int:
        return len(self.names)

    def entry(self, row: int) -> Entry:
        layout = self.layouts[row]
        place = self.shards[row], self.offsets[row], self.sizes[row], self.checksums[row]
        return Entry(layout.dtype, layout.shape, *place)

    def _add(self, block: Block, on_error: ErrorHandler) -> None:
        """Entries in the usual encoding are taken a column at a time, and the rest one by one."""
        keys, offsets, sizes = block.entries
        data = block.data or b""  # of a block that stays in its file, none is regular
        (numbers, shapes, *places), irregular = fields.split(data, offsets, sizes, TAGS)
        layouts = lists.map_alike(self._layout, numbers.values, pieces.cut(data, *shapes))
        unusual = set(irregular)
        if not all(layouts):
            unusual.update(i for i, layout in enumerate(layouts) if layout is None)
        if keys[:1] == [b""]:  # the header
            unusual.add(0)

        first = 0
        for position in [*sorted(unusual), len(keys)]:
            run = slice(first, position)
            if first < position:
                usual = cast("list[Layout]", layouts[run])
                self._extend(keys[run], usual, [place.values[run] for place in places])
            if position < len(keys) and keys[position]:
                self._add_one(keys[position], block.record(position), on_error)
            first = position + 1

    def _add_one(self, key: bytes, record: Record, on_error: ErrorHandler) -> None:
        try:
            entry = messages.parse(proto.BundleEntryProto, record.read())
            # The keys of slices start with a zero, so their entries have come already.
            limits.require_slices(self._listed + len(entry.slices), capacity=len(self))
            self._listed += len(entry.slices)
            slices = tuple(map(messages.read_extents, entry.slices))
            layout = layout_of(dtypes.from_number(entry.dtype), messages.read_shape(entry.shape))
        except CheckpointError as error:
            file, offset = record.source.name, record.file_offset
            on_error(add_location(error, file=file, offset=offset, tensor=name_of(key)))
            return
        place = entry.shard_id, entry.offset, entry.size, entry.crc32c
        if slices:  # it has no values of its own
            self.slices[key], place = (len(self), slices), (0, 0, 0, 0)
        self._extend([key], [layout], [column([number]) for number in place])

    def _extend(self, keys: list[bytes], layouts: list[Layout], places: list[Column]) -> None:
        self.slice_rows.update(zip(keys[: bisect_left(keys, b"\1")], count(len(self))))
        self.names += lists.decode_all(keys)
        self.layouts += layouts
        ours = self.shards, self.offsets, self.sizes, self.checksums
        for old, new in zip(ours, places, strict=True):
            old.extend(new)


def _layout_if_valid(number: int, shape: bytes) -> Layout | None:
    with suppress(CheckpointError):
        return layout_of(dtypes.from_number(number), messages.decode_shape(shape))
    return None
