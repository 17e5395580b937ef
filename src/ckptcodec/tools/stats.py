"""Statistics of each tensor's values, in one pass and in float64."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

from ckptcodec.core.lazy_numpy import np
from ckptcodec.core.regions import Shape
from ckptcodec.engine.jobs import RunOptions, SameName, for_each_name
from ckptcodec.engine.progress import Progress
from ckptcodec.numerics import numbers, summary
from ckptcodec.numerics.numbers import Histogram
from ckptcodec.numerics.summary import Summary
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.chunks import map_chunks
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Globs, Tensors, opened, select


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
    options = RunOptions(threads=threads, progress=progress, executor=executor)
    with opened(source, storage_options) as given:
        return dict(stats_of_each(given, include, exclude, options))


def stats_of_each(
    tensors: TensorSet, include: Globs, exclude: Globs, options: RunOptions
) -> Iterator[tuple[str, TensorStats]]:
    """The same, for a caller that need not hold them all."""
    names = select([tensors], include, exclude)
    found = for_each_name(_describe, _describe_batch, [tensors], names, options)
    return zip(names, found, strict=True)


def _describe(name: str, tensors: SameName, threads: int) -> TensorStats:
    (tensor,) = tensors
    assert tensor is not None
    dtype = tensor.dtype
    if dtype.kind == "bytes" or not tensor.size:
        for _ in tensor.string_lists():  # there is nothing to say of them, but damage must show
            pass
        return TensorStats(dtype.name, tensor.shape)

    chunks = map_chunks(
        partial(summary.of, dtype), [tensor], numbers.chunk_elements(dtype), threads
    )
    return _stats(tensor.layout(), summary.join(chunks))


def _describe_batch(names: list[str], batches: list[Batch]) -> list[TensorStats]:
    (batch,) = batches
    found = summary.of_runs(batch.layouts[0].dtype, batch.values(), batch.counts())
    return list(map(_stats, batch.layouts, found))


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
