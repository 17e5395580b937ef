"""Between our tuples and the protobuf messages that both formats use."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ckptcodec.core import limits
from ckptcodec.core.regions import WHOLE, Extents, Region, Shape
from ckptcodec.errors import CorruptCheckpointError, UnsupportedError
from ckptcodec.proto import TensorShapeProto, TensorSliceProto, VersionDef
from ckptcodec.wire.crc import Bytes

VERSION = 1  # of either format, as its producer and as its consumer

AnyMessage = TypeVar("AnyMessage", bound=Message)


def parse(kind: type[AnyMessage], data: Bytes) -> AnyMessage:
    try:
        return kind.FromString(bytes(data))
    except (DecodeError, UnicodeDecodeError):  # the latter from the pure-Python runtime
        raise CorruptCheckpointError(f"a {kind.__name__} message does not parse") from None


def check_versions(versions: VersionDef) -> None:
    if versions.min_consumer > VERSION or VERSION in versions.bad_consumers:
        raise UnsupportedError(
            f"the file rules out readers of format version {VERSION}, which this is "
            f"(min_consumer {versions.min_consumer}, bad_consumers {list(versions.bad_consumers)})"
            "; try a newer ckptcodec"
        )


def read_shape(message: TensorShapeProto) -> Shape:
    shape = tuple([dim.size for dim in message.dim[: limits.MAX_DIMENSIONS + 1]])
    return checked_shape(shape, is_known=not message.unknown_rank)


def checked_shape(shape: Shape, *, is_known: bool = True) -> Shape:
    if not is_known or min(shape, default=0) < 0:
        raise CorruptCheckpointError(f"the shape {list(shape)} is not fully known")
    # A zero makes the product small, however large the other sides are.
    if len(shape) > limits.MAX_DIMENSIONS or max(math.prod(shape), 0, *shape) > limits.MAX_ELEMENTS:
        raise CorruptCheckpointError("its shape is larger than any tensor's can be")
    return shape


def write_shape(message: TensorShapeProto, shape: Shape) -> None:
    message.SetInParent()  # TensorFlow writes a scalar's shape too, though it is empty
    for size in shape:
        message.dim.add(size=size)


def read_extents(message: TensorSliceProto) -> Extents:
    if len(message.extent) > limits.MAX_DIMENSIONS:
        raise CorruptCheckpointError("a slice has more dimensions than any tensor can")
    return tuple([(e.start, e.length if e.HasField("length") else -1) for e in message.extent])


def write_extents(message: TensorSliceProto, extents: Iterable[tuple[int, int]]) -> None:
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
