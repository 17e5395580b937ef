"""Writing a bundle.

    PREFIX.index                a table:  ""         -> BundleHeaderProto
                                          name       -> BundleEntryProto
                                          slice key  -> BundleEntryProto
    PREFIX.data-00000-of-00001  the values, end to end, in C order and without padding

The entry of a partitioned tensor has no values; it lists slices, each with an entry of its own.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from ckptcodec.containers.record import Value
from ckptcodec.containers.table_writer import TableWriter
from ckptcodec.core import columns
from ckptcodec.core.dtypes import BY_NAME, OF_TENSORFLOW, RESOURCE, STRING, VARIANT, DType
from ckptcodec.core.lazy_numpy import np
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.formats.base import FormatWriter, Obstacle, WriteOptions
from ckptcodec.formats.bundle import data_files
from ckptcodec.formats.bundle.index import TAGS, encode_header
from ckptcodec.formats.common import messages, strings
from ckptcodec.proto import BundleEntryProto
from ckptcodec.storage.sink import Sink
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.tensors.lazy import LazyTensor, strings_of
from ckptcodec.tensors.slices import Piece, SmallTensors, TensorSlice
from ckptcodec.wire import crc, fields, lists, slice_keys

_ENTRIES_AT_A_TIME = 4096
# TensorFlow's reader can join the slices of only these types, though its writer slices any.
_JOINABLE = frozenset(
    BY_NAME[name]
    for family in (
        ("bfloat16", "float32", "float64", "complex64", "complex128", "bool"),
        ("int4", "uint4", "int8", "uint8", "int16", "int32", "int64", "qint8", "quint8", "qint32"),
    )
    for name in family
)


class BundleWriter(FormatWriter):
    dtypes = OF_TENSORFLOW - {RESOURCE}
    compression = "snappy"  # of the index only
    has_slices = True

    def can_slice(self, dtype: DType) -> bool:
        return dtype in _JOINABLE

    def obstacles_in_names(self, names: list[str]) -> dict[str, Obstacle]:
        return {} if all(names) else {"": Obstacle("an empty name", 'use format="v3"')}

    def shard_files(self, prefix: str, shards: int) -> tuple[str, ...]:
        return data_files.data_files(prefix, shards)

    def write_shard(
        self, sink: Sink, number: int, pieces: Sequence[Piece], options: WriteOptions
    ) -> list[bytes]:
        entries = []
        for piece in pieces:
            if isinstance(piece, SmallTensors):
                entries += _write_batch(sink, number, piece.read())
            else:
                entries.append(_write_slice(sink, number, piece.values))
        return entries

    def write_index(
        self,
        sink: Sink,
        shards: Sequence[Sequence[Piece]],
        entries: list[bytes],
        options: WriteOptions,
    ) -> None:
        partitioned: dict[bytes, BundleEntryProto] = {}
        keys: list[bytes] = []
        for piece in itertools.chain.from_iterable(shards):
            if isinstance(piece, TensorSlice) and piece.region.shape != piece.shape:
                keys.append(_list(piece, partitioned))
            else:
                keys += map(str.encode, piece.names)
        keys += partitioned
        if partitioned and len(set(keys)) < len(keys):
            key = Counter(keys).most_common(1)[0][0]
            raise InvalidArgumentError(
                f"the name {key!r} is also the key of a slice; choose another"
            )
        values = entries + [entry.SerializeToString() for entry in partitioned.values()]

        table = TableWriter(sink, compress=bool(options.compression))
        table.add(b"", encode_header(len(shards)))
        order = columns.sort_order(keys)
        for first in range(0, len(order), _ENTRIES_AT_A_TIME):
            some = order[first : first + _ENTRIES_AT_A_TIME]
            table.extend(columns.pick(keys, some), columns.pick(values, some))
        table.finish()


def _list(part: TensorSlice, partitioned: dict[bytes, BundleEntryProto]) -> bytes:
    """List a slice in its tensor's entry, and return the key of its own."""
    name = part.name.encode()
    if name not in partitioned:
        whole = layout_of(part.values.dtype, part.shape)
        partitioned[name] = BundleEntryProto.FromString(_type_and_shape(whole))
    extents = part.region.extents(part.shape)
    messages.write_extents(partitioned[name].slices.add(), extents)
    return slice_keys.encode(name, extents)


def _write_slice(sink: Sink, shard: int, values: LazyTensor) -> bytes:
    """Returns its entry."""
    offset = sink.position
    if values.dtype is STRING:
        running = strings.write_strings(sink, values.string_lists)
    elif values.dtype is VARIANT:
        running = strings.write_variants(sink, strings_of(values))
    else:
        raw = Value.of(values.raw())
        running = sink.write_summed(raw.chunks(), raw.size)
    place = BundleEntryProto(
        shard_id=shard, offset=offset, size=sink.position - offset, crc32c=crc.mask(running)
    )
    return _type_and_shape(values.layout()) + place.SerializeToString()


def _write_batch(sink: Sink, shard: int, batch: Batch) -> list[bytes]:
    """Returns their entries."""
    shards, offsets = np.full_like(batch.sizes, shard), sink.position + batch.starts
    places = [shards, offsets, batch.sizes, batch.checksums()]
    sink.reserve(len(batch.data))
    sink.write(batch.data)
    return fields.join(lists.map_alike(_type_and_shape, batch.layouts), TAGS[2:], places)


@lru_cache(maxsize=256)
def _type_and_shape(layout: Layout) -> bytes:
    entry = BundleEntryProto(dtype=layout.dtype.number)  # type: ignore[arg-type]
    messages.write_shape(entry.shape, layout.shape)
    return entry.SerializeToString()
