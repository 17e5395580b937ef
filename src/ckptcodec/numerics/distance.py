"""How far apart two runs of numbers are, and how runs add up.

The C module takes the runs of ordinary values. NumPy takes the rest, or all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptcodec.core import frames
from ckptcodec.core.dtypes import DType
from ckptcodec.core.frames import Frame
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.numerics import histogram, numbers
from ckptcodec.numerics.histogram import Packed
from ckptcodec.wire import native

_NATIVE_FIELDS = {"is_done": "q", "changed": "q"}
_NATIVE_FIELDS |= dict.fromkeys(("largest", "total", "norm", "old_norm", "new_norm", "cosine"), "d")
_HUGE = 2.0**900  # no number of smaller values can add up to float64's limit
_LARGE_UNIT = 2.0**80
_UINT64_LIMIT = 2.0**64
_EXACT_IN_FLOAT64 = 2**52  # and so are their differences


class Distance(NamedTuple):
    """A NaN or an infinity is at no distance from its like, and infinitely far from all else."""

    changed: int
    largest: float  # exact, between integers
    total: float  # of the absolute differences
    # Of the pairs whose difference is finite, if there are any.
    bins: Packed | None = None
    norm: float = 0.0
    old_norm: float = 0.0
    new_norm: float = 0.0
    cosine: float = 0.0
    #: The elements that are NaN on one side only.
    nans: int = 0
    #: ``total`` and the three norms are in this unit. It is 1 unless they are near the limit.
    unit: float = 1.0

    def in_larger_unit(self) -> Distance:
        if self.unit != 1:
            return self
        fields = ("total", "norm", "old_norm", "new_norm")
        scaled: dict[str, Any] = {field: getattr(self, field) / _LARGE_UNIT for field in fields}
        return self._replace(**scaled, unit=_LARGE_UNIT)

    @property
    def l2(self) -> float:
        return math.inf if math.isinf(self.total) else self.norm * self.unit


def relative_l2(total: float, norm: float, old_norm: float) -> float:
    if total == math.inf or (norm and not old_norm):
        return math.inf
    return norm and norm / old_norm


def cosine_similarity(cosine: float, old_norm: float, new_norm: float) -> float | None:
    if not (old_norm and new_norm):
        return None
    return cosine if -1 <= cosine <= 1 else math.copysign(1, cosine)


def join(runs: Sequence[Distance]) -> Distance:
    if len(runs) == 1:
        return runs[0]
    if any(run.unit != 1 for run in runs):
        runs = [run.in_larger_unit() for run in runs]
    old, new = math.hypot(*(r.old_norm for r in runs)), math.hypot(*(r.new_norm for r in runs))
    # Cosines are joined rather than dot products, which could overflow.
    shares = (r.cosine * (r.old_norm / old) * (r.new_norm / new) for r in runs)
    return Distance(
        changed=sum(run.changed for run in runs),
        largest=max((run.largest for run in runs), default=0),
        total=sum((run.total for run in runs), 0.0),
        bins=histogram.join(run.bins for run in runs),
        norm=math.hypot(*(run.norm for run in runs)),
        old_norm=old,
        new_norm=new,
        cosine=sum(shares) if old and new else 0.0,
        nans=sum(run.nans for run in runs),
        unit=max((run.unit for run in runs), default=1.0),
    )


@dataclass(frozen=True)
class Comparison:
    """Of values of two types, within a tolerance."""

    old_type: DType
    new_type: DType
    atol: float
    rtol: float

    def of_runs(self, old: Array, new: Array, counts: Array) -> Frame:
        """A frame of distances. The arrays are flat, with runs of ``counts`` values end to end."""
        found = self._by_c(old, new, counts)
        frame = frames.with_defaults(Distance, found)
        for row, run in numbers.undone(found, counts.tolist()):
            frames.put(frame, row, self._by_numpy(old[run], new[run])._asdict())
        if self._is_exact:
            frame["largest"] = list(map(int, frame["largest"]))
        return frame

    @property
    def _is_exact(self) -> bool:
        return {self.old_type.kind, self.new_type.kind} <= {"int", "uint", "bool"}

    @property
    def _exponent(self) -> int:
        return histogram.least_exponent(whole_numbers=self._is_exact)

    def _by_c(self, old: Array, new: Array, counts: Array) -> Frame:
        is_exact, kinds = self._is_exact, (self.old_type.kind, self.new_type.kind)
        if not native.is_in_use or "complex" in kinds or (is_exact and _are_huge(old, new)):
            return {"is_done": [False] * len(counts)}
        is_wide = numbers.needs_float64(self.old_type) or numbers.needs_float64(self.new_type)
        first = numbers.for_kernel(old, self.old_type, is_wide)
        second = numbers.for_kernel(new, self.new_type, is_wide)
        rows = native.core.distances(*first, *second, counts, self._exponent, self.atol, self.rtol)
        return histogram.read_native(rows, _NATIVE_FIELDS, spare=4)

    def _by_numpy(self, old: Array, new: Array) -> Distance:
        with np.errstate(all="ignore"):
            a, b = numbers.widened(old), numbers.widened(new)
            if a.dtype != b.dtype:
                a, b = a.astype(np.complex128), b.astype(np.complex128)
            if self._is_exact and 8 in (old.itemsize, new.itemsize):
                counted, step = self._count_exactly(old, new, a)
                has_unlike = False
            else:
                counted, a, b, step, has_unlike = self._count(a, b)
            if not step.size:
                return counted
            signed = np.abs(step) if step.dtype.kind == "c" else step
            limit = np.finfo(np.float64).max  # the difference of two finite values may pass it
            bins = histogram.count(signed.clip(-limit, limit), self._exponent).packed()
            a, b = a.view(np.float64), b.view(np.float64)
            total, unit = counted.total, 1.0
            if max(np.abs(a).max(), np.abs(b).max()) > _HUGE:
                a, b, unit = a / _LARGE_UNIT, b / _LARGE_UNIT, _LARGE_UNIT
                signed = np.abs((b - a).view(step.dtype))
                total = total if has_unlike else float(signed.sum())
            norms = numbers.norm(signed), *_direction(a, b)
        return Distance(*counted[:2], total, bins, *norms, counted.nans, unit)

    def _count(self, a: Array, b: Array) -> tuple[Distance, Array, Array, Array, bool]:
        """Also returns the finite pairs, their differences, and whether any other pair differs."""
        step = b - a
        size = np.abs(step)
        largest, unlike, nans = float(size.max()), 0, 0
        if not math.isfinite(largest):
            is_finite = np.isfinite(a) & np.isfinite(b)
            is_alike = (a == b) | (np.isnan(a) & np.isnan(b))
            unlike = int(np.count_nonzero(~is_finite & ~is_alike))
            nans = int(np.count_nonzero(np.isnan(a) != np.isnan(b)))
            a, b, step, size = a[is_finite], b[is_finite], step[is_finite], size[is_finite]
            largest = math.inf if unlike else float(size.max(initial=0))
        changed = unlike + int(np.count_nonzero(size > self._tolerance(a)))
        total = math.inf if unlike else float(size.sum())
        return Distance(changed, largest, total, nans=nans), a, b, step, bool(unlike)

    def _count_exactly(self, old: Array, new: Array, a: Array) -> tuple[Distance, Array]:
        """The same for 64-bit integers, which float64 would round. Also returns the difference."""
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
        step: Array = size.astype(np.float64)
        counted = Distance(int(np.count_nonzero(is_changed)), int(size.max()), float(step.sum()))
        return counted, np.where(new < old, -step, step)

    def _tolerance(self, old: Array) -> Array | float:
        return self.atol + self.rtol * np.abs(old) if self.rtol else self.atol


def _are_huge(*integers: Array) -> bool:
    wide = (values for values in integers if values.itemsize == 8)
    return any(max(-int(values.min()), int(values.max())) > _EXACT_IN_FLOAT64 for values in wide)


def _direction(a: Array, b: Array) -> tuple[float, float, float]:
    """The two norms, and the cosine."""
    a_norm, b_norm = numbers.norm(a), numbers.norm(b)
    if not (a_norm and b_norm):
        return a_norm, b_norm, 0.0
    a_scale, b_scale = numbers.scale_of(a_norm), numbers.scale_of(b_norm)
    if (a_scale, b_scale) != (1, 1):
        a, b = a / a_scale, b / b_scale
    return a_norm, b_norm, numbers.dot(a, b) / (a_norm / a_scale * (b_norm / b_scale))
