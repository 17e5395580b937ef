"""Writing a bundle.

    PREFIX.index                a table:  ""         -> BundleHeaderProto
                                          name       -> BundleEntryProto
                                          slice key  -> BundleEntryProto
    PREFIX.data-00000-of-00001  the values, end to end, in C order and without padding

The entry of a partitioned tensor has no values; it lists slices, each with an entry of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from ckptcodec import dtypes
from ckptcodec.containers.table_writer import TableWriter
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.formats import messages, naming, strings
from ckptcodec.formats.bundle.index import encode_header
from ckptcodec.formats.planned import PlannedSlice
from ckptcodec.proto import BundleEntryProto
from ckptcodec.slices import Shape
from ckptcodec.storage.atomic import Transaction
from ckptcodec.storage.sink import Sink
from ckptcodec.wire import crc, slice_keys


def write(
    files: Transaction, prefix: str, shards: Sequence[Sequence[PlannedSlice]], *, compress: bool
) -> None:
    """The index is made last, and so is renamed last."""
    entries: dict[bytes, bytes] = {}
    partitioned: dict[bytes, BundleEntryProto] = {}
    for shard, path in enumerate(naming.data_files(prefix, len(shards))):
        place = BundleEntryProto(shard_id=shard)
        with files.create(path) as sink:
            for planned in shards[shard]:
                name, dtype, shape, region, _ = planned
                place.offset = offset = sink.position
                place.crc32c = crc.mask(_write_values(sink, planned))
                place.size = sink.position - offset
                key = name.encode() if region.shape == shape else _list(planned, partitioned)
                _add(entries, key, _type_and_shape(dtype, region.shape) + place.SerializeToString())
    for key, entry in partitioned.items():
        _add(entries, key, entry.SerializeToString())

    entries[b""] = encode_header(len(shards))
    with files.create(prefix + naming.INDEX) as sink:
        table = TableWriter(sink, compress=compress)
        for key in sorted(entries):
            table.add(key, entries[key])
        table.finish()


def _list(planned: PlannedSlice, partitioned: dict[bytes, BundleEntryProto]) -> bytes:
    """List a slice in its tensor's entry, and return the key of its own."""
    name = planned.name.encode()
    if name not in partitioned:
        partitioned[name] = BundleEntryProto.FromString(
            _type_and_shape(planned.dtype, planned.shape)
        )
    extents = planned.region.extents(planned.shape)
    messages.write_extents(partitioned[name].slices.add(), extents)
    return slice_keys.encode(name, extents)


def _write_values(sink: Sink, planned: PlannedSlice) -> int:
    """Returns their CRC."""
    if planned.dtype is dtypes.STRING:
        return strings.write_strings(sink, planned.strings)
    if planned.dtype is dtypes.VARIANT:
        return strings.write_variants(sink, planned.strings())
    raw = planned.raw()
    if isinstance(raw, bytes):
        sink.write(raw)
        return crc.extend(raw, 0)
    return sink.write_summed(raw.chunks(), raw.size)


@lru_cache(maxsize=256)
def _type_and_shape(dtype: dtypes.DType, shape: Shape) -> bytes:
    entry = BundleEntryProto(dtype=dtype.number)  # type: ignore[arg-type]
    messages.write_shape(entry.shape, shape)
    return entry.SerializeToString()


def _add(entries: dict[bytes, bytes], key: bytes, entry: bytes) -> None:
    if key in entries:
        raise InvalidArgumentError(f"the name {key!r} is also the key of a slice; choose another")
    entries[key] = entry
