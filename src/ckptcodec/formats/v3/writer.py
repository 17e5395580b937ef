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
from ckptcodec.core.dtypes import BY_NAME, OF_TENSORFLOW, DType
from ckptcodec.core.regions import Shape
from ckptcodec.errors import LimitExceededError
from ckptcodec.formats.base import FormatWriter, WriteOptions
from ckptcodec.formats.v3 import contents, data
from ckptcodec.storage.sink import Sink, gzipped
from ckptcodec.tensors.slices import Piece, SmallTensors, sharing_readers
from ckptcodec.wire import lists, slice_keys

#: Each record's key and value; or for a batch, a list of each.
Records: TypeAlias = Iterable[tuple[bytes, Value | bytes] | tuple[list[bytes], list[bytes]]]

#: Protobuf's parsers stop just short of 2 GiB. TensorFlow saves nothing as large as this, so
#: whatever it can save, we write in one piece as it does.
MAX_RECORD = (2 << 30) - 512
_MAX_ELEMENT = 16  # bytes of a complex128, which is longer than any varint


class V3Writer(FormatWriter):
    has_slices = True

    def split(self, pieces: list[Piece]) -> list[Piece]:
        return _fit_in_records(pieces)

    def write_shard(
        self, sink: Sink, number: int, pieces: Sequence[Piece], options: WriteOptions
    ) -> list[bytes]:
        self.write_records(sink, _records(pieces), options.compression)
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
        for record in records:
            match record:
                case list(keys), list(values):
                    table.extend(keys, values)
                case bytes(key), bytes() | Value() as value:
                    table.add(key, value)
        table.finish()


class V3StreamWriter(V3Writer):
    dtypes = OF_TENSORFLOW
    compression = "gzip"

    def default_compression(self, name: str) -> str | None:
        return self.compression if name.lower().endswith(".gz") else None

    def write_records(self, sink: Sink, records: Records, compression: str | None) -> None:
        with gzipped(sink) if compression else nullcontext(sink) as out:
            for _, value in records:
                if isinstance(value, list):
                    stream.write_many(out, value)
                else:
                    stream.write(out, value)


def _records(pieces: Sequence[Piece]) -> Records:
    """Keys sort as names do, so only the slices of one tensor have to be put in order."""
    yield b"", contents.encode(pieces)
    for _, group in itertools.groupby(pieces, key=lambda piece: piece.names[0]):
        keyed = {}
        for piece in group:
            names = piece.names
            if isinstance(piece, SmallTensors):
                ranks = lists.map_alike(lambda layout: len(layout.shape), piece.layouts)
                yield slice_keys.of_whole(names, ranks), data.encode_batch(names, piece.read())
            else:
                extents = piece.region.extents(piece.shape)
                keyed[slice_keys.encode(names[0].encode(), extents)] = piece, extents
        for key in sorted(keyed):
            yield key, data.encode(*keyed[key])


def _may_be_too_large(dtype: DType, shape: Shape) -> bool:
    """Measuring may mean a pass over the values, so this is asked first."""
    return not dtype.itemsize or math.prod(shape) * _MAX_ELEMENT > MAX_RECORD // 2


def _fit_in_records(pieces: list[Piece]) -> list[Piece]:
    """The pieces, with any whose record would be too large cut into parts."""
    with sharing_readers(pieces) as shared:
        sizes = list(map(_record_size, shared))
    fitting = []
    for part, size in zip(pieces, sizes, strict=True):
        if size <= MAX_RECORD or isinstance(part, SmallTensors):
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


def _record_size(part: Piece) -> int:
    """0 if it certainly fits."""
    if isinstance(part, SmallTensors) or not _may_be_too_large(
        part.values.dtype, part.region.shape
    ):
        return 0
    return Value.of(data.encode(part, part.region.extents(part.shape))).size
