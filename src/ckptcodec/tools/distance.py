"""How far apart two tensors of numbers are, worked out a chunk at a time."""

from __future__ import annotations

import math

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.tools import numbers

_UINT64_LIMIT = 2.0**64


class Distance:
    """A NaN or an infinity is at no distance from its like, and infinitely far from all else."""

    def __init__(self, atol: float, rtol: float, *, whole_numbers: bool) -> None:
        self._atol, self._rtol, self._is_exact = atol, rtol, whole_numbers
        self.changed = 0
        self.largest: float = 0
        self.total = 0.0  # of the absolute differences
        self.binning = numbers.Binning(whole_numbers=whole_numbers)
        self._apart = self._old_norm = self._new_norm = self._cosine = 0.0

    @property
    def relative_l2(self) -> float:
        if math.isinf(self.largest) or (self._apart and not self._old_norm):
            return math.inf
        return self._apart and self._apart / self._old_norm

    @property
    def cosine(self) -> float | None:
        return max(-1.0, min(1.0, self._cosine)) if self._old_norm and self._new_norm else None

    def add(self, old: Array, new: Array) -> None:
        a, b = numbers.widened(old), numbers.widened(new)
        if a.dtype != b.dtype:
            a, b = a.astype(np.complex128), b.astype(np.complex128)
        if self._is_exact and 8 in (old.itemsize, new.itemsize):
            step = self._count_exactly(old, new, a)
        else:
            a, b, step = self._count(a, b)
        if not step.size:
            return
        signed = np.abs(step) if step.dtype.kind == "c" else step
        self.binning.add(signed, float(signed.min()), float(signed.max()))
        self._apart = math.hypot(self._apart, numbers.norm(signed))
        self._add_direction(a.view(np.float64), b.view(np.float64))

    def _count(self, a: Array, b: Array) -> tuple[Array, Array, Array]:
        """Returns the pairs whose difference is finite, and that difference."""
        step = b - a
        size = np.abs(step)
        largest = float(size.max())
        if not math.isfinite(largest):
            is_finite = np.isfinite(size)
            is_alike = (a == b) | (np.isnan(a) & np.isnan(b))
            unlike = int(np.count_nonzero(~is_finite & ~is_alike))
            self.changed += unlike
            a, b, step, size = a[is_finite], b[is_finite], step[is_finite], size[is_finite]
            largest = math.inf if unlike else float(size.max(initial=0))
        self.changed += int(np.count_nonzero(size > self._tolerance(a)))
        self.largest = max(self.largest, int(largest) if self._is_exact else largest)
        self.total += float(size.sum()) if math.isfinite(largest) else math.inf
        return a, b, step

    def _count_exactly(self, old: Array, new: Array, a: Array) -> Array:
        """The same for 64-bit integers, which float64 would round. Returns the difference."""
        kinds = {values.dtype.kind for values in (old, new)}
        # Only Python's integers have room for both ends of int64 and uint64.
        common: type = np.uint64 if kinds <= {"u", "b"} else object if "u" in kinds else np.int64
        old, new = (
            v.astype(common if v.itemsize > 1 else np.int16).astype(common) for v in (old, new)
        )
        size = np.maximum(old, new) - np.minimum(old, new)
        tolerance = np.floor(self._tolerance(a))
        if common is object:
            is_changed = size > tolerance
        else:
            size = size.view(np.uint64)  # which undoes any overflow
            is_changed = (tolerance < _UINT64_LIMIT) & (
                size > np.asarray(tolerance).astype(np.uint64)
            )
        self.changed += int(np.count_nonzero(is_changed))
        self.largest = max(self.largest, int(size.max()))
        step: Array = size.astype(np.float64)
        self.total += float(step.sum())
        return np.where(new < old, -step, step)

    def _tolerance(self, old: Array) -> Array | float:
        return self._atol + self._rtol * np.abs(old) if self._rtol else self._atol

    def _add_direction(self, a: Array, b: Array) -> None:
        """Cosines are joined rather than dot products, which could overflow."""
        norms = numbers.norm(a), numbers.norm(b)
        totals = math.hypot(self._old_norm, norms[0]), math.hypot(self._new_norm, norms[1])
        if all(totals):
            self._cosine *= (self._old_norm / totals[0]) * (self._new_norm / totals[1])
            scales = numbers.scale_of(totals[0]), numbers.scale_of(totals[1])
            if scales != (1, 1):
                a, b = a / scales[0], b / scales[1]
            self._cosine += numbers.dot(a, b) / (totals[0] / scales[0] * (totals[1] / scales[1]))
        self._old_norm, self._new_norm = totals
