"""Listing the tensors of a v3 file, sound or damaged."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, Protocol

from ckptcodec.containers.record import Record
from ckptcodec.containers.table import Table
from ckptcodec.core.columns import pick
from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Extents, Region
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    add_location,
    some_of,
)
from ckptcodec.formats.catalog import Catalog
from ckptcodec.formats.common.table_file import RecordFile
from ckptcodec.formats.contents import Contents
from ckptcodec.formats.v3 import contents, data
from ckptcodec.formats.v3.batch import RecordReader, Records
from ckptcodec.formats.v3.contents import Listing
from ckptcodec.formats.v3.stream_index import StreamIndex
from ckptcodec.storage.source import Source
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.tensors.stored import StoredTensor
from ckptcodec.wire import slice_keys
from ckptcodec.wire.lists import map_alike

# The types that a record's field gives away. The narrower integers share one, as do 16-bit floats.
_SELF_EVIDENT = {
    *("float32", "float64", "complex64", "complex128"),
    *("int64", "uint32", "uint64", "bool", "string"),
}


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
            require_corroboration(record, self.dtype, self.region, self.extents)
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
            raise no_record(self.owner.name, self.name, self.region, self.owner.is_truncated)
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

    def on_error_here(error: CheckpointError) -> None:
        on_error(add_location(error, file=name, offset=file.first.file_offset))

    names, listed = contents.decode(file.first.read(), file.capacity, on_error_here)
    container = file.table or StreamIndex(
        file, dict(zip(names, listed, strict=True)), verify, on_error
    )
    if isinstance(container, StreamIndex):
        truncation_error = container.truncation_error or truncation_error
    if file.header_error:  # an empty tensor has no values by which to check damaged contents
        rows = [row for row, each in enumerate(listed) if each.layout.size]
        names, listed = pick(names, rows), pick(listed, rows)
    shared = _File(
        name,
        container.find,
        is_truncated=bool(truncation_error) or not (file.table or file.header_error),
        has_damaged_header=bool(file.header_error),
    )

    def slices_of(tensor: str, listing: Listing) -> list[_Slice]:
        dtype = listing.layout.dtype
        return [
            _Slice(tensor, dtype, region, extents, shared) for extents, region in listing.slices
        ]

    def all_slices() -> Iterator[_Slice]:
        return chain.from_iterable(map(slices_of, names, listed))

    # Nothing but its missing records shows that a stream was cut between two of them.
    if shared.is_truncated:
        lost = [part for part in all_slices() if part.region.size and _is_gone(part)]
        if truncation_error or lost:
            on_error(
                truncated(
                    file.source, truncation_error, lost, all_slices(), is_stream=not file.table
                )
            )
    if file.header_error and file.header_error is not truncation_error:
        on_error(damaged_contents(file.header_error))

    if file.table:
        file.table.hold_checksums()
    elif verify:  # each record's checksum was read as the stream was walked
        file.source.is_watched = False

    def tensor_of(tensor: str, row: int) -> StoredTensor:
        layout = listed[row].layout
        return StoredTensor(tensor, layout.dtype, layout.shape, [*slices_of(tensor, listed[row])])

    def audit(on_error: ErrorHandler) -> None:
        from ckptcodec.formats.v3.audit import audit  # only verify pays for the import

        audit(container, dict(zip(names, listed, strict=True)), on_error)

    small = RecordReader(names, listed, partial(_find_small, container), file.table)
    layouts = map_alike(attrgetter("layout"), listed)
    are_whole = all(each.whole is not None for each in set(listed))
    short_cut = None if file.header_error else small
    return Contents(Catalog(names, layouts, tensor_of, short_cut, are_whole=are_whole), audit=audit)


def _find_small(
    container: Table | StreamIndex, keys: list[bytes]
) -> Iterator[tuple[slice, Records]]:
    if isinstance(container, StreamIndex):
        yield slice(None), container.find_small(keys)
        return
    for run, block in container.blocks_for(keys):
        if block.data is not None:
            yield run, Records(block.data, *block.entries.places_of(keys[run]))


def _is_gone(part: _Slice) -> bool:
    try:
        return part.owner.find(part.key) is None
    except CheckpointError:
        return False  # damaged, which is another matter


class ListedSlice(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def region(self) -> Region: ...


def truncated(
    source: Source,
    truncation_error: CheckpointError | None,
    lost: Sequence[ListedSlice],
    listed: Iterable[ListedSlice],
    *,
    is_stream: bool,
) -> CorruptCheckpointError:
    message = (
        truncation_error.args[0]
        if truncation_error
        else f"the stream ends at {source.size} bytes, as if truncated"
    )
    least = sum(data.min_size(part.dtype, part.region.size) for part in listed)
    if least > source.size:
        message += (
            f"; its values take at least {least} bytes{'' if is_stream else ', uncompressed'}"
        )
    names = list(dict.fromkeys(part.name for part in lost))
    if len(names) == 1:
        message += f"; tensor {names[0]!r} is lost, as its record is missing"
    elif names:
        message += f"; {len(names)} tensors are lost: {some_of(list(map(repr, names)))}"
    return CorruptCheckpointError(
        message if names else f"{message}; no tensor is lost",
        file=source.name,
        offset=truncation_error.offset if truncation_error else source.size,
        kind="truncated",
    )


def no_record(file: str, tensor: str, region: Region, is_truncated: bool) -> CorruptCheckpointError:
    if is_truncated:
        message = "its record is missing from the truncated file"
        return CorruptCheckpointError(message, file=file, tensor=tensor, kind="truncated")
    message = f"slice {region} is listed, but its record is missing"
    return CorruptCheckpointError(message, file=file, tensor=tensor)


def damaged_contents(header_error: CheckpointError) -> CorruptCheckpointError:
    return CorruptCheckpointError(
        "the table of contents is in damaged bytes, so a tensor counts as intact only if its own "
        "records bear out its name, type, rank and size; the order of its dimensions is unchecked",
        file=header_error.file,
        offset=header_error.offset,
        kind=header_error.kind,
    )


def require_corroboration(record: Record, dtype: DType, region: Region, extents: Extents) -> None:
    """The key has confirmed the name, and the decoder will confirm the number of values."""
    is_evident = dtype.name in _SELF_EVIDENT and data.starts_with_field(record, dtype.field)
    if not is_evident or len(extents) != len(region.shape):
        record.check()
        raise CorruptCheckpointError(
            "only the damaged table of contents tells its type", kind="checksum"
        )
