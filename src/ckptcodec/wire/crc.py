"""CRC-32C, and the masked form in which files store it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import TypeAlias, TypeVar

from ckptcodec.core.lazy_numpy import Array

Bytes: TypeAlias = bytes | bytearray | memoryview
Integers = TypeVar("Integers", int, Array)

_POLYNOMIAL = 0x82F63B78  # Castagnoli's, with x^0 in the top bit
_MASK_DELTA = 0xA282EAD8


def _implementation() -> Callable[[Bytes, int], int]:
    try:
        from fastcrc.crc32 import iscsi
    except ImportError:
        from crcmod.predefined import mkCrcFun

        portable = mkCrcFun("crc-32c")
        return lambda data, crc: int(portable(bytes(data), crc))
    return iscsi


#: ``extend(data, crc)`` is the CRC of the bytes behind ``crc`` followed by ``data``. Start at 0.
extend = _implementation()


def mask(crc: Integers) -> Integers:
    """The stored form. Masking keeps the CRC of data that holds CRCs from being trivial."""
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def packed(crc: int) -> bytes:
    """The four bytes that a file holds."""
    return mask(crc).to_bytes(4, "little")


def combine(first: int, second: int, second_size: int) -> int:
    """The CRC of two runs of bytes in a row, from the CRC of each.

    Appending n bytes multiplies the first CRC by x^(8n) modulo the polynomial.
    """
    return _multiply(first, _x_to_the(8 * second_size)) ^ second


@lru_cache(maxsize=256)  # most of a tensor's chunks are of one size
def _x_to_the(power: int) -> int:
    product = 1 << 31
    for bit in range(power.bit_length()):
        if power >> bit & 1:
            product = _multiply(product, _x_to_the_two_to_the(bit))
    return product


@cache
def _x_to_the_two_to_the(power: int) -> int:
    if power == 0:
        return 1 << 30
    root = _x_to_the_two_to_the(power - 1)
    return _multiply(root, root)


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ (_POLYNOMIAL if b & 1 else 0)
    return product
