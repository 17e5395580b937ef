"""Histograms of values that come a chunk at a time, and whose range is not known beforehand.

Bins are a power of two wide and start at multiples of that, so that when the range grows,
neighbours can be joined without loss. The result does not depend on how the values came.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from ckptcodec.core.frames import Frame
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.numerics.numbers import Histogram

MAX_BINS = 24
#: Bins as the C module lays them out. Results keep them so, as that is one object for each.
Packed: TypeAlias = bytes
_PACKING = struct.Struct(f"=2d3q{MAX_BINS}q")
_BEFORE_COUNTS = 5  # fields


class Bins(NamedTuple):
    """Of finite values from ``low`` to ``high``. The first starts at ``first * 2**exponent``."""

    low: float
    high: float
    exponent: int
    first: int
    counts: tuple[int, ...]

    def packed(self) -> Packed:
        empty = [0] * (MAX_BINS - len(self.counts))
        return _PACKING.pack(*self[:-1], len(self.counts), *self.counts, *empty)


def unpacked(bins: Packed) -> Bins:
    low, high, exponent, first, count, *counts = _PACKING.unpack(bins)
    return Bins(low, high, exponent, first, tuple(counts[:count]))


def of_bins(bins: Packed | None) -> Histogram | None:
    if bins is None:
        return None
    fields = _PACKING.unpack(bins)
    return Histogram(fields[_BEFORE_COUNTS:][: fields[4]], _edges(*fields[2:_BEFORE_COUNTS]))


def with_histograms(results: Frame) -> Frame:
    """The same, with its ``histogram`` field unpacked."""
    return results | {"histogram": list(map(of_bins, results["histogram"]))}


def counts_of(many: Sequence[Packed | None]) -> tuple[Array, Array]:
    """A row of ``MAX_BINS`` counts for each, and how many bins each has."""
    joined = b"".join([bins or bytes(_PACKING.size) for bins in many])
    table = np.frombuffer(joined, np.int64).reshape(len(many), -1)
    return table[:, _BEFORE_COUNTS:], table[:, _BEFORE_COUNTS - 1]


def read_native(rows: bytes, fields: Mapping[str, str], spare: int) -> Frame:
    """The C module's structs: the ``fields``, ``spare`` others, and then the bins."""
    own = 8 * (len(fields) + spare)
    size, words = own + _PACKING.size, memoryview(rows)
    codes = {**fields, "low": "d", "high": "d"}
    places = [*range(len(fields)), own // 8, own // 8 + 1]
    frame: Frame = {
        name: words.cast(code)[at :: size // 8].tolist()  # type: ignore[call-overload]
        for (name, code), at in zip(codes.items(), places, strict=True)
    }
    return frame | {"bins": [rows[at : at + _PACKING.size] for at in range(own, len(rows), size)]}


def least_exponent(*, whole_numbers: bool) -> int:
    return 0 if whole_numbers else -1022


def count(values: Array, least_exponent: int) -> Bins:
    """Takes one or more finite float64 values."""
    low, high = float(values.min()), float(values.max())
    exponent = _exponent_for(low, high, least_exponent)
    first = _bin(low, exponent)
    bins = np.floor(values * math.ldexp(1, -exponent))
    if exponent > 0:  # a tiny negative value may have become zero
        bins[(bins == 0) & (values < 0)] = -1
    bins -= first
    return Bins(low, high, exponent, first, tuple(np.bincount(bins.astype(np.intp)).tolist()))


def join(parts: Iterable[Packed | None]) -> Packed | None:
    if not (given := list(map(unpacked, filter(None, parts)))):
        return None
    low, high = min(part.low for part in given), max(part.high for part in given)
    exponent = _exponent_for(low, high, max(part.exponent for part in given))
    first = _bin(low, exponent)
    counts = [0] * (_bin(high, exponent) - first + 1)
    for part in given:
        for number, found in enumerate(part.counts, part.first):
            counts[(number >> exponent - part.exponent) - first] += found
    return Bins(low, high, exponent, first, tuple(counts)).packed()


def _bin(value: float, exponent: int) -> int:
    found = math.floor(math.ldexp(value, -exponent))
    return -1 if value < 0 and not found else found


def _exponent_for(low: float, high: float, exponent: int) -> int:
    """The least, from ``exponent`` up, with which the bins are few enough."""
    if largest := max(-low, high):  # no narrower than float64 can tell apart
        exponent = max(exponent, math.frexp(largest)[1] - 52)
    if half_span := high / 2 - low / 2:
        exponent = max(exponent, math.frexp(half_span)[1] - 6)
    while _bin(high, exponent) - _bin(low, exponent) >= MAX_BINS:
        exponent += 1
    return exponent


@lru_cache(maxsize=1024)  # which also lets many tensors share them
def _edges(exponent: int, first: int, count: int) -> tuple[float, ...]:
    width = math.ldexp(1, exponent)
    return tuple(number * width for number in range(first, first + count + 1))
