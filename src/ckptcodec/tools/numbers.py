"""Arithmetic that the tools share: any type as float64, safe norms, and one-pass histograms."""

from __future__ import annotations

import math
from typing import NamedTuple

from ckptcodec.core.lazy_numpy import Array, np

#: Elements worked on at a time, so that a few float64 copies of them stay in the cache.
CHUNK_ELEMENTS = 1 << 17

_MAX_BINS = 24
_SAFE = 2.0**480  # between this and its inverse, sums of squares neither overflow nor vanish


def widened(values: Array) -> Array:
    """As float64, or complex128. Always a copy."""
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def scale_of(largest: float) -> float:
    """A power of two by which to divide values up to ``largest`` before squaring them."""
    is_safe = largest == 0 or 1 / _SAFE < largest < _SAFE or not math.isfinite(largest)
    return 1.0 if is_safe else math.ldexp(1, math.frexp(largest)[1] - 1)


def dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a, b))  # numpy.dot would start BLAS's threads among ours


def norm(values: Array) -> float:
    """The L2 norm of finite float64 values, however large or small."""
    squares = dot(values, values)
    if 1 / _SAFE < squares < _SAFE:
        return math.sqrt(squares)
    scale = scale_of(float(np.abs(values).max(initial=0)))
    return scale * math.sqrt(dot(values / scale, values / scale))


class Histogram(NamedTuple):
    """``counts[i]`` values lie from ``edges[i]`` up to, but not including, ``edges[i + 1]``."""

    counts: tuple[int, ...]
    edges: tuple[float, ...]


class Binning:
    """Counts values whose range is not known beforehand.

    Bins are a power of two wide and start at multiples of that, so that when the range grows,
    neighbours can be joined without loss. The result does not depend on how the values came.
    """

    def __init__(self, *, whole_numbers: bool) -> None:
        self._exponent = 0 if whole_numbers else -1022
        self._low, self._high = math.inf, -math.inf
        self._counts: dict[int, int] = {}

    def add(self, values: Array, low: float, high: float) -> None:
        """Takes finite float64 values, with their least and greatest."""
        self._widen(min(self._low, low), max(self._high, high))
        first = self._bin(low)
        bins = np.floor(values * math.ldexp(1, -self._exponent))
        if self._exponent > 0:  # a tiny negative value may have become zero
            bins[(bins == 0) & (values < 0)] = -1
        bins -= first
        for i, count in enumerate(np.bincount(bins.astype(np.intp)).tolist(), first):
            self._counts[i] = self._counts.get(i, 0) + count

    def result(self) -> Histogram | None:
        if not self._counts:
            return None
        bins = range(self._bin(self._low), self._bin(self._high) + 1)
        width = math.ldexp(1, self._exponent)
        edges = tuple(i * width for i in (*bins, bins.stop))
        return Histogram(tuple(self._counts.get(i, 0) for i in bins), edges)

    def _bin(self, value: float) -> int:
        found = math.floor(math.ldexp(value, -self._exponent))
        return -1 if value < 0 and not found else found

    def _widen(self, low: float, high: float) -> None:
        before, self._low, self._high = self._exponent, low, high
        if largest := max(-low, high):  # no narrower than float64 can tell apart
            self._exponent = max(self._exponent, math.frexp(largest)[1] - 52)
        if half_span := high / 2 - low / 2:
            self._exponent = max(self._exponent, math.frexp(half_span)[1] - 6)
        while self._bin(high) - self._bin(low) >= _MAX_BINS:
            self._exponent += 1
        if self._exponent > before:
            counts, self._counts = self._counts, {}
            for i, count in counts.items():
                joined = i >> self._exponent - before
                self._counts[joined] = self._counts.get(joined, 0) + count
