"""The size of each tensor and its distance from an earlier one, in one pass over the two."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import repeat
from typing import NamedTuple

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.engine.jobs import RunOptions, SameName, for_each_name
from ckptcodec.numerics import distance, numbers, summary
from ckptcodec.numerics.distance import Comparison, Distance
from ckptcodec.numerics.summary import Summary
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.chunks import map_chunks
from ckptcodec.tensors.sets import TensorSet


class Reading(NamedTuple):
    norm: float
    distance: float | None  # None if there was no tensor of its name and shape before
    nans: int
    infs: int


def measure(
    now: TensorSet, before: TensorSet | None, names: list[str], options: RunOptions
) -> Iterator[Reading]:
    """``names`` are of tensors that hold numbers."""
    sets = [now] if before is None else [now, before]
    return for_each_name(_of_tensor, _of_batch, sets, names, options)


def _of_tensor(name: str, tensors: SameName, threads: int) -> Reading:
    new, old = [*tensors, None][:2]
    assert new is not None
    if old is None or old.shape != new.shape or not old.dtype.itemsize:
        step = numbers.chunk_elements(new.dtype)
        alone = map_chunks(partial(summary.of, new.dtype), [new], step, threads)
        return _reading(summary.join(alone), None)

    comparison, dtype = Comparison(old.dtype, new.dtype, atol=0, rtol=0), new.dtype

    def both(old_values: Array, new_values: Array) -> tuple[Summary, Distance]:
        return summary.of(dtype, new_values), comparison.of(old_values, new_values)

    chunks = map_chunks(both, [old, new], numbers.chunk_elements(old.dtype, dtype), threads)
    summaries, distances = zip(*chunks, strict=True)
    return _reading(summary.join(summaries), distance.join(distances))


def _of_batch(names: list[str], batches: list[Batch]) -> list[Reading]:
    new, *earlier = batches
    dtype = new.layouts[0].dtype
    distances: Iterable[Distance | None] = repeat(None)
    for old in earlier:
        comparison = Comparison(old.layouts[0].dtype, dtype, atol=0, rtol=0)
        distances = comparison.of_runs(old.values(), new.values(), new.counts())
    return list(map(_reading, summary.of_runs(dtype, new.values(), new.counts()), distances))


def _reading(found: Summary, apart: Distance | None) -> Reading:
    nans, infs = found.nans.total, found.infs.total
    norm = math.nan if nans else math.inf if infs else found.norm
    if apart is None:
        return Reading(norm, None, nans, infs)
    if apart.changed and (nans or apart.nans):
        return Reading(norm, math.nan, nans, infs)
    return Reading(norm, apart.l2, nans, infs)
