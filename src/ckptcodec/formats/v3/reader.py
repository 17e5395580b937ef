"""Listing the tensors of a v3 file."""

from __future__ import annotations

from collections.abc import Callable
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
    Report,
    located,
    refuse,
)
from ckptcodec.formats.common import messages
from ckptcodec.formats.common.table_file import OpenFile
from ckptcodec.formats.v3 import contents, damage, data
from ckptcodec.formats.v3.batch import read_images
from ckptcodec.formats.v3.contents import Layout
from ckptcodec.proto import SavedTensorSliceMeta, SavedTensorSlices
from ckptcodec.storage.source import CHUNK
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.tensors.stored import Catalog, Contents, StoredTensor, agree
from ckptcodec.wire import slice_keys


class _File(NamedTuple):
    name: str
    find: Callable[[bytes], Record | None]
    is_cut: bool
    is_in_doubt: bool  # its table of contents is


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
        if self.owner.is_in_doubt:
            damage.require_corroboration(record, self.dtype, self.region, self.extents)
        return data.decoder(record, self.dtype, self.region.size)

    def explain(self, error: CheckpointError) -> CheckpointError:
        try:
            return located(error, file=self.owner.name, offset=self.record().file_offset)
        except CheckpointError:
            return located(error, file=self.owner.name)

    def stored_size(self) -> int:
        return self.record().size

    def record(self) -> Record:
        record = self.owner.find(self.key)
        if record is None:
            raise damage.no_record(self.owner.name, self.name, self.region, self.owner.is_cut)
        return record


def read(file: OpenFile, *, verify: bool, report: Report) -> Contents:
    try:
        return _read(file, verify, report)
    except CheckpointError as error:
        fault = file.cut or file.doubt or error
        located(fault, file=file.source.name, offset=file.first.file_offset)
        if file.cut and error.kind == "truncated":
            raise
        raise fault from None


def _read(file: OpenFile, verify: bool, report: Report) -> Contents:
    name, cut = file.source.name, file.cut
    if file.doubt and not cut and report is refuse:
        raise file.doubt
    meta = messages.parse(SavedTensorSlices, file.first.read()).meta
    contents.require_room(meta, file.first.size, file.room)
    records: dict[bytes, Record] = {}
    if not file.table:
        cut = _index_stream(file, meta, verify, report, records) or cut
    shared = _File(
        name,
        file.table.find if file.table else records.get,
        is_cut=bool(cut) or not (file.table or file.doubt),
        is_in_doubt=bool(file.doubt),
    )

    def report_here(error: CheckpointError) -> None:
        report(located(error, file=name, offset=file.first.file_offset))

    layouts: dict[str, Layout] = {}
    for tensor, layout in contents.decode(meta, report_here):
        if file.doubt and 0 in layout.shape:
            continue  # it has no values by which to check what damaged contents say of it
        if (old := layouts.get(tensor)) is None:
            layouts[tensor] = layout
        elif agree(tensor, old, layout, report_here):
            layouts[tensor] = Layout(old.dtype, old.shape, old.slices + layout.slices)

    def slices_of(tensor: str) -> list[_Slice]:
        dtype, spelt = layouts[tensor].dtype, layouts[tensor].slices
        return [_Slice(tensor, dtype, region, extents, shared) for extents, region in spelt]

    def all_slices() -> list[_Slice]:
        return [part for tensor in layouts for part in slices_of(tensor)]

    # Nothing but its missing records shows that a stream was cut between two of them.
    if shared.is_cut:
        lost = [part for part in all_slices() if part.region.size and _is_gone(part)]
        if cut or lost:
            report(damage.truncated(file.source, cut, lost, all_slices(), is_stream=not file.table))
    if file.doubt and file.doubt is not cut:
        report(damage.contents_in_doubt(file.doubt))

    if file.table:
        file.table.hold_checksums()
    elif verify:  # each record's checksum was read as the stream was walked
        file.source.is_watched = False

    find = file.table.small_values if file.table else partial(map, partial(_read_small, records))
    return Contents.of(
        file.format,
        [file.source],
        Catalog(layouts, lambda n, its: StoredTensor(n, its.dtype, its.shape, [*slices_of(n)])),
        partial(read_images, {} if file.doubt else layouts, find),
        lambda report: damage.audit(file, records, all_slices(), report),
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
    file: OpenFile,
    meta: SavedTensorSliceMeta,
    verify: bool,
    report: Report,
    records: dict[bytes, Record],
) -> CheckpointError | None:
    """Fill ``records``, and return the error of a stream that is cut short."""
    keys = contents.Keys(meta)
    found = stream.walk(file.source, after=file.first, verify=verify, report=report)
    try:
        for record in islice(found, len(keys) + limits.SPARE_RECORDS):
            try:
                _add_record(records, keys, record)
            except CheckpointError as error:
                report(located(error, file=file.source.name, offset=record.offset))
        if next(found, None):
            report(stream.too_many_records(file.source.name))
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
