"""Writing a bundle.

    PREFIX.index                a table:  ""         -> BundleHeaderProto
                                          name       -> BundleEntryProto
                                          slice key  -> BundleEntryProto
    PREFIX.data-00000-of-00001  the values, end to end, in C order and without padding

The entry of a partitioned tensor has no values; it lists slices, each with an entry of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from ckptcodec.containers.table_writer import TableWriter
from ckptcodec.core.dtypes import BY_NAME, RESOURCE, STRING, VARIANT, DType
from ckptcodec.core.regions import Shape
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.formats.base import FormatWriter, Obstacle, WriteOptions
from ckptcodec.formats.bundle import names
from ckptcodec.formats.bundle.index import encode_header
from ckptcodec.formats.common import messages, strings
from ckptcodec.proto import BundleEntryProto
from ckptcodec.storage.sink import Sink
from ckptcodec.tensors.slices import TensorSlice
from ckptcodec.wire import crc, slice_keys


class BundleWriter(FormatWriter):
    dtypes = frozenset(BY_NAME.values()) - {RESOURCE}
    compression = "snappy"  # of the index only
    has_slices = True

    def obstacle_in_name(self, name: str) -> Obstacle | None:
        return None if name else Obstacle("an empty name", 'use format="v3"')

    def shard_files(self, prefix: str, shards: int) -> tuple[str, ...]:
        return names.data_files(prefix, shards)

    def write_shard(
        self, sink: Sink, number: int, slices: Sequence[TensorSlice], options: WriteOptions
    ) -> list[bytes]:
        return _write_data(sink, number, slices)

    def write_index(
        self,
        sink: Sink,
        shards: Sequence[Sequence[TensorSlice]],
        entries: list[bytes],
        options: WriteOptions,
    ) -> None:
        _write_index(sink, shards, entries, compress=bool(options.compression))


def _write_index(
    sink: Sink, shards: Sequence[Sequence[TensorSlice]], values: list[bytes], *, compress: bool
) -> None:
    """``values`` has the entry of each slice of ``shards``, in their order."""
    partitioned: dict[bytes, BundleEntryProto] = {}
    keys = [
        p.name.encode() if p.region.shape == p.shape else _list(p, partitioned)
        for shard in shards
        for p in shard
    ]
    keys += partitioned
    values = values + [entry.SerializeToString() for entry in partitioned.values()]
    if partitioned and len(set(keys)) < len(keys):
        key = Counter(keys).most_common(1)[0][0]
        raise InvalidArgumentError(f"the name {key!r} is also the key of a slice; choose another")

    order = sorted(range(len(keys)), key=keys.__getitem__)
    table = TableWriter(sink, compress=compress)
    table.add(b"", encode_header(len(shards)))
    table.extend(zip(map(keys.__getitem__, order), map(values.__getitem__, order), strict=True))
    table.finish()


def _list(part: TensorSlice, partitioned: dict[bytes, BundleEntryProto]) -> bytes:
    """List a slice in its tensor's entry, and return the key of its own."""
    name = part.name.encode()
    if name not in partitioned:
        partitioned[name] = BundleEntryProto.FromString(
            _type_and_shape(part.values.dtype, part.shape)
        )
    extents = part.region.extents(part.shape)
    messages.write_extents(partitioned[name].slices.add(), extents)
    return slice_keys.encode(name, extents)


def _write_data(sink: Sink, shard: int, slices: Sequence[TensorSlice]) -> list[bytes]:
    """Write the values of each slice, and return their entries."""
    entries, place = [], BundleEntryProto(shard_id=shard)
    for part in slices:
        values, offset = part.values, sink.position
        if values.dtype is STRING:
            running = strings.write_strings(sink, values.strings)
        elif values.dtype is VARIANT:
            running = strings.write_variants(sink, values.strings())
        elif isinstance(raw := values.raw(), bytes):
            sink.write(raw)
            running = crc.extend(raw, 0)
        else:
            running = sink.write_summed(raw.chunks(), raw.size)
        place.offset, place.size, place.crc32c = offset, sink.position - offset, crc.mask(running)
        entries.append(_type_and_shape(values.dtype, values.shape) + place.SerializeToString())
    return entries


@lru_cache(maxsize=256)
def _type_and_shape(dtype: DType, shape: Shape) -> bytes:
    entry = BundleEntryProto(dtype=dtype.number)  # type: ignore[arg-type]
    messages.write_shape(entry.shape, shape)
    return entry.SerializeToString()
