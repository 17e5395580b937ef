"""Listing the tensors of a bundle."""

from __future__ import annotations

import copy
import itertools
from functools import partial
from typing import NamedTuple

from ckptcodec.core import dtypes
from ckptcodec.core.regions import Extents, Region, show_extents, whole_extents
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    UnsupportedError,
    add_location,
)
from ckptcodec.formats.bundle.batch import read_batch
from ckptcodec.formats.bundle.data_files import DataFiles
from ckptcodec.formats.bundle.index import Entry, Index, name_of, read_header
from ckptcodec.formats.common import messages, strings
from ckptcodec.formats.common.table_file import RecordFile
from ckptcodec.formats.contents import Catalog, Contents
from ckptcodec.proto import BundleHeaderProto
from ckptcodec.storage.cursor import Checksum, Cursor, checksum_mismatch
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.decoders import Decoder, MemoryDecoder, RawDecoder
from ckptcodec.tensors.stored import StoredSlice, StoredTensor
from ckptcodec.wire import crc, slice_keys


class _Bundle(NamedTuple):
    index_file: str
    entries: Index
    data: DataFiles
    order: strings.ByteOrder
    verify: bool


class _Slice(NamedTuple):
    bundle: _Bundle
    dtype: dtypes.DType
    region: Region
    extents: Extents
    entry: Entry | None

    @property
    def file(self) -> str | None:
        return self.bundle.data.path(self.entry.shard) if self.entry else None

    def decoder(self) -> Decoder:
        entry, bundle, count = self._checked_entry(), self.bundle, self.region.size
        start, stop = entry.offset, entry.offset + entry.size
        source = bundle.data.source(entry.shard, stop)
        if self.dtype.itemsize:
            checksum = Checksum(start, stop, entry.checksum) if bundle.verify else None
            cursor = Cursor(source, start, entry.size, checksum)
            return RawDecoder(cursor, self.dtype, count, swap=bundle.order == "big")
        read = strings.read_strings if self.dtype is dtypes.STRING else strings.read_variants
        values, found = read(source.read(start, entry.size), count, bundle.order)
        if bundle.verify and crc.mask(found) != entry.checksum:
            raise checksum_mismatch(source, start)
        return MemoryDecoder(values, count)

    def explain(self, error: CheckpointError) -> CheckpointError:
        entry, data = self.entry, self.bundle.data
        if entry is None or (path := data.path(entry.shard)) is None:
            return add_location(error, file=self.bundle.index_file)
        if isinstance(error, CorruptCheckpointError):
            error = copy.copy(data.diagnosis(entry.shard) or error)
        return add_location(error, file=path, offset=entry.offset)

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


def read(
    file: RecordFile, prefix: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
) -> Contents:
    table, index = file.table, file.source.name
    assert table is not None
    errors = [error for error in (file.truncation_error, file.header_error) if error]
    for error in errors:
        on_error(error)

    def note(error: CheckpointError) -> None:
        errors.append(error)
        on_error(error)

    try:
        header = read_header(file)
        entries = Index(table, note)
        data = DataFiles(prefix, header.num_shards, entries, files)
    except CheckpointError as error:
        add_location(error, file=index, offset=file.first.file_offset)
        raise
    if verify:  # the index has the checksums of all the data
        for source in data.present:
            source.is_watched = False
    order: strings.ByteOrder = "big" if header.endianness == BundleHeaderProto.BIG else "little"
    is_whole = not errors and not table.is_rebuilt
    bundle = _Bundle(index, entries, data, order, verify)
    keys, partitioned = _names(bundle, is_whole, on_error)

    def tensor(name: str, key: bytes) -> StoredTensor:
        dtype, shape, *_ = entry = entries[key]
        whole = _Slice(bundle, dtype, Region.whole(shape), whole_extents(len(shape)), entry)
        return StoredTensor(name, dtype, shape, partitioned.get(key, [whole]))

    def audit(on_error: ErrorHandler) -> None:
        table.audit(on_error)
        if is_whole:  # else the lost entries would account for whatever seems to be extra
            for key in keys.values():
                if stray := _stray_slice(key, index, entries):
                    on_error(stray)
            data.audit(on_error)

    batched = keys if order == "little" else {}
    return Contents(
        Catalog(keys, tensor),
        read_batch=partial(read_batch, entries, batched, data, verify),
        audit=audit,
        unreadable_files=list(data.unreadable_files()),
    )


def key_of(tensor: StoredTensor, part: StoredSlice) -> bytes:
    """The key of a slice's entry."""
    assert isinstance(part, _Slice)
    name = tensor.name.encode(errors="surrogateescape")
    return name if part.region.shape == tensor.shape else slice_keys.encode(name, part.extents)


def _names(
    bundle: _Bundle, is_whole: bool, on_error: ErrorHandler
) -> tuple[dict[str, bytes], dict[bytes, list[StoredSlice]]]:
    """The key of each tensor, and the slices of those that are partitioned."""
    entries, index = bundle.entries, bundle.index_file
    # A name can look like a slice key, so only those that some tensor lists are taken for one.
    listed = (
        slice_keys.encode(key, e)
        for key, all_extents in entries.slices.items()
        for e in all_extents
    )
    others = set(filter(entries.__contains__, listed))
    if not is_whole:
        for key in entries:
            if key not in others and (decoded := slice_keys.decode(key)):
                message = "its slices are there, but its own entry is lost"
                on_error(CorruptCheckpointError(message, file=index, tensor=name_of(decoded[0])))
                others.add(key)

    partitioned = {}
    for key in [key for key in entries.slices if key not in others]:
        try:
            partitioned[key] = _slices(bundle, key, entries)
        except CheckpointError as error:
            on_error(add_location(error, file=index, tensor=name_of(key)))
            others.add(key)
    return {name_of(key): key for key in entries.rows if key not in others}, partitioned


def _slices(bundle: _Bundle, key: bytes, entries: Index) -> list[StoredSlice]:
    entry = entries[key]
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


def _stray_slice(key: bytes, index: str, entries: Index) -> CheckpointError | None:
    decoded = slice_keys.decode(key)
    if not decoded or decoded[0] not in entries or not entries[decoded[0]].slices:
        return None
    return CorruptCheckpointError(
        f"{name_of(decoded[0])!r} does not list its slice {show_extents(decoded[1])}",
        file=index,
        tensor=name_of(key),
    )
