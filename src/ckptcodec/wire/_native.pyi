from typing import Any

def unpack(data: Any, out: Any, width: int, is_bool: bool, /) -> tuple[int, int] | None:
    """The numbers made and the bytes used; None if a varint is too long."""

def pack(numbers: Any, width: int, is_signed: bool, out: Any = ..., /) -> int:
    """The size of the varints. ``out``, if given, needs 10 bytes a number and 16 to spare."""

def use_vectors(wanted: bool, /) -> bool:
    """Choose the AVX2 loops, if the processor has them, or the portable ones."""

def parse_entries(data: Any, base: int, key_budget: int, /) -> dict[bytes, tuple[int, int]] | None:
    """None if anything is amiss."""

def encode_entry(last_key: bytes, key: bytes, value: bytes, /) -> bytes:
    """A block's entry, sharing what it can with the last key."""

def split_fields(message: Any, wire_types: bytes, /) -> tuple[Any, ...] | None:
    """Fields 1, 2, 3 ... of a protobuf message, as numbers or bytes; an absent one is 0 or b"".

    None unless the message has only these, in order, once each, and no number is negative.
    """
