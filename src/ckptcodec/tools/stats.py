"""Statistics of each tensor's values, in one pass and in float64."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Shape
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import Progress
from ckptcodec.numerics import summary
from ckptcodec.numerics.computing import SameName, for_each_name
from ckptcodec.numerics.numbers import Histogram
from ckptcodec.numerics.summary import Summary
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.variables.table import Filter, Globs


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
    """Describe the values of each tensor of a checkpoint or a mapping, sorted by name.

    ``include`` and ``exclude`` are globs that pick tensors. ``threads`` caps the threads, and an
    ``executor`` does the work in their place. ``progress`` gets the bytes done and in all.
    """
    options = RunOptions(threads=threads, progress=progress, executor=executor)
    with opened(source, storage_options) as given:
        return dict(stats_of(given, Filter(include, exclude).select(given), options))


def stats_of(
    tensors: TensorSet, names: list[str], options: RunOptions
) -> Iterator[tuple[str, TensorStats]]:
    """``stats`` of one tensor after another, for a caller that need not hold them all."""
    return zip(names, for_each_name(_Describing(), [tensors], names, options), strict=True)


class _Describing:
    def of_runs(
        self, dtypes: Sequence[DType], values: Sequence[Array], counts: Array
    ) -> Iterable[Summary]:
        return summary.of_runs(dtypes[0], values[0], counts)

    def result(self, name: str, layouts: Sequence[Layout], parts: list[Summary]) -> TensorStats:
        return _stats(layouts[0], summary.join(parts))

    def otherwise(self, name: str, tensors: SameName, threads: int) -> TensorStats:
        (tensor,) = filter(None, tensors)
        for _ in tensor.string_lists():  # there is nothing to say of them, but damage must show
            pass
        return TensorStats(tensor.dtype.name, tensor.shape)


def _stats(layout: Layout, found: Summary) -> TensorStats:
    size, zeros, bins, *figures, nans, infs = found
    low, high, mean, std, norm = figures if bins else [None] * 5
    return TensorStats(
        layout.dtype.name,
        layout.shape,
        min=low,
        max=high,
        mean=mean,
        std=std,
        l2_norm=norm,
        zero_fraction=zeros / size,
        nan_count=nans.total,
        inf_count=infs.total,
        first_nan=_index(nans.first, layout.shape),
        first_inf=_index(infs.first, layout.shape),
        histogram=bins.histogram() if bins else None,
    )


def _index(position: int | None, shape: Shape) -> tuple[int, ...] | None:
    return None if position is None else tuple(map(int, np.unravel_index(position, shape)))
