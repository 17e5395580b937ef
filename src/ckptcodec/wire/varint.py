"""One varint at a time: seven bits a byte, lowest first, the top bit set on all but the last."""

from __future__ import annotations

from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.wire.crc import Bytes

MAX_SIZE = 10

_ONE_BYTE = [bytes([value]) for value in range(0x80)]


def encode(value: int) -> bytes:
    """Encode a number that is not negative."""
    if value < 0x80:
        return _ONE_BYTE[value]
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def decode(data: Bytes, at: int) -> tuple[int, int]:
    """Return the number that starts at ``at``, and the position after it."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = shift = 0
    for byte in data[at : at + MAX_SIZE]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at + shift // 7
    raise CorruptCheckpointError("a varint is cut short or has no end")
