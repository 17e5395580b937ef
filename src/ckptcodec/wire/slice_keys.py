"""The table key of a tensor's slice, built so that byte order sorts by name and then position.

    00 | name | 00 01 | rank | start, length | start, length | ...

In the name, 00 becomes 00 ff and ff becomes ff 00. The rank is a byte count and that many
big-endian bytes. Each signed number takes the fewest bytes n that hold it in 7n bits, as two's
complement with the top n bits inverted: 0 is 80, -1 is 7f and 64 is c0 40.
"""

from __future__ import annotations

import re
from functools import lru_cache

from ckptcodec.core.regions import Extents, whole_extents
from ckptcodec.wire import lists

_ESCAPED = {b"\x00": b"\x00\xff", b"\xff": b"\xff\x00"}
_KEY = re.compile(rb"\x00((?:[^\x00\xff]|\x00\xff|\xff\x00)*)\x00\x01(.+)", re.DOTALL)
_MAX_NUMBER = 10


def encode(name: bytes, extents: Extents) -> bytes:
    if 0x00 in name or 0xFF in name:
        name = re.sub(rb"[\x00\xff]", lambda match: _ESCAPED[match[0]], name)
    return name.join(frame(extents))


def frame(extents: Extents) -> tuple[bytes, bytes]:
    """What comes before and after the name."""
    return b"\x00", b"\x00\x01" + _encode_extents(extents)


def of_whole(names: list[str], ranks: list[int]) -> list[bytes]:
    """The keys of many tensors that are not partitioned."""
    if "\0" in "".join(names):  # the other byte that is escaped is not in UTF-8
        return list(map(encode, map(str.encode, names), map(whole_extents, ranks)))
    return lists.framed(lists.map_alike(lambda rank: frame(whole_extents(rank)), ranks), names)


def decode(key: bytes) -> tuple[bytes, Extents] | None:
    """The name and extents in ``key``, or None if it is not a slice key."""
    match = _KEY.fullmatch(key)
    if not match:
        return None
    name = re.sub(rb"\x00\xff|\xff\x00", lambda pair: pair[0][:1], match[1])
    numbers = []
    rest = match[2][1 + match[2][0] :]
    while rest:
        number, size = _decode_signed(rest)
        numbers.append(number)
        rest = rest[size:]
    extents = tuple(zip(numbers[::2], numbers[1::2], strict=False))
    # Every slice has one encoding, so this checks the rank and each number's length.
    return (name, extents) if encode(name, extents) == key else None


@lru_cache(maxsize=256)
def _encode_extents(extents: Extents) -> bytes:
    rank = len(extents).to_bytes((len(extents).bit_length() + 7) // 8, "big")
    numbers = (_encode_signed(number) for extent in extents for number in extent)
    return bytes([len(rank)]) + rank + b"".join(numbers)


def _top_bits(size: int) -> int:
    return ((1 << size) - 1) << 7 * size


def _encode_signed(number: int) -> bytes:
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ _top_bits(size)).to_bytes(size, "big")


def _decode_signed(data: bytes) -> tuple[int, int]:
    # The number is as many bytes long as its first bit repeats.
    bits = format(int.from_bytes(data[:2].ljust(2, b"\x00"), "big"), "016b")
    size = min(len(bits) - len(bits.lstrip(bits[0])), _MAX_NUMBER)
    plain = int.from_bytes(data[:size], "big") ^ _top_bits(size)
    return int.from_bytes(plain.to_bytes(size, "big"), "big", signed=True), size
