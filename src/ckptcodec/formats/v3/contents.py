"""The table of contents: the first record of every v3 file."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from ckptcodec.containers.record import Record
from ckptcodec.core import dtypes, limits
from ckptcodec.core.regions import Extents, Region, Shape
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    UnknownFormatError,
    add_location,
)
from ckptcodec.formats.common import messages
from ckptcodec.formats.v3 import envelope
from ckptcodec.proto import SavedSliceMeta, SavedTensorSliceMeta, SavedTensorSlices
from ckptcodec.tensors.slices import TensorSlice
from ckptcodec.wire import slice_keys, varint

_FIRST_FIELD = b"\x0a"  # the tag of `meta`, of `tensor` in that, and of `name` in that
_MAX_ENVELOPE = 128  # bytes of framing, or of one dimension
_MAX_ELEMENT = 18  # an unpacked complex128


@dataclass(slots=True, eq=False)
class Layout:
    """All that the contents say of a tensor but its name. Many tensors have the same."""

    dtype: dtypes.DType
    shape: Shape
    slices: list[tuple[Extents, Region]]  # those in this file


def encode(slices: Sequence[TensorSlice]) -> bytes:
    """The record for ``slices``, which are sorted by name."""
    meta = bytearray()
    partitioned: list[Region] = []
    for number, part in enumerate(slices, 1):
        name, dtype = part.name.encode(), part.values.dtype
        if part.region.shape == part.shape:
            meta += name.join(_around_name(len(name), dtype, part.shape))
            continue
        partitioned.append(part.region)
        if number == len(slices) or slices[number].name != part.name:
            meta += name.join(_around_name(len(name), dtype, part.shape, *partitioned))
            partitioned.clear()
    meta += SavedTensorSliceMeta(versions={"producer": messages.VERSION}).SerializeToString()
    return _FIRST_FIELD + varint.encode(len(meta)) + meta


@lru_cache(maxsize=256)
def _around_name(
    name_size: int, dtype: dtypes.DType, shape: Shape, *regions: Region
) -> tuple[bytes, bytes]:
    """With no ``regions``, it is whole."""
    tensor = SavedSliceMeta(type=dtype.number)  # type: ignore[arg-type]
    messages.write_shape(tensor.shape, shape)
    for region in regions or [Region.whole(shape)]:
        messages.write_extents(tensor.slice.add(), region.extents(shape))
    before = _FIRST_FIELD + varint.encode(name_size) if name_size else b""
    after = tensor.SerializeToString()
    return _FIRST_FIELD + varint.encode(len(before) + name_size + len(after)) + before, after


def require_plausible(meta: SavedTensorSliceMeta, size: int, capacity: int) -> None:
    """Refuse a list that is too long to be true, before any work is done for each of its items."""
    if size // 2 > min(capacity + limits.SPARE_SLICES, limits.MAX_SLICES):  # none takes fewer bytes
        limits.require_slices(len(meta.tensor), capacity)
        limits.require_slices(sum([len(tensor.slice) for tensor in meta.tensor]), capacity)


def bounds(first: Record, capacity: int) -> tuple[int, int]:
    """The most bytes and the most records that we allow a file with these contents."""
    meta = messages.parse(SavedTensorSlices, first.read()).meta
    require_plausible(meta, first.size, capacity)
    size, records = first.size + limits.SPARE_BYTES, 1 + limits.SPARE_RECORDS
    for tensor in meta.tensor:
        records += len(tensor.slice)
        dims = tensor.shape.dim[: limits.MAX_DIMENSIONS]
        size += len(tensor.slice) * (_MAX_ENVELOPE * (1 + len(dims)) + 4 * len(tensor.name))
        if dtypes.from_number(tensor.type).itemsize:
            size += _MAX_ELEMENT * math.prod(max(0, dim.size) for dim in dims)
        else:
            size += len(tensor.slice) * limits.MAX_RECORD_BYTES
    return size, records


def decode(meta: SavedTensorSliceMeta, on_error: ErrorHandler) -> Iterator[tuple[str, Layout]]:
    """This takes the names out of ``meta``, so that each layout need be decoded only once."""
    messages.check_versions(meta.versions)
    layouts: dict[bytes, Layout] = {}
    for tensor in meta.tensor:
        name, tensor.name = tensor.name, ""
        encoded = tensor.SerializeToString()
        if encoded not in layouts:
            try:
                layouts[encoded] = _decode_layout(tensor)
            except CheckpointError as error:
                on_error(add_location(error, tensor=name))
                continue
        yield name, layouts[encoded]


def _decode_layout(tensor: SavedSliceMeta) -> Layout:
    shape = messages.read_shape(tensor.shape)
    listed = map(messages.read_extents, tensor.slice)
    slices = [(extents, messages.read_region(extents, shape)) for extents in listed]
    return Layout(dtypes.from_number(tensor.type), shape, slices)


def merge(metas: Iterable[SavedTensorSliceMeta]) -> SavedTensorSlices:
    """The contents of a shard set, as if it were one file."""
    record = SavedTensorSlices()
    record.meta.SetInParent()
    tensors: list[SavedSliceMeta] = []
    for meta in metas:
        tensors += meta.tensor
        if meta.HasField("versions"):
            record.meta.versions.MergeFrom(meta.versions)
    merged = record.meta.tensor
    for tensor in sorted(tensors, key=lambda tensor: tensor.name):
        if not merged or merged[-1].name != tensor.name:
            merged.append(tensor)
        elif (merged[-1].type, merged[-1].shape) == (tensor.type, tensor.shape):
            merged[-1].slice.extend(tensor.slice)
        else:
            raise CorruptCheckpointError(
                "the shards disagree on its type or shape", tensor=tensor.name
            )
    return record


class Keys:
    """Finds the key of a data record, for where records come without keys.

    A whole dimension has two encodings, and the one in the contents decides the key.
    """

    def __init__(self, meta: SavedTensorSliceMeta) -> None:
        limit = limits.MAX_DIMENSIONS + 1
        self._shapes = {t.name: tuple(dim.size for dim in t.shape.dim[:limit]) for t in meta.tensor}
        self._listed = {
            self._identity(tensor.name, extents): extents
            for tensor in meta.tensor
            for extents in map(messages.read_extents, tensor.slice)
        }

    def __len__(self) -> int:
        return len(self._listed)

    def lists(self, name: str, extents: Extents) -> bool:
        return self._identity(name, extents) in self._listed

    def of(self, name: str, extents: Extents) -> bytes:
        listed = self._listed.get(self._identity(name, extents), extents)
        return slice_keys.encode(name.encode(), listed)

    def _identity(self, name: str, extents: Extents) -> tuple[str, Region | Extents]:
        with suppress(KeyError, ValueError):
            return name, Region.from_extents(extents, self._shapes[name])
        return name, extents


def require_contents(first: Record) -> Record:
    """A stream's first record has to be a table of contents."""
    if not is_contents(first):
        raise UnknownFormatError(
            "this is a TFRecord file of something else, such as a data set or an event log, with "
            "no checkpoint's table of contents; tf.data.TFRecordDataset or TensorBoard opens it",
            file=first.source.name,
        )
    return first


def is_contents(record: Record) -> bool:
    if _starts_with_a_tensor(record):
        return True  # without parsing a list that may be very long
    data = record.read()
    try:
        message = messages.parse(SavedTensorSlices, data)
    except CheckpointError:
        return False
    # A tf.train.Example can parse as contents, but then nothing in it has a type.
    tensors = message.meta.tensor
    return message.HasField("meta") and (not tensors or any(tensor.type for tensor in tensors))


def _starts_with_a_tensor(record: Record) -> bool:
    head = record.cursor().peek(envelope.PEEK)
    meta = envelope.field_to_end(head, 0, b"\x0a", record.size)
    tensor = None if meta is None else envelope.bounds(head, meta, b"\x0a")
    if tensor is None:
        return False
    _, after_name = envelope.field(head, tensor[0], b"\x0a")
    _, after_shape = envelope.field(head, after_name, b"\x12")
    return after_shape < tensor[1] and head.startswith(b"\x18", after_shape)  # its type
