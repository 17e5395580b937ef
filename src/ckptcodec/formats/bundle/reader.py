"""Listing the tensors of a bundle, and decoding its strings, as ``common/strings.py`` draws."""

from __future__ import annotations

import copy
import itertools
from typing import NamedTuple

from ckptcodec.core import columns, dtypes, parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Extents, Region, show_extents, whole_extents
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    UnsupportedError,
    add_location,
)
from ckptcodec.formats.bundle.data_files import DataFiles
from ckptcodec.formats.bundle.index import Entry, Index, key_of, name_of, read_header
from ckptcodec.formats.catalog import Catalog
from ckptcodec.formats.common import messages, strings
from ckptcodec.formats.common.raw_reader import RawReader
from ckptcodec.formats.common.table_file import RecordFile
from ckptcodec.formats.contents import Contents
from ckptcodec.storage.cursor import Checksum, Cursor, checksum_mismatch
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import SMALL, Source, written_to
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.decoders import Decoder, MemoryDecoder, RawDecoder, VarintDecoder
from ckptcodec.tensors.stored import StoredSlice, StoredTensor
from ckptcodec.wire import crc, pieces, slice_keys, varint

_AT_A_TIME = 1 << 16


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
        if self.dtype is dtypes.STRING and count > 1 and entry.size > SMALL:
            expected = entry.checksum if bundle.verify else None
            source.require(start, entry.size)
            return StringDecoder(source, range(start, stop), count, bundle.order, expected)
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
        shards, order = read_header(file)
        entries = Index(table, note)
        data = DataFiles(prefix, shards, entries, files)
    except CheckpointError as error:
        add_location(error, file=index, offset=file.first.file_offset)
        raise
    if verify:  # the index has the checksums of all the data
        for source in data.present:
            source.is_watched = False
    is_whole = not errors and not table.is_rebuilt
    bundle = _Bundle(index, entries, data, order, verify)
    others, partitioned = _partitions(bundle, is_whole, on_error)

    def tensor(name: str, row: int) -> StoredTensor:
        dtype, shape, *_ = entry = entries.entry(row)
        whole = _Slice(bundle, dtype, Region.whole(shape), whole_extents(len(shape)), entry)
        return StoredTensor(name, dtype, shape, partitioned.get(row, [whole]))

    def audit(on_error: ErrorHandler) -> None:
        table.audit(on_error)
        if is_whole:  # else the lost entries would account for whatever seems to be extra
            for key, row in entries.slice_rows.items():
                if row not in others and (stray := _stray_slice(key, index, entries)):
                    on_error(stray)
            data.audit(on_error)

    names, layouts, rows = entries.names, entries.layouts, None
    if others:
        rows = [row for row in range(len(entries)) if row not in others]
        names, layouts = columns.pick(names, rows), columns.pick(layouts, rows)
    checksums = entries.checksums if verify else None
    small = RawReader(data.usable, entries.offsets, entries.sizes, entries.shards, checksums)
    short_cut = small if order == "little" else None
    return Contents(
        Catalog(names, layouts, tensor, short_cut, rows, are_whole=not partitioned),
        audit=audit,
        unreadable_files=list(data.unreadable_files()),
    )


def key_of_slice(tensor: StoredTensor, part: StoredSlice) -> bytes:
    """The key of a slice's entry."""
    assert isinstance(part, _Slice)
    name = key_of(tensor.name)
    return name if part.region.shape == tensor.shape else slice_keys.encode(name, part.extents)


def _partitions(
    bundle: _Bundle, is_whole: bool, on_error: ErrorHandler
) -> tuple[set[int], dict[int, list[StoredSlice]]]:
    """The rows that are not those of tensors, and by row the slices of the partitioned tensors."""
    entries, index = bundle.entries, bundle.index_file
    # A name can look like a slice key, so only those that some tensor lists are taken for one.
    listed = (
        slice_keys.encode(key, extents)
        for key, (_, all_extents) in entries.slices.items()
        for extents in all_extents
    )
    others = {entries.slice_rows[key] for key in listed if key in entries.slice_rows}
    if not is_whole:
        for key, row in entries.slice_rows.items():
            if row not in others and (decoded := slice_keys.decode(key)):
                message = "its slices are there, but its own entry is lost"
                on_error(CorruptCheckpointError(message, file=index, tensor=name_of(decoded[0])))
                others.add(row)

    partitioned = {}
    for key, (row, _) in entries.slices.items():
        try:
            if row not in others:
                partitioned[row] = _slices(bundle, key)
        except CheckpointError as error:
            on_error(add_location(error, file=index, tensor=name_of(key)))
            others.add(row)
    return others, partitioned


def _slices(bundle: _Bundle, key: bytes) -> list[StoredSlice]:
    entries = bundle.entries
    row, listed = entries.slices[key]
    dtype, shape, *_ = entries.entry(row)
    rows = {extents: entries.slice_rows.get(slice_keys.encode(key, extents)) for extents in listed}
    parts = {extents: None if row is None else entries.entry(row) for extents, row in rows.items()}
    # Were slices to share their bytes, a small file could stand for a tensor of any size.
    spans = sorted((e.shard, e.offset, e.size) for e in parts.values() if e and e.size)
    for (shard, offset, size), following in itertools.pairwise(spans):
        if following[:2] < (shard, offset + size):
            raise CorruptCheckpointError(
                f"two slices claim the bytes at {following[1]} of the data"
            )
    return [
        _Slice(bundle, dtype, messages.read_region(extents, shape), extents, parts[extents])
        for extents in listed
    ]


def _stray_slice(key: bytes, index: str, entries: Index) -> CheckpointError | None:
    decoded = slice_keys.decode(key)
    if not decoded or decoded[0] not in entries.slices:
        return None
    return CorruptCheckpointError(
        f"{name_of(decoded[0])!r} does not list its slice {show_extents(decoded[1])}",
        file=index,
        tensor=name_of(key),
    )


class StringDecoder(Decoder):
    """The lengths are read twice: first to find where the bytes start, and then beside those."""

    def __init__(
        self,
        source: Source,
        place: range,
        count: int,
        order: strings.ByteOrder,
        expected: int | None,
    ) -> None:
        scan = _Lengths(source, place, count, order)
        total = scan.skip(count)
        if scan.position + strings.CHECKSUM_SIZE + total != place.stop:
            raise strings.do_not_add_up()
        self._lengths, self._lengths_crc = _Lengths(source, place, count, order), scan.crc

        checksum = None
        if expected is not None:
            checksum = Checksum(scan.position, place.stop, expected, initial=scan.crc)
        self._cursor = Cursor(source, place.stop - total, total, checksum)

    def read_into(self, out: Array, threads: int = 1) -> None:
        for first in range(0, out.size, _AT_A_TIME):
            part = out[first : first + _AT_A_TIME]
            lengths = self._lengths.read(part.size)
            if lengths.sum() > self._cursor.remaining:
                raise written_to(self._cursor.source.name)
            data = self._cursor.read(int(lengths.sum()))
            part[:] = pieces.cut(data, pieces.starts_of(lengths), lengths)

    def skip(self, count: int) -> None:
        self._cursor.skip(self._lengths.skip(count))

    def check(self, count: int, threads: int) -> None:
        self._cursor.check(self._lengths.skip(count), threads)

    def finish(self) -> None:
        self._lengths.skip(self._lengths.left)
        if self._lengths.crc != self._lengths_crc:
            raise written_to(self._cursor.source.name)
        self._cursor.finish()


class _Lengths:
    def __init__(self, source: Source, place: range, count: int, order: strings.ByteOrder) -> None:
        if count > len(place):
            raise strings.do_not_add_up()
        cursor = Cursor(source, place.start, min(len(place), count * varint.MAX_SIZE), None)
        self._decoder = VarintDecoder(cursor, dtypes.BY_NAME["uint64"], count)
        self._longest, self._order = len(place), order
        self.left, self.crc = count, 0

    @property
    def position(self) -> int:
        return self._decoder.position

    def read(self, count: int) -> Array:
        parallel.stop_if_interrupted()
        lengths = np.empty(count, np.uint64)
        try:
            self._decoder.read_into(lengths)
        except CorruptCheckpointError:
            raise strings.do_not_add_up() from None
        if lengths.max() > self._longest:
            raise strings.do_not_add_up()
        self.left -= count
        self.crc = crc.extend(strings.as_summed(lengths, self._order), self.crc)
        return lengths.view(np.int64)

    def skip(self, count: int) -> int:
        """Returns their sum."""
        steps = (min(_AT_A_TIME, count - done) for done in range(0, count, _AT_A_TIME))
        return sum(int(self.read(step).sum()) for step in steps)
