"""What ``packed`` does where there is no C module.

The loops run over byte positions, at most ten, and each pass handles that byte of every number.
"""

from __future__ import annotations

from typing import Any

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.wire.crc import Bytes
from ckptcodec.wire.varint import MAX_SIZE


def encoded_size(values: Array) -> int:
    negative = int(np.count_nonzero(values < 0)) if values.dtype.kind == "i" else 0
    longer = sum(int(np.count_nonzero(values >= bound)) for bound in _bounds(values))
    return values.size + longer + negative * (MAX_SIZE - 1)


def encode(values: Array) -> Array:
    lengths = np.ones(values.size, np.uint8)
    for bound in _bounds(values):
        lengths += (values >= bound).view(np.uint8)
    negative = (values < 0).view(np.uint8)
    lengths += negative * np.uint8(MAX_SIZE - 1)
    longest = int(lengths.max(initial=1))
    if longest == 1:
        return values.astype(np.uint8)

    starts = np.cumsum(lengths, dtype=np.intp)
    size = int(starts[-1])
    starts -= lengths
    # Bytes past a negative number's own width are all ones, and so need no pass, bar the tenth.
    out = np.full(size + MAX_SIZE, 0xFF, np.uint8)
    # Numbers too short for a pass spill into those after them, whose own bytes there have lower
    # positions. So going downwards, every spilt byte is written over.
    passes = min(longest, _groups(values.dtype), MAX_SIZE - 1)
    for position in reversed(range(passes)):
        group = (values >> 7 * position).astype(np.uint8) & 0x7F
        out[position:][starts] = group | (lengths > position + 1).view(np.uint8) * np.uint8(0x80)
    if longest == MAX_SIZE:
        out[MAX_SIZE - 1 :][starts[lengths == MAX_SIZE]] = 1
    return out[:size]


def decode_into(data: Bytes, out: Array) -> tuple[int, int] | None:
    """None if a varint is too long."""
    raw = np.frombuffer(data, np.uint8)[: out.size * MAX_SIZE]
    is_last = raw < 0x80
    if is_last.all():
        count = min(raw.size, out.size)
        out[:count] = raw[:count]
        return count, count

    edges = np.flatnonzero(np.concatenate(([True], is_last)))[: out.size + 1]
    starts, used = edges[:-1], int(edges[-1])
    longest = int(np.diff(edges).max(initial=0))
    if longest > MAX_SIZE or (starts.size < out.size and raw.size - used >= MAX_SIZE):
        return None

    unsigned = np.dtype(np.uint64) if out.dtype.kind == "b" else out.dtype
    values = np.zeros(starts.size, unsigned)
    going: Array = np.ones(starts.size, np.uint8)  # 1 while the number has bytes left
    for position in range(min(longest, _groups(unsigned))):
        byte = raw[position:].take(starts, mode="clip") * going
        values |= (byte & 0x7F).astype(unsigned) << unsigned.type(7 * position)
        going = byte >> 7
    out[: values.size] = values  # which tests a boolean against zero
    return values.size, used


def _groups(dtype: np.dtype[Any]) -> int:
    """How many groups of seven bits cover the type."""
    return -(-8 * dtype.itemsize // 7)


def _bounds(values: Array) -> list[Any]:
    """The values from which a varint is a byte longer, as far as ``values`` reach."""
    top = int(values.max(initial=0))
    return [values.dtype.type(1 << bits) for bits in range(7, top.bit_length(), 7)]
