"""Listing the tensors of a bundle. The layout is described in ``writer``."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from ckptcodec import dtypes
from ckptcodec.containers.table import Table
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    UnsupportedError,
    located,
)
from ckptcodec.formats import messages, naming, strings
from ckptcodec.formats.bundle.data_files import DataFiles
from ckptcodec.formats.decoders import BytesDecoder, Decoder, RawDecoder
from ckptcodec.formats.recognise import OpenFile
from ckptcodec.formats.stored import Contents, StoredTensor
from ckptcodec.proto import BundleEntryProto, BundleHeaderProto
from ckptcodec.slices import WHOLE, Extents, Region, Shape
from ckptcodec.storage.cursor import Checksum, Cursor, checksum_mismatch
from ckptcodec.storage.source import OpenFiles
from ckptcodec.wire import crc, slice_keys


class _Entry(NamedTuple):
    dtype: dtypes.DType
    shape: Shape
    shard: int
    offset: int
    size: int
    checksum: int
    slices: list[Extents]


class _Bundle(NamedTuple):
    index_file: str
    data: DataFiles
    order: strings.ByteOrder
    verify: bool


class _Slice(NamedTuple):
    bundle: _Bundle
    dtype: dtypes.DType
    region: Region
    extents: Extents
    entry: _Entry | None

    def decoder(self) -> Decoder:
        entry, bundle, count = self._checked_entry(), self.bundle, self.region.size
        source = bundle.data.source(entry.shard)
        start, stop = entry.offset, entry.offset + entry.size
        if self.dtype.itemsize:
            checksum = Checksum(start, stop, entry.checksum) if bundle.verify else None
            cursor = Cursor(source, start, entry.size, checksum)
            return RawDecoder(cursor, self.dtype, count, swap=bundle.order == "big")
        read = strings.read_strings if self.dtype is dtypes.STRING else strings.read_variants
        values, found = read(source.read(start, entry.size), count, bundle.order)
        if bundle.verify and crc.mask(found) != entry.checksum:
            raise checksum_mismatch(source, start, stop)
        return BytesDecoder(values, count)

    def where(self) -> tuple[str, int | None]:
        if self.entry and (path := self.bundle.data.path(self.entry.shard)):
            return path, self.entry.offset
        return self.bundle.index_file, None

    def stored_size(self) -> int:
        return max(0, self._checked_entry().size)

    def _checked_entry(self) -> _Entry:
        if self.entry is None:
            raise CorruptCheckpointError(f"slice {self.region} is listed, but has no entry")
        if self.entry.dtype is not self.dtype or self.entry.shape != self.region.shape:
            raise CorruptCheckpointError(
                f"the entry of slice {self.region} has another type or shape than the slice",
                file=self.bundle.index_file,
            )
        if self.dtype is dtypes.RESOURCE:
            raise UnsupportedError("a resource handle has no stored value; leave it out")
        return self.entry


def read(file: OpenFile, owner: OpenFiles, *, verify: bool) -> Contents:
    assert file.table is not None
    index = file.source.name
    try:
        header = _read_header(file)
        entries = dict(_read_entries(file.table))
    except CheckpointError as error:
        located(error, file=index, offset=file.first.file_offset)
        raise

    data = DataFiles(_prefix(index), header.num_shards, owner)
    data.check_sizes((e.shard, e.offset + e.size) for e in entries.values() if not e.slices)
    order: strings.ByteOrder = "big" if header.endianness == BundleHeaderProto.BIG else "little"
    tensors = _tensors(_Bundle(index, data, order, verify), entries)
    return Contents.of("bundle", [file.source, *data.present], {t.name: t for t in tensors})


def name_of(key: bytes) -> str:
    """Keys are bytes, so one that is not UTF-8 is possible; it gets a name all the same."""
    return key.decode(errors="surrogateescape")


def _prefix(index: str) -> str:
    if index.endswith(naming.INDEX):
        return index.removesuffix(naming.INDEX)
    return os.path.splitext(index)[0]


def _read_header(file: OpenFile) -> BundleHeaderProto:
    header = messages.parse(BundleHeaderProto, file.first.read())
    messages.check_versions(header.version)
    if not 0 <= header.num_shards <= naming.MOST_SHARDS:
        raise CorruptCheckpointError(f"the header claims {header.num_shards} data files")
    if header.endianness not in (BundleHeaderProto.LITTLE, BundleHeaderProto.BIG):
        raise CorruptCheckpointError(f"the header has the unknown byte order {header.endianness}")
    return header


def _read_entries(table: Table) -> Iterator[tuple[bytes, _Entry]]:
    for key, record in table:
        if not key:
            continue
        try:
            e = messages.parse(BundleEntryProto, record.read())
            dtype, shape = dtypes.from_number(e.dtype), messages.read_shape(e.shape)
        except CheckpointError as error:
            located(error, offset=record.file_offset, tensor=name_of(key))
            raise
        slices = [messages.read_extents(message) for message in e.slices]
        yield key, _Entry(dtype, shape, e.shard_id, e.offset, e.size, e.crc32c, slices)


def _tensors(bundle: _Bundle, entries: dict[bytes, _Entry]) -> Iterator[StoredTensor]:
    # A name can look like a slice key, so only those that some tensor lists are taken for one.
    listed = (slice_keys.encode(key, extents) for key, e in entries.items() for extents in e.slices)
    of_slices = {key for key in listed if key in entries}
    for key, entry in entries.items():
        if key in of_slices:
            continue
        try:
            slices = _slices(bundle, key, entries)
        except CheckpointError as error:
            located(error, file=bundle.index_file, tensor=name_of(key))
            raise
        yield StoredTensor(name_of(key), entry.dtype, entry.shape, slices)


def _slices(bundle: _Bundle, key: bytes, entries: dict[bytes, _Entry]) -> list[_Slice]:
    entry = entries[key]
    if not entry.slices:
        extents = (WHOLE,) * len(entry.shape)
        return [_Slice(bundle, entry.dtype, Region.whole(entry.shape), extents, entry)]
    parts = {extents: entries.get(slice_keys.encode(key, extents)) for extents in entry.slices}
    # Were slices to share their bytes, a small file could stand for a tensor of any size.
    spans = sorted((e.shard, e.offset, e.size) for e in parts.values() if e and e.size)
    for (shard, offset, size), following in itertools.pairwise(spans):
        if following[:2] < (shard, offset + size):
            raise CorruptCheckpointError(
                f"two slices claim the bytes at {following[1]} of the data"
            )
    return [
        _Slice(
            bundle, entry.dtype, messages.read_region(extents, entry.shape), extents, parts[extents]
        )
        for extents in entry.slices
    ]
