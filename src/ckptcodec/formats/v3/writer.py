"""Writing a v3 file."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext

from ckptcodec.containers import stream
from ckptcodec.containers.record import Value
from ckptcodec.containers.table_writer import TableWriter
from ckptcodec.errors import LimitExceededError
from ckptcodec.formats.v3 import contents, data
from ckptcodec.storage.sink import Sink, gzipped
from ckptcodec.tensors.planned import PlannedSlice
from ckptcodec.tensors.stored import Format
from ckptcodec.wire import slice_keys

#: Protobuf's parsers stop just short of 2 GiB. TensorFlow saves nothing as large as this, so
#: whatever it can save, we write in one piece as it does.
MAX_RECORD = (2 << 30) - 512
_MAX_ELEMENT = 16  # bytes of a complex128, which is longer than any varint


def write(
    sink: Sink, slices: Sequence[PlannedSlice], format: Format, compression: str | None
) -> None:
    """Write ``slices``, which are sorted by name and fit in a record each."""

    def records() -> Iterator[tuple[bytes, Value | bytes]]:
        yield b"", contents.encode(slices)
        listed = [planned.region.extents(planned.shape) for planned in slices]
        keys = list(map(slice_keys.encode, [planned.name.encode() for planned in slices], listed))
        for i in sorted(range(len(keys)), key=keys.__getitem__):
            yield keys[i], data.encode(slices[i], listed[i])

    write_container(sink, records(), format, compression)


def write_container(
    sink: Sink,
    records: Iterable[tuple[bytes, Value | bytes]],
    format: Format,
    compression: str | None,
) -> None:
    """Put records in a table, which needs them sorted by key, or in a stream."""
    if format == "v3":
        table = TableWriter(sink, compress=compression == "snappy")
        table.extend(records)
        table.finish()
    else:
        with gzipped(sink) if compression == "gzip" else nullcontext(sink) as out:
            for _, value in records:
                stream.write(out, value)


def fit_in_records(planned: PlannedSlice) -> list[PlannedSlice]:
    """The slice, or parts of it if its record would be too large."""
    count = math.prod(planned.region.shape)
    # Measuring may mean a pass over the values, so first see whether they could be too large.
    if planned.dtype.itemsize and count * _MAX_ELEMENT <= MAX_RECORD // 2:
        return [planned]
    size = Value.of(data.encode(planned, planned.region.extents(planned.shape))).size
    if size <= MAX_RECORD:
        return [planned]
    if count <= 1:
        raise LimitExceededError(
            'one element is larger than the 2 GiB of a v3 record; use format="bundle"',
            tensor=planned.name,
        )
    parts = size // (MAX_RECORD // 2) + 1
    chunks = planned.region.chunks(-(-count // parts))
    return [part for chunk in chunks for part in fit_in_records(planned.part(chunk))]
