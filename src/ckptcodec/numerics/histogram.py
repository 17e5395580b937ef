"""Histograms of values that come a chunk at a time, and whose range is not known beforehand.

Bins are a power of two wide and start at multiples of that, so that when the range grows,
neighbours can be joined without loss. The result does not depend on how the values came.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.numerics.numbers import Histogram

MAX_BINS = 24
#: How the C module lays out its own, for ``struct``.
NATIVE_FORMAT = f"2d3q{MAX_BINS}q"


class Bins(NamedTuple):
    """Of finite values from ``low`` to ``high``. The first starts at ``first * 2**exponent``."""

    low: float
    high: float
    exponent: int
    first: int
    counts: tuple[int, ...]

    def histogram(self) -> Histogram:
        return Histogram(self.counts, _edges(self.exponent, self.first, len(self.counts)))


def least_exponent(*, whole_numbers: bool) -> int:
    return 0 if whole_numbers else -1022


def from_native(fields: tuple[Any, ...]) -> Bins:
    low, high, exponent, first, count = fields[:5]
    return Bins(low, high, exponent, first, fields[5 : 5 + count])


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


def join(parts: Iterable[Bins | None]) -> Bins | None:
    if not (given := list(filter(None, parts))):
        return None
    low, high = min(part.low for part in given), max(part.high for part in given)
    exponent = _exponent_for(low, high, max(part.exponent for part in given))
    first = _bin(low, exponent)
    counts = [0] * (_bin(high, exponent) - first + 1)
    for part in given:
        for number, found in enumerate(part.counts, part.first):
            counts[(number >> exponent - part.exponent) - first] += found
    return Bins(low, high, exponent, first, tuple(counts))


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
