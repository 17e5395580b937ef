"""Decoding a bundle's index. The layout is described in ``writer``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from ckptcodec.containers.table import Table
from ckptcodec.core import dtypes, limits
from ckptcodec.core.regions import Extents, Shape
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler, add_location
from ckptcodec.formats import shard_names
from ckptcodec.formats.common import messages
from ckptcodec.formats.common.table_file import RecordFile
from ckptcodec.proto import BundleEntryProto, BundleHeaderProto, TensorShapeProto
from ckptcodec.wire import native
from ckptcodec.wire.crc import Bytes

#: An entry's first six fields: the type's number, the encoded shape, shard, offset, size and CRC.
Row: TypeAlias = tuple[int, bytes, int, int, int, int]
_WIRE_TYPES = bytes([0, 2, 0, 0, 0, 5])  # of those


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


def read_header(file: RecordFile) -> BundleHeaderProto:
    data = file.first.read()
    header = messages.parse(BundleHeaderProto, data)
    messages.check_versions(header.version)
    if not 0 <= header.num_shards <= shard_names.MAX_SHARDS:
        raise CorruptCheckpointError(f"the header claims {header.num_shards} data files")
    if header.endianness not in (BundleHeaderProto.LITTLE, BundleHeaderProto.BIG):
        raise CorruptCheckpointError(f"the header has the unknown byte order {header.endianness}")
    # File names and checksums will bear out a damaged header, except for its byte order.
    if file.header_error and data != encode_header(header.num_shards):
        raise file.header_error
    return header


def encode_header(shards: int) -> bytes:
    header = BundleHeaderProto(num_shards=shards)
    header.version.producer = messages.VERSION
    return header.SerializeToString()


class Index(Mapping[bytes, Entry]):
    """The entries, kept as plain rows: with very many tensors, objects would cost the most."""

    def __init__(self, table: Table, on_error: ErrorHandler) -> None:
        self.rows: dict[bytes, Row] = {}
        self.shapes: dict[bytes, Shape] = {}  # by their encoding; there are few
        self.slices: dict[bytes, tuple[Extents, ...]] = {}  # of the partitioned tensors
        self._listed = 0
        split = native.core.split_fields if native.is_in_use else lambda value, types: None
        for block in table.blocks(on_error, checked=True):
            for key, value in block.values():
                if not key:
                    continue
                try:
                    row = split(value, _WIRE_TYPES) or self._parse(key, value)
                    if row[1] not in self.shapes:
                        shape = messages.parse(TensorShapeProto, row[1])
                        self.shapes[row[1]] = messages.read_shape(shape)
                    self.rows[key] = row
                except CheckpointError as error:
                    self.slices.pop(key, None)
                    file, offset = table.source.name, block.record(key).file_offset
                    on_error(add_location(error, file=file, offset=offset, tensor=name_of(key)))
            limits.require_slices(len(self.rows))

    def __getitem__(self, key: bytes) -> Entry:
        number, shape, *place = self.rows[key]
        dtype, slices = dtypes.from_number(number), self.slices.get(key, ())
        return Entry._make((dtype, self.shapes[shape], *place, slices))

    def __contains__(self, key: object) -> bool:
        return key in self.rows

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def _parse(self, key: bytes, value: Bytes) -> Row:
        e = messages.parse(BundleEntryProto, value)
        if not e.slices:
            return e.dtype, e.shape.SerializeToString(), e.shard_id, e.offset, e.size, e.crc32c
        # The keys of slices start with a zero, so their entries have come already.
        limits.require_slices(self._listed + len(e.slices), capacity=len(self.rows))
        self._listed += len(e.slices)
        self.slices[key] = tuple(map(messages.read_extents, e.slices))
        return e.dtype, e.shape.SerializeToString(), 0, 0, 0, 0  # it has no values of its own
