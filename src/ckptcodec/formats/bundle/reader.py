"""Listing the tensors of a bundle."""

from __future__ import annotations

import copy
import itertools
import os
from typing import NamedTuple

from ckptcodec import dtypes
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    Report,
    UnsupportedError,
    located,
)
from ckptcodec.formats import messages, naming, strings
from ckptcodec.formats.bundle.data_files import DataFiles
from ckptcodec.formats.bundle.index import Entry, name_of, read_entries, read_header
from ckptcodec.formats.decoders import BytesDecoder, Decoder, RawDecoder
from ckptcodec.formats.open_file import OpenFile
from ckptcodec.formats.stored import Contents, StoredSlice, StoredTensor
from ckptcodec.proto import BundleHeaderProto
from ckptcodec.slices import WHOLE, Extents, Region, show_extents
from ckptcodec.storage.cursor import Checksum, Cursor, checksum_mismatch
from ckptcodec.storage.source import OpenFiles
from ckptcodec.wire import crc, slice_keys
from ckptcodec.wire.crc import Bytes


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
    entry: Entry | None

    def decoder(self) -> Decoder:
        entry, bundle, count = self._checked_entry(), self.bundle, self.region.size
        source = bundle.data.source(entry)
        start, stop = entry.offset, entry.offset + entry.size
        if self.dtype.itemsize:
            checksum = Checksum(start, stop, entry.checksum) if bundle.verify else None
            cursor = Cursor(source, start, entry.size, checksum)
            return RawDecoder(cursor, self.dtype, count, swap=bundle.order == "big")
        read = strings.read_strings if self.dtype is dtypes.STRING else strings.read_variants
        values, found = read(source.read(start, entry.size), count, bundle.order)
        if bundle.verify and crc.mask(found) != entry.checksum:
            raise checksum_mismatch(source, start)
        return BytesDecoder(values, count)

    def image(self, size: int) -> Bytes | None:
        entry, bundle = self._checked_entry(), self.bundle
        if entry.size != size or bundle.order == "big":
            return None
        data = bundle.data.source(entry).read(entry.offset, size)
        is_sound = not bundle.verify or crc.mask(crc.extend(data, 0)) == entry.checksum
        return data if is_sound else None

    def explain(self, error: CheckpointError) -> CheckpointError:
        entry, data = self.entry, self.bundle.data
        if entry is None or (path := data.path(entry.shard)) is None:
            return located(error, file=self.bundle.index_file)
        if isinstance(error, CorruptCheckpointError):
            error = copy.copy(data.verdict(entry.shard) or error)
        return located(error, file=path, offset=entry.offset)

    def stored_size(self) -> int:
        return max(0, self._checked_entry().size)

    def _checked_entry(self) -> Entry:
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


def read(file: OpenFile, owner: OpenFiles, *, verify: bool, report: Report) -> Contents:
    table, index = file.table, file.source.name
    assert table is not None
    faults = [fault for fault in (file.cut, file.doubt) if fault]
    for fault in faults:
        report(fault)

    def note(error: CheckpointError) -> None:
        faults.append(error)
        report(error)

    try:
        header = read_header(file)
        entries = read_entries(table, note)
        data = DataFiles(_prefix(index), header.num_shards, entries, owner)
    except CheckpointError as error:
        located(error, file=index, offset=file.first.file_offset)
        raise
    order: strings.ByteOrder = "big" if header.endianness == BundleHeaderProto.BIG else "little"
    is_whole = not faults and not table.is_rebuilt
    tensors = _tensors(_Bundle(index, data, order, verify), entries, is_whole, report)

    def audit(report: Report) -> None:
        table.audit(report)
        for key in entries if is_whole else ():
            if name_of(key) in tensors and (fault := _stray_slice(key, index, entries)):
                report(fault)
        if is_whole:  # else the lost entries would account for the bytes that seem to be extra
            data.audit(report)

    return Contents.of("bundle", [file.source, *data.present], tensors, audit, data.shortfalls())


def _prefix(index: str) -> str:
    if index.endswith(naming.INDEX):
        return index.removesuffix(naming.INDEX)
    return os.path.splitext(index)[0]


def _tensors(
    bundle: _Bundle, entries: dict[bytes, Entry], is_whole: bool, report: Report
) -> dict[str, StoredTensor]:
    # A name can look like a slice key, so only those that some tensor lists are taken for one.
    listed = (slice_keys.encode(key, extents) for key, e in entries.items() for extents in e.slices)
    of_slices = {key for key in listed if key in entries}
    tensors = {}
    for key, entry in entries.items():
        if key in of_slices:
            continue
        name = name_of(key)
        try:
            if not is_whole and (decoded := slice_keys.decode(key)):
                name = name_of(decoded[0])
                raise CorruptCheckpointError("its slices are there, but its own entry is lost")
            tensors[name] = StoredTensor(
                name, entry.dtype, entry.shape, _slices(bundle, key, entries)
            )
        except CheckpointError as error:
            report(located(error, file=bundle.index_file, tensor=name))
    return tensors


def _slices(bundle: _Bundle, key: bytes, entries: dict[bytes, Entry]) -> list[StoredSlice]:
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


def _stray_slice(key: bytes, index: str, entries: dict[bytes, Entry]) -> CheckpointError | None:
    decoded = slice_keys.decode(key)
    if not decoded or decoded[0] not in entries or not entries[decoded[0]].slices:
        return None
    return CorruptCheckpointError(
        f"{name_of(decoded[0])!r} does not list its slice {show_extents(decoded[1])}",
        file=index,
        tensor=name_of(key),
    )
