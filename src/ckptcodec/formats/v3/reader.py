"""Listing the tensors of a v3 file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from ckptcodec.containers import stream
from ckptcodec.containers.record import Record
from ckptcodec.core import limits
from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Extents, Region, show_extents
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    add_location,
)
from ckptcodec.formats.common import messages
from ckptcodec.formats.common.table_file import RecordFile
from ckptcodec.formats.contents import Catalog, Contents, agree
from ckptcodec.formats.v3 import contents, damage, data
from ckptcodec.formats.v3.batch import read_batch
from ckptcodec.formats.v3.contents import Layout
from ckptcodec.proto import SavedTensorSliceMeta, SavedTensorSlices
from ckptcodec.storage.source import CHUNK
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.tensors.stored import StoredTensor
from ckptcodec.wire import slice_keys


class _File(NamedTuple):
    name: str
    find: Callable[[bytes], Record | None]
    is_truncated: bool
    has_damaged_header: bool  # its table of contents is


class _Slice(NamedTuple):
    name: str
    dtype: DType
    region: Region
    extents: Extents
    owner: _File

    @property
    def file(self) -> str:
        return self.owner.name

    @property
    def key(self) -> bytes:
        return slice_keys.encode(self.name.encode(), self.extents)

    def decoder(self) -> Decoder:
        record = self.record()
        if self.owner.has_damaged_header:
            damage.require_corroboration(record, self.dtype, self.region, self.extents)
        return data.decoder(record, self.dtype, self.region.size)

    def explain(self, error: CheckpointError) -> CheckpointError:
        try:
            return add_location(error, file=self.owner.name, offset=self.record().file_offset)
        except CheckpointError:
            return add_location(error, file=self.owner.name)

    def stored_size(self) -> int:
        return self.record().size

    def record(self) -> Record:
        record = self.owner.find(self.key)
        if record is None:
            raise damage.no_record(self.owner.name, self.name, self.region, self.owner.is_truncated)
        return record


def read(file: RecordFile, *, verify: bool, on_error: ErrorHandler) -> Contents:
    try:
        return _read(file, verify, on_error)
    except CheckpointError as error:
        cause = file.truncation_error or file.header_error or error
        add_location(cause, file=file.source.name, offset=file.first.file_offset)
        if file.truncation_error and error.kind == "truncated":
            raise
        raise cause from None


def _read(file: RecordFile, verify: bool, on_error: ErrorHandler) -> Contents:
    name, truncation_error = file.source.name, file.truncation_error
    meta = messages.parse(SavedTensorSlices, file.first.read()).meta
    contents.require_plausible(meta, file.first.size, file.capacity)
    records: dict[bytes, Record] = {}
    if not file.table:
        truncation_error = _index_stream(file, meta, verify, on_error, records) or truncation_error
    shared = _File(
        name,
        file.table.find if file.table else records.get,
        is_truncated=bool(truncation_error) or not (file.table or file.header_error),
        has_damaged_header=bool(file.header_error),
    )

    def on_error_here(error: CheckpointError) -> None:
        on_error(add_location(error, file=name, offset=file.first.file_offset))

    layouts: dict[str, Layout] = {}
    for tensor, layout in contents.decode(meta, on_error_here):
        if file.header_error and 0 in layout.shape:
            continue  # it has no values by which to check what damaged contents say of it
        if (old := layouts.get(tensor)) is None:
            layouts[tensor] = layout
        elif agree(tensor, old, layout, on_error_here):
            layouts[tensor] = Layout(old.dtype, old.shape, old.slices + layout.slices)

    def slices_of(tensor: str) -> list[_Slice]:
        dtype, listed = layouts[tensor].dtype, layouts[tensor].slices
        return [_Slice(tensor, dtype, region, extents, shared) for extents, region in listed]

    def all_slices() -> list[_Slice]:
        return [part for tensor in layouts for part in slices_of(tensor)]

    # Nothing but its missing records shows that a stream was cut between two of them.
    if shared.is_truncated:
        lost = [part for part in all_slices() if part.region.size and _is_gone(part)]
        if truncation_error or lost:
            on_error(
                damage.truncated(
                    file.source, truncation_error, lost, all_slices(), is_stream=not file.table
                )
            )
    if file.header_error and file.header_error is not truncation_error:
        on_error(damage.damaged_contents(file.header_error))

    if file.table:
        file.table.hold_checksums()
    elif verify:  # each record's checksum was read as the stream was walked
        file.source.is_watched = False

    def find_small(keys: Iterable[bytes]) -> Iterable[memoryview | None]:
        if file.table:
            return file.table.small_values(keys)
        return (_read_small(records, key) for key in keys)

    def tensor_of(name: str, layout: Layout) -> StoredTensor:
        return StoredTensor(name, layout.dtype, layout.shape, [*slices_of(name)])

    return Contents(
        Catalog(layouts, tensor_of),
        read_batch=partial(read_batch, {} if file.header_error else layouts, find_small),
        audit=lambda on_error: damage.audit(file, records, all_slices(), on_error),
    )


def _read_small(records: dict[bytes, Record], key: bytes) -> memoryview | None:
    with suppress(CheckpointError):
        if (record := records.get(key)) and record.size <= CHUNK:
            return memoryview(record.read())
    return None


def _is_gone(part: _Slice) -> bool:
    try:
        return part.owner.find(part.key) is None
    except CheckpointError:
        return False  # damaged, which is another matter


def _index_stream(
    file: RecordFile,
    meta: SavedTensorSliceMeta,
    verify: bool,
    on_error: ErrorHandler,
    records: dict[bytes, Record],
) -> CheckpointError | None:
    """Fill ``records``, and return the error of a stream that is cut short."""
    keys = contents.Keys(meta)
    found = stream.walk(file.source, after=file.first, verify=verify, on_error=on_error)
    try:
        for record in islice(found, len(keys) + limits.SPARE_RECORDS):
            try:
                _add_record(records, keys, record)
            except CheckpointError as error:
                on_error(add_location(error, file=file.source.name, offset=record.offset))
        if next(found, None):
            on_error(stream.too_many_records(file.source.name))
    except CorruptCheckpointError as error:
        if error.kind != "truncated":
            raise
        return error
    return None


def _add_record(records: dict[bytes, Record], keys: contents.Keys, record: Record) -> None:
    name, extents = data.identify(record)
    key = keys.of(name, extents)
    if not keys.lists(name, extents):
        record.check()  # it may be the name that is damaged
    if (rival := records.setdefault(key, record)) is not record:
        record.check()
        records[key] = record
        rival.check()
        raise CorruptCheckpointError(
            f"two records overlap: both hold slice {show_extents(extents)}",
            tensor=name,
            kind="coverage",
        )
