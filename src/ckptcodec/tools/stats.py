"""Statistics of each tensor's values, in one pass and in float64."""

from __future__ import annotations

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine.jobs import RunOptions, SameName, for_each_name
from ckptcodec.engine.progress import Progress
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tools import numbers
from ckptcodec.tools.inputs import Globs, Tensors, opened, select
from ckptcodec.tools.numbers import Binning, Histogram


@dataclass(frozen=True)
class TensorStats:
    """All but the counts are of the finite values, and None if there is none.

    Complex numbers count by their magnitudes, and booleans as 0 and 1.
    """

    dtype: str
    shape: tuple[int, ...]
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    l2_norm: float | None = None
    #: The share of all the elements that are zero.
    zero_fraction: float | None = None
    nan_count: int = 0
    inf_count: int = 0
    #: The index of the first of each, in C order.
    first_nan: tuple[int, ...] | None = None
    first_inf: tuple[int, ...] | None = None
    histogram: Histogram | None = None


def stats(
    source: Tensors,
    *,
    include: Globs = None,
    exclude: Globs = None,
    threads: int | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
) -> dict[str, TensorStats]:
    """Describe the values of each tensor of a checkpoint or a mapping, sorted by name."""
    with opened(source, storage_options) as given:
        names = select([given], include, exclude)
        found = for_each_name(
            _describe,
            [given],
            names,
            RunOptions(threads=threads, progress=progress, executor=executor),
        )
    return dict(zip(names, found, strict=True))


def _describe(name: str, tensors: SameName) -> TensorStats:
    (tensor,) = tensors
    assert tensor is not None
    totals = _Accumulator(is_float=tensor.dtype.kind in ("float", "complex"))
    if tensor.dtype.kind == "bytes" or not tensor.size:
        for _ in tensor.strings():  # there is nothing to say of them, but damage must show
            pass
        return TensorStats(tensor.dtype.name, tensor.shape)
    with np.errstate(all="ignore"):
        for values in tensor.chunks(numbers.CHUNK_ELEMENTS):
            totals.add(values)

    def index(position: int | None) -> tuple[int, ...] | None:
        if position is None:
            return None
        return tuple(map(int, np.unravel_index(position, tensor.shape)))

    finite = {"min": totals.low, "max": totals.high, "mean": totals.mean, "std": totals.std}
    figures: dict[str, Any] = finite | {"l2_norm": totals.norm} if totals.finite else {}
    return TensorStats(
        tensor.dtype.name,
        tensor.shape,
        **figures,
        zero_fraction=totals.zeros / totals.seen,
        nan_count=totals.nans.count,
        inf_count=totals.infs.count,
        first_nan=index(totals.nans.first),
        first_inf=index(totals.infs.first),
        histogram=totals.binning.result(),
    )


@dataclass
class _Sightings:
    count: int = 0
    first: int | None = None

    def add(self, found: Array, before: int) -> None:
        self.count += int(np.count_nonzero(found))
        if self.count and self.first is None:
            self.first = before + int(found.argmax())


class _Accumulator:
    def __init__(self, is_float: bool) -> None:
        self._is_float = is_float
        self.seen = self.finite = self.zeros = 0
        self.low: float = math.inf
        self.high: float = -math.inf
        self.mean = self.std = self.norm = 0.0
        self.nans, self.infs = _Sightings(), _Sightings()
        self.binning = Binning(whole_numbers=not is_float)

    def add(self, stored: Array) -> None:
        wide = numbers.widened(stored)
        values = np.abs(wide) if wide.dtype.kind == "c" else wide
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(low) or not math.isfinite(high):
            is_nan = np.isnan(wide)
            self.nans.add(is_nan, self.seen)
            self.infs.add(np.isinf(values) & ~is_nan, self.seen)
            values = values[np.isfinite(values)]
            low, high = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
        self.seen += stored.size
        if not values.size:
            return
        self.zeros += int(np.count_nonzero(values == 0))
        self.binning.add(values, low, high)
        self._add_moments(values, numbers.scale_of(max(-low, high)))
        if not self._is_float:  # exactly, though they be beyond float64
            low, high = (
                (int(stored.min()), int(stored.max()))
                if stored.itemsize == 8
                else (int(low), int(high))
            )
        self.low, self.high = min(self.low, low), max(self.high, high)

    def _add_moments(self, values: Array, scale: float) -> None:
        """Each chunk's deviations are from its own mean, which loses nothing to a large offset."""
        if scale != 1:
            values /= scale
        self.norm = math.hypot(self.norm, scale * math.sqrt(numbers.dot(values, values)))
        mean = float(values.mean())
        values -= mean
        mean, std = scale * mean, scale * math.sqrt(numbers.dot(values, values) / values.size)

        self.finite += values.size
        new = values.size / self.finite
        shift = mean - self.mean
        parts = (
            self.std * math.sqrt(1 - new),
            std * math.sqrt(new),
            shift * math.sqrt(new * (1 - new)),
        )
        self.std, self.mean = math.hypot(*parts), self.mean + shift * new
