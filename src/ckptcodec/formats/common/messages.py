"""Protobuf messages: to and from our tuples, and walked in a file without reading large fields.

field = tag (varint: number << 3 | wire type) | value
value = a varint, 8 bytes, a size (varint) and so many bytes, or 4 bytes: wire types 0, 1, 2, 5
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ckptcodec import proto
from ckptcodec.core import limits
from ckptcodec.core.regions import WHOLE, Extents, Region, Shape
from ckptcodec.errors import CorruptCheckpointError, UnsupportedError
from ckptcodec.storage.source import Source
from ckptcodec.wire import fields, varint
from ckptcodec.wire.crc import Bytes

if TYPE_CHECKING:
    from google.protobuf.message import Message

VERSION = 1  # of either format, as its producer and as its consumer
USUAL_VERSIONS = bytes([0x08, VERSION])  # a VersionDef that names only the producer
WHOLE_AXIS = b"\x0a\x00"  # in a TensorSliceProto

AnyMessage = TypeVar("AnyMessage", bound="Message")
HAS_VARINT, HAS_SIZE = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_READ_AHEAD = 256 << 10


def parse(kind: type[AnyMessage], data: Bytes) -> AnyMessage:
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(bytes(data))
    except (DecodeError, UnicodeDecodeError):  # the latter from the pure-Python runtime
        raise CorruptCheckpointError(f"a {kind.__name__} message does not parse") from None


def check_versions(versions: proto.VersionDef) -> None:
    if versions.min_consumer > VERSION or VERSION in versions.bad_consumers:
        raise UnsupportedError(
            f"the file rules out readers of format version {VERSION}, which this is "
            f"(min_consumer {versions.min_consumer}, bad_consumers {list(versions.bad_consumers)})"
            "; try a newer ckptcodec"
        )


def read_shape(message: proto.TensorShapeProto) -> Shape:
    shape = tuple([dim.size for dim in message.dim[: limits.MAX_DIMENSIONS + 1]])
    return checked_shape(shape, is_known=not message.unknown_rank)


def decode_shape(data: bytes) -> Shape:
    """Of a TensorShapeProto. The usual encoding does not wait for the bindings to load."""
    dims, end = fields.split_repeated(data, fields.tag(2, fields.SIZED))
    (sizes,), irregular = fields.split(data, *dims, [fields.tag(1, fields.NUMBER)])
    if end < len(data) or irregular:
        return read_shape(parse(proto.TensorShapeProto, data))
    return checked_shape(tuple(sizes.values[: limits.MAX_DIMENSIONS + 1]))


def checked_shape(shape: Shape, *, is_known: bool = True) -> Shape:
    if not is_known or min(shape, default=0) < 0:
        raise CorruptCheckpointError(f"the shape {list(shape)} is not fully known")
    # A zero makes the product small, however large the other sides are.
    if len(shape) > limits.MAX_DIMENSIONS or max(math.prod(shape), 0, *shape) > limits.MAX_ELEMENTS:
        raise CorruptCheckpointError("its shape is larger than any tensor's can be")
    return shape


def write_shape(message: proto.TensorShapeProto, shape: Shape) -> None:
    message.SetInParent()  # TensorFlow writes a scalar's shape too, though it is empty
    for size in shape:
        message.dim.add(size=size)


def read_extents(message: proto.TensorSliceProto) -> Extents:
    if len(message.extent) > limits.MAX_DIMENSIONS:
        raise CorruptCheckpointError("a slice has more dimensions than any tensor can")
    return tuple([(e.start, e.length if e.HasField("length") else -1) for e in message.extent])


def write_extents(message: proto.TensorSliceProto, extents: Iterable[tuple[int, int]]) -> None:
    for start, length in extents:
        if (start, length) == WHOLE:
            message.extent.add()
        else:
            message.extent.add(start=start, length=length)


def read_region(extents: Extents, shape: Shape) -> Region:
    try:
        return Region.from_extents(extents, shape)
    except ValueError as error:
        raise CorruptCheckpointError(str(error)) from None


class Field(NamedTuple):
    number: int
    wire_type: int
    #: Offsets in the file: of the tag, of the value (after its size), and of the next field.
    start: int
    value_start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.value_start


class MessageFile:
    """Reads through a window, since most fields are tiny."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._base, self._window = 0, b""

    def read(self, start: int, stop: int) -> bytes:
        if not self._base <= start <= stop <= self._base + len(self._window):
            if stop - start > _READ_AHEAD:
                return self.source.read(start, stop - start)
            size = min(_READ_AHEAD, self.source.size - start)
            self._base, self._window = start, self.source.read(start, size)
        return self._window[start - self._base : stop - self._base]

    def fields(self, start: int, stop: int) -> Iterator[Field]:
        """The fields of the message between two offsets. Raises where it stops making sense."""
        at = start
        while at < stop:
            head = self.read(at, min(stop, at + 2 * varint.MAX_SIZE))
            is_short = len(head) > 1 and 8 <= head[0] < 128 and head[1] < 128
            if is_short and head[0] & 7 == HAS_SIZE and (end := at + 2 + head[1]) <= stop:
                yield Field(head[0] >> 3, HAS_SIZE, at, at + 2, end)  # as nearly every node is
                at = end
                continue
            try:
                tag, used = varint.decode(head, 0)
                number, after = varint.decode(head, used) if tag & 7 in (0, 2) else (0, used)
            except CorruptCheckpointError:
                raise self._fault(at, stop, is_cut=len(head) < 2 * varint.MAX_SIZE) from None
            if tag < 8 or tag & 7 not in (HAS_VARINT, HAS_SIZE, *_FIXED_SIZES):
                raise self._fault(at, stop, is_cut=False)
            size = number if tag & 7 == HAS_SIZE else _FIXED_SIZES.get(tag & 7, 0)
            if at + after + size > stop:
                raise self._fault(at, stop, is_cut=True)
            value_start = at + (used if tag & 7 == HAS_VARINT else after)
            yield Field(tag >> 3, tag & 7, at, value_start, at + after + size)
            at += after + size

    def _fault(self, at: int, stop: int, *, is_cut: bool) -> CorruptCheckpointError:
        if is_cut and stop == self.source.size:
            message = "the file is truncated, and ends within the field that starts here"
            return CorruptCheckpointError(
                message, file=self.source.name, offset=at, kind="truncated"
            )
        return CorruptCheckpointError("this is no protobuf field", file=self.source.name, offset=at)


def framed(number: int, value: bytes) -> bytes:
    """``value`` as the field ``number``, with its size."""
    return header(number, len(value)) + value


def header(number: int, size: int) -> bytes:
    return varint.encode(number << 3 | HAS_SIZE) + varint.encode(size)
