"""What can be said of a damaged v3 file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from ckptcodec.containers.record import Record
from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Extents, Region
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    some_of,
)
from ckptcodec.formats.v3 import data
from ckptcodec.storage.source import Source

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
