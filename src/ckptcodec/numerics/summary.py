"""What ``stats`` learns from a run of values, and how runs add up.

The C module takes the runs of ordinary values. NumPy takes the rest, or all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ckptcodec.core import frames
from ckptcodec.core.dtypes import DType
from ckptcodec.core.frames import Frame
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.numerics import histogram, numbers
from ckptcodec.numerics.histogram import Packed
from ckptcodec.wire import native, pieces


class Sightings(NamedTuple):
    total: int = 0
    first: int | None = None


class Summary(NamedTuple):
    size: int
    zeros: int = 0
    # Of the finite values, if there are any. The extremes of integers are exact.
    bins: Packed | None = None
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0
    std: float = 0.0
    norm: float = 0.0
    nans: Sightings = Sightings()
    infs: Sightings = Sightings()

    @property
    def finite(self) -> int:
        return self.size - self.nans.total - self.infs.total


def of_runs(dtype: DType, values: Array, counts: Array) -> Frame:
    """A frame of summaries. ``values`` is flat, and has runs of ``counts`` values end to end."""
    is_integer, sizes = dtype.kind not in ("float", "complex"), counts.tolist()
    exponent = histogram.least_exponent(whole_numbers=is_integer)
    found = _by_c(dtype, values, counts, exponent) | {"size": sizes}
    frame = frames.with_defaults(Summary, found)
    for row, run in numbers.undone(found, sizes):
        frames.put(frame, row, _by_numpy(values[run], exponent)._asdict())
    if is_integer:
        exact = values if dtype.module == "numpy" else values.astype(np.int8)
        for field, extreme in (("low", np.minimum), ("high", np.maximum)):
            frame[field] = list(
                map(int, extreme.reduceat(exact, pieces.starts_of(counts)).tolist())
            )
    return frame


def join(runs: Sequence[Summary]) -> Summary:
    """Of runs that follow each other."""
    if len(runs) == 1:
        return runs[0]
    size = finite = 0
    mean = std = 0.0
    nans = infs = Sightings()
    for run in runs:
        nans, infs = _seen_later(nans, run.nans, size), _seen_later(infs, run.infs, size)
        size, finite = size + run.size, finite + run.finite
        if run.finite:
            new, half = run.finite / finite, run.mean / 2 - mean / 2  # the whole may overflow
            parts = std * math.sqrt(1 - new), run.std * math.sqrt(new)
            std = math.hypot(*parts, half * math.sqrt(4 * new * (1 - new)))
            mean = run.mean if new == 1 else mean + half * new + half * new
    return Summary(
        size=size,
        zeros=sum(run.zeros for run in runs),
        bins=histogram.join(run.bins for run in runs),
        low=min(run.low for run in runs),
        high=max(run.high for run in runs),
        mean=mean,
        std=std,
        norm=math.hypot(*(run.norm for run in runs)),
        nans=nans,
        infs=infs,
    )


def _seen_later(old: Sightings, new: Sightings, start: int) -> Sightings:
    if new.first is None:
        return old
    return Sightings(old.total + new.total, start + new.first if old.first is None else old.first)


def _by_c(dtype: DType, values: Array, counts: Array, exponent: int) -> Frame:
    if not native.is_in_use or dtype.kind == "complex":
        return {"is_done": [False] * len(counts)}
    rows = native.core.summaries(*numbers.for_kernel(values, dtype), counts, exponent)
    fields = {"is_done": "q", "zeros": "q"} | dict.fromkeys(("mean", "std", "norm"), "d")
    return histogram.read_native(rows, fields, spare=1)


def _by_numpy(stored: Array, exponent: int) -> Summary:
    with np.errstate(all="ignore"):
        wide = numbers.widened(stored)
        values = np.abs(wide) if wide.dtype.kind == "c" else wide
        nans = infs = Sightings()
        if not (is_finite := np.isfinite(values)).all():
            is_nan = np.isnan(wide)
            nans, infs, values = (
                _sightings(is_nan),
                _sightings(~is_finite & ~is_nan),
                values[is_finite],
            )
        if not values.size:
            return Summary(stored.size, nans=nans, infs=infs)
        zeros, bins = int(np.count_nonzero(values == 0)), histogram.count(values, exponent)
        moments = _moments(values, numbers.scale_of(max(-bins.low, bins.high)))
    return Summary(stored.size, zeros, bins.packed(), bins.low, bins.high, *moments, nans, infs)


def _sightings(is_one: Array) -> Sightings:
    total = int(np.count_nonzero(is_one))
    return Sightings(total, int(is_one.argmax()) if total else None)


def _moments(values: Array, scale: float) -> tuple[float, float, float]:
    """The mean, the standard deviation and the norm. ``values`` is overwritten."""
    if scale != 1:
        values /= scale
    norm, mean = math.sqrt(numbers.dot(values, values)), float(values.mean())
    values -= mean  # deviations from the run's own mean lose nothing to a large offset
    return scale * mean, scale * math.sqrt(numbers.dot(values, values) / values.size), scale * norm
