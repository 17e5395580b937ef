"""The table of contents: the first record of every v3 file."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, ClassVar, cast

from ckptcodec import proto
from ckptcodec.containers.record import Record
from ckptcodec.core import dtypes, limits
from ckptcodec.core.columns import column
from ckptcodec.core.regions import Extents, Region, whole_extents
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    UnknownFormatError,
    add_location,
)
from ckptcodec.formats.common import messages
from ckptcodec.formats.contents import agree
from ckptcodec.formats.v3 import envelope
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.wire import fields, lists, slice_keys, varint
from ckptcodec.wire.crc import Bytes
from ckptcodec.wire.fields import Field
from ckptcodec.wire.pieces import cut

if TYPE_CHECKING:
    from ckptcodec.tensors.slices import Piece

_FIRST_FIELD = b"\x0a"  # the tag of `meta`, of `tensor` in that, and of `name` in that
_TENSOR_TAGS = list(b"\x12\x18\x22")  # of a tensor's shape, type and slice
_USUAL_VERSIONS = messages.framed(2, messages.USUAL_VERSIONS)
_TENSORS_AT_A_TIME = 4096
_MAX_ENVELOPE = 128  # bytes of framing, or of one dimension
_MAX_ELEMENT = 18  # an unpacked complex128


class Listing:
    """All that the contents say of a tensor but its name. Many tensors have the same."""

    #: Of a name that is not listed.
    NONE: ClassVar[Listing]

    def __init__(self, layout: Layout, slices: list[tuple[Extents, Region]]) -> None:
        self.layout = layout
        self.slices = slices  # those in this file
        #: If one slice is all of it: that, encoded; and what is around the name in its key.
        self.whole, self.key_frame = None, (b"", b"")
        if len(slices) == 1 and slices[0][1].shape == layout.shape:
            self.whole = envelope.encode_extents(slices[0][0])
            self.key_frame = slice_keys.frame(slices[0][0])

    @cached_property
    def regions(self) -> dict[Extents, Region]:
        return dict(self.slices)

    def as_listed(self, extents: Extents) -> Extents | None:
        """A whole dimension has two encodings, and the one in the contents decides the key."""
        with suppress(ValueError):
            return self._extents.get(Region.from_extents(extents, self.layout.shape))
        return None

    @cached_property
    def _extents(self) -> dict[Region, Extents]:
        return {region: extents for extents, region in self.slices}


Listing.NONE = Listing(Layout(dtypes.STRING, ()), [])


def encode(pieces: Sequence[Piece]) -> bytes:
    """The record for ``pieces``, which are sorted by name."""
    from ckptcodec.tensors.slices import SmallTensors, TensorSlice  # which no reader needs

    meta = bytearray()
    for _, group in itertools.groupby(pieces, key=lambda piece: piece.names[0]):
        first, *others = group
        names = first.names
        if isinstance(first, SmallTensors):
            around = lists.map_alike(_around_name, lists.encoded_sizes(names), first.layouts)
            meta += b"".join(lists.framed(around, names))
        else:
            regions = (part.region for part in (first, *others) if isinstance(part, TensorSlice))
            layout = layout_of(first.values.dtype, first.shape)
            name = names[0].encode()
            meta += name.join(_around_name(len(name), layout, *regions))
    meta += _USUAL_VERSIONS
    return _FIRST_FIELD + varint.encode(len(meta)) + meta


@lru_cache(maxsize=256)
def _around_name(name_size: int, layout: Layout, *regions: Region) -> tuple[bytes, bytes]:
    """With no ``regions``, it is whole."""
    shape = layout.shape
    tensor = proto.SavedSliceMeta(type=layout.dtype.number)  # type: ignore[arg-type]
    messages.write_shape(tensor.shape, shape)
    for region in regions or [Region.whole(shape)]:
        messages.write_extents(tensor.slice.add(), region.extents(shape))
    before = _FIRST_FIELD + varint.encode(name_size) if name_size else b""
    after = tensor.SerializeToString()
    return _FIRST_FIELD + varint.encode(len(before) + name_size + len(after)) + before, after


def require_plausible(meta: proto.SavedTensorSliceMeta, size: int, capacity: int) -> None:
    """Refuse a list that is too long to be true, before any work is done for each of its items."""
    if size // 2 > min(capacity + limits.SPARE_SLICES, limits.MAX_SLICES):  # none takes fewer bytes
        limits.require_slices(len(meta.tensor), capacity)
        limits.require_slices(sum([len(tensor.slice) for tensor in meta.tensor]), capacity)


def bounds(first: Record, capacity: int) -> tuple[int, int]:
    """The most bytes and the most records that we allow a file with these contents."""
    meta = messages.parse(proto.SavedTensorSlices, first.read()).meta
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


def decode(record: Bytes, capacity: int, on_error: ErrorHandler) -> tuple[list[str], list[Listing]]:
    """The names and the listings of the tensors in a file that could hold ``capacity`` records."""
    meta, tensors, versions = _split(record)
    limits.require_slices(len(tensors.values), capacity)
    decoded: dict[bytes, Listing | CheckpointError] = {}
    names, encodings, parsed = _names_apart(meta, tensors, decoded)
    if parsed:
        counts = lists.map_alike(lambda e: len(parsed[e].slice) if e in parsed else 1, encodings)
        limits.require_slices(sum(counts), capacity)
    if versions:
        messages.check_versions(versions)

    decoded |= {encoded: _decode_listing(tensor) for encoded, tensor in parsed.items()}
    listed = lists.map_alike(decoded.__getitem__, encodings)
    if all(isinstance(each, Listing) for each in decoded.values()) and len({*names}) == len(names):
        return names, cast("list[Listing]", listed)
    listings: dict[str, Listing] = {}
    for name, found in zip(names, listed, strict=True):
        if not isinstance(found, Listing):
            on_error(add_location(copy.copy(found), tensor=name))
        elif (old := listings.get(name)) is None:
            listings[name] = found
        elif agree(name, old.layout, found.layout, on_error):
            listings[name] = Listing(old.layout, old.slices + found.slices)
    return list(listings), list(listings.values())


def _split(record: Bytes) -> tuple[Bytes, Field, proto.VersionDef | None]:
    """The ``meta`` message, where its tensors are, and its versions unless they are the usual."""
    start = envelope.field_to_end(bytes(record[:_MAX_ENVELOPE]), 0, _FIRST_FIELD, len(record))
    if start is not None:
        meta = memoryview(record)[start:]
        tensors, end = fields.split_repeated(meta, _FIRST_FIELD[0])
        if meta[end:] in (b"", _USUAL_VERSIONS):
            return meta, tensors, None
        rest = messages.parse(proto.SavedTensorSliceMeta, meta[end:])
        if not rest.tensor:
            return meta, tensors, rest.versions
    # It is laid out in some other legal way.
    parsed = messages.parse(proto.SavedTensorSlices, record).meta
    usual = parsed.SerializeToString()
    return usual, fields.split_repeated(usual, _FIRST_FIELD[0])[0], parsed.versions


def _names_apart(
    meta: Bytes, tensors: Field, usual: dict[bytes, Listing | CheckpointError]
) -> tuple[list[str], list[bytes], dict[bytes, proto.SavedSliceMeta]]:
    """Each tensor's name, and the rest of its message.

    Each different rest is either put into ``usual`` with its listing, or is returned as parsed.
    """
    names: list[str] = []
    encodings: list[bytes] = []
    known: dict[bytes, bytes] = {}  # so that equal ones take memory once
    parsed: dict[bytes, proto.SavedSliceMeta] = {}

    def is_usual(rest: bytes) -> bool:
        if rest not in usual and rest not in parsed and (listing := _listing_if_usual(rest)):
            usual[rest] = listing
        return rest in usual

    for first in range(0, len(tensors.values), _TENSORS_AT_A_TIME):
        some = Field(*(each[first : first + _TENSORS_AT_A_TIME] for each in tensors))
        texts, rests = fields.split_names(meta, some, _FIRST_FIELD[0])
        are_usual = lists.map_alike(is_usual, rests)
        for row, message in enumerate(() if all(texts) and all(are_usual) else cut(meta, *some)):
            if not (texts[row] and are_usual[row]):
                tensor = messages.parse(proto.SavedSliceMeta, message)
                texts[row], tensor.name = tensor.name, ""
                rests[row] = tensor.SerializeToString()
                if not is_usual(rests[row]):
                    parsed.setdefault(rests[row], tensor)
        names += cast("list[str]", texts)
        encodings += lists.map_alike(lambda rest: known.setdefault(rest, rest), rests)
    return names, encodings, parsed


def _listing_if_usual(encoded: bytes) -> Listing | None:
    """Of a whole tensor as TensorFlow lists it, which needs no bindings."""
    place = column([0]), column([len(encoded)])
    (shape, number, extents), irregular = fields.split(encoded, *place, _TENSOR_TAGS)
    with suppress(CheckpointError):
        dims = messages.decode_shape(*cut(encoded, *shape))
        is_whole = extents.values[0] and cut(encoded, *extents) == [messages.WHOLE_AXIS * len(dims)]
        if is_whole and not irregular and number.values[0] < 1 << 31:
            layout = layout_of(dtypes.from_number(number.values[0]), dims)
            return Listing(layout, [(whole_extents(len(dims)), Region.whole(dims))])
    return None


def _decode_listing(tensor: proto.SavedSliceMeta) -> Listing | CheckpointError:
    try:
        shape = messages.read_shape(tensor.shape)
        listed = map(messages.read_extents, tensor.slice)
        slices = [(extents, messages.read_region(extents, shape)) for extents in listed]
    except CheckpointError as error:
        return error
    return Listing(layout_of(dtypes.from_number(tensor.type), shape), slices)


def merge(metas: Iterable[proto.SavedTensorSliceMeta]) -> proto.SavedTensorSlices:
    """The contents of a shard set, as if it were one file."""
    record = proto.SavedTensorSlices()
    record.meta.SetInParent()
    tensors: list[proto.SavedSliceMeta] = []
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

    def __init__(self, meta: proto.SavedTensorSliceMeta) -> None:
        limit = limits.MAX_DIMENSIONS + 1
        self._shapes = {t.name: tuple(dim.size for dim in t.shape.dim[:limit]) for t in meta.tensor}
        self._listed = {
            self._identity(tensor.name, extents): extents
            for tensor in meta.tensor
            for extents in map(messages.read_extents, tensor.slice)
        }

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
        message = messages.parse(proto.SavedTensorSlices, data)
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
