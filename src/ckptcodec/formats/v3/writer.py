"""Writing a v3 file."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TypeAlias

from ckptcodec.containers import stream
from ckptcodec.containers.record import Value
from ckptcodec.containers.table_writer import TableWriter
from ckptcodec.core.dtypes import BY_NAME, DType
from ckptcodec.core.regions import Shape
from ckptcodec.errors import LimitExceededError
from ckptcodec.formats.base import FormatWriter, WriteOptions
from ckptcodec.formats.v3 import contents, data
from ckptcodec.storage.sink import Sink, gzipped
from ckptcodec.tensors.slices import TensorSlice, sharing_readers
from ckptcodec.wire import slice_keys

#: Each record's key and value.
Records: TypeAlias = Iterable[tuple[bytes, Value | bytes]]

#: Protobuf's parsers stop just short of 2 GiB. TensorFlow saves nothing as large as this, so
#: whatever it can save, we write in one piece as it does.
MAX_RECORD = (2 << 30) - 512
_MAX_ELEMENT = 16  # bytes of a complex128, which is longer than any varint


class V3Writer(FormatWriter):
    has_slices = True

    def split(self, slices: list[TensorSlice]) -> list[TensorSlice]:
        layouts = {(part.values.dtype, part.values.shape) for part in slices}  # there are few
        if not any(itertools.starmap(_may_be_too_large, layouts)):
            return slices
        return _fit_in_records(slices)

    def write_shard(
        self, sink: Sink, number: int, slices: Sequence[TensorSlice], options: WriteOptions
    ) -> list[bytes]:
        self.write_records(sink, _records(slices), options.compression)
        return []

    @abstractmethod
    def write_records(self, sink: Sink, records: Records, compression: str | None) -> None: ...


class V3TableWriter(V3Writer):
    #: Those that TensorFlow's Save and Restore know.
    dtypes = frozenset(
        BY_NAME[name]
        for family in (
            ("float16", "float32", "float64", "complex64", "complex128", "bool", "string"),
            ("int8", "int16", "int32", "int64", "uint8", "uint16", "qint8", "quint8", "qint32"),
        )
        for name in family
    )
    compression = "snappy"

    def write_records(self, sink: Sink, records: Records, compression: str | None) -> None:
        """The records have to be sorted by key."""
        table = TableWriter(sink, compress=bool(compression))
        table.extend(records)
        table.finish()


class V3StreamWriter(V3Writer):
    dtypes = frozenset(BY_NAME.values())
    compression = "gzip"

    def default_compression(self, name: str) -> str | None:
        return self.compression if name.lower().endswith(".gz") else None

    def write_records(self, sink: Sink, records: Records, compression: str | None) -> None:
        with gzipped(sink) if compression else nullcontext(sink) as out:
            for _, value in records:
                stream.write(out, value)


def _records(slices: Sequence[TensorSlice]) -> Records:
    yield b"", contents.encode(slices)
    extents = [part.region.extents(part.shape) for part in slices]
    keys = list(map(slice_keys.encode, [part.name.encode() for part in slices], extents))
    for i in sorted(range(len(keys)), key=keys.__getitem__):
        yield keys[i], data.encode(slices[i], extents[i])


def _may_be_too_large(dtype: DType, shape: Shape) -> bool:
    """Measuring may mean a pass over the values, so this is asked first."""
    return not dtype.itemsize or math.prod(shape) * _MAX_ELEMENT > MAX_RECORD // 2


def _fit_in_records(slices: list[TensorSlice]) -> list[TensorSlice]:
    """The slices, with any whose record would be too large cut into parts."""
    with sharing_readers(slices) as shared:
        sizes = list(map(_record_size, shared))
    fitting = []
    for part, size in zip(slices, sizes, strict=True):
        if size <= MAX_RECORD:
            fitting.append(part)
            continue
        if part.region.size <= 1:
            raise LimitExceededError(
                'one element is larger than the 2 GiB of a v3 record; use format="bundle"',
                tensor=part.name,
            )
        count = size // (MAX_RECORD // 2) + 1
        chunks = part.region.chunks(-(-part.region.size // count))
        fitting += _fit_in_records([part.part(chunk) for chunk in chunks])
    return fitting


def _record_size(part: TensorSlice) -> int:
    """0 if it certainly fits."""
    if not _may_be_too_large(part.values.dtype, part.region.shape):
        return 0
    return Value.of(data.encode(part, part.region.extents(part.shape))).size
