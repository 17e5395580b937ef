"""What can be said of a damaged v3 file, and the checks that no ordinary read makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from ckptcodec.containers.record import Record
from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import WHOLE, Extents, Region, show_extents
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    add_location,
    some_of,
)
from ckptcodec.formats.common.table_file import RecordFile
from ckptcodec.formats.v3 import data
from ckptcodec.storage.source import Source
from ckptcodec.wire import slice_keys

# The types that a record's field gives away. The narrower integers share one, as do 16-bit floats.
_SELF_EVIDENT = {
    *("float32", "float64", "complex64", "complex128"),
    *("int64", "uint32", "uint64", "bool", "string"),
}


class ListedSlice(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def region(self) -> Region: ...
    @property
    def key(self) -> bytes: ...


def truncated(
    source: Source,
    truncation_error: CheckpointError | None,
    lost: Sequence[ListedSlice],
    listed: Sequence[ListedSlice],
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


def audit(
    file: RecordFile,
    streamed: Mapping[bytes, Record],
    listed: Sequence[ListedSlice],
    on_error: ErrorHandler,
) -> None:
    """Hold every record against the contents. Those that hold values are checked when read."""
    by_key = {part.key: part for part in listed}
    names = {part.name for part in listed}
    if file.table:
        file.table.audit(on_error)
    for key, record in file.table.records(on_error) if file.table else streamed.items():
        try:
            if part := by_key.get(key):
                _require_match(record, part)
            elif key:
                record.check()
                raise _unlisted(key, names)
        except CheckpointError as error:
            on_error(add_location(error, file=file.source.name, offset=record.file_offset))


def _require_match(record: Record, part: ListedSlice) -> None:
    name, extents = data.identify(record)
    sides = zip(extents, part.region.start, part.region.shape, strict=False)
    is_same = name == part.name and all(e in (WHOLE, (start, n)) for e, start, n in sides)
    if not is_same or not part.region.size:
        record.check()
    if not is_same:
        raise CorruptCheckpointError(
            f"its record says that it holds {name!r} {show_extents(extents)}", tensor=part.name
        )


def _unlisted(key: bytes, names: set[str]) -> CorruptCheckpointError:
    decoded = slice_keys.decode(key)
    if decoded is None:
        return CorruptCheckpointError(f"the key {key[:64]!r} is not that of a slice")
    name = decoded[0].decode(errors="surrogateescape")
    return CorruptCheckpointError(
        f"the table of contents does not list the record of {name!r} {show_extents(decoded[1])}",
        tensor=None if name in names else name,
    )
