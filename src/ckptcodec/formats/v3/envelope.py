"""The few bytes in front of a data record's values, handled without the bindings.

    12 size                   SavedTensorSlices.data
       0a size name           SavedSlice.name, left out if empty
       12 size extents        SavedSlice.slice
       1a size                SavedSlice.data
          tag size values     one field of the TensorProto, which runs to the end of the record

That is how TensorFlow lays out every record of numbers. Knowing where the values start lets them
go straight between the file and the array.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

from ckptcodec import proto
from ckptcodec.core.regions import Extents, whole_extents
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.formats.common import messages
from ckptcodec.wire import fields, varint

#: How much of a record to look at. One with a longer envelope goes through the bindings.
PEEK = 4096

_RECORD, _NAME, _SLICE, _TENSOR = b"\x12", b"\x0a", b"\x12", b"\x1a"
#: The same as numbers: those of the outer message, and those of the SavedSlice.
RECORD_TAGS, SLICE_TAGS = list(_RECORD), list(_NAME + _SLICE + _TENSOR)


class Envelope(NamedTuple):
    name: bytes
    slice: bytes  # a serialized TensorSliceProto
    tensor_at: int  # where the TensorProto starts; it runs to the end of the record


@cache
def tag_numbers() -> dict[str, int]:
    """The tag of each field of TensorProto, as bytes or packed numbers."""
    return {f.name: fields.tag(f.number, fields.SIZED) for f in proto.TensorProto.DESCRIPTOR.fields}


@cache
def tag_of(field: str) -> bytes:
    return varint.encode(tag_numbers()[field])


@lru_cache(maxsize=4096)  # a checkpoint has many tensors, but few shapes
def encode(name_size: int, extents: Extents, field: str | None, size: int) -> tuple[bytes, bytes]:
    """What comes before and after the name, up to ``size`` bytes of values.

    They are those of ``field``, or with None, whole fields of the TensorProto.
    """
    before = _NAME + varint.encode(name_size) if name_size else b""
    field_head = tag_of(field) + varint.encode(size) if field and size else b""
    message = encode_extents(extents)
    after = _SLICE + varint.encode(len(message)) + message
    after += _TENSOR + varint.encode(len(field_head) + size) + field_head
    return _RECORD + varint.encode(len(before) + name_size + len(after) + size) + before, after


def encode_extents(extents: Extents) -> bytes:
    if extents == whole_extents(len(extents)):
        return messages.WHOLE_AXIS * len(extents)
    message = proto.TensorSliceProto()
    messages.write_extents(message, extents)
    return message.SerializeToString()


def decode(head: bytes, record_size: int) -> Envelope | None:
    """Read the start of a record, or return None if it is laid out some other way."""
    inner = field_to_end(head, 0, _RECORD, record_size)
    if inner is None:
        return None
    name, at = field(head, inner, _NAME)
    extents, at = field(head, at, _SLICE)
    tensor_at = field_to_end(head, at, _TENSOR, record_size)
    return None if tensor_at is None else Envelope(name, extents, tensor_at)


def field_to_end(head: bytes, at: int, tag: bytes, end: int) -> int | None:
    """Where a field's value starts, if the field at ``at`` has ``tag`` and stops at ``end``."""
    found = bounds(head, at, tag)
    return found[0] if found and found[1] == end else None


def field(head: bytes, at: int, tag: bytes) -> tuple[bytes, int]:
    """The value of an optional field, and where the next field starts."""
    found = bounds(head, at, tag)
    return (head[found[0] : found[1]], found[1]) if found else (b"", at)


def bounds(head: bytes, at: int, tag: bytes) -> tuple[int, int] | None:
    if head[at : at + len(tag)] != tag:
        return None
    try:
        size, start = varint.decode(head, at + len(tag))
    except CorruptCheckpointError:
        return None
    return start, start + size
