"""Dask arrays: a stored tensor as one, and saving them with each worker writing its own shards."""

from __future__ import annotations

import importlib
import itertools
import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.engine.shards import ShardJob, WrittenShard
from ckptcodec.errors import InvalidArgumentError, UnsupportedError
from ckptcodec.tensors import arrays
from ckptcodec.tensors.planned import PlannedSlice
from ckptcodec.tensors.stored import StoredTensor

_BYTES_A_SHARD = 256 << 20  # a worker holds a shard's chunks while it writes them


class _Stored:
    """What Dask slices. It opens the checkpoint where it is first read, not where it is made."""

    def __init__(self, tensor: StoredTensor, reopen: Callable[[], Any]) -> None:
        self.shape, self.ndim, self.dtype = tensor.shape, len(tensor.shape), tensor.dtype.numpy
        self._name, self._reopen = tensor.name, reopen

    @cached_property
    def _checkpoint(self) -> Any:
        return self._reopen()

    def __getitem__(self, index: Any) -> Any:
        return self._checkpoint.read(self._name, index)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_checkpoint"}


class _Chunk:
    """Stands for the values of one chunk until a worker has computed them."""

    def __init__(self, delayed: Any) -> None:
        self.delayed = delayed

    def __call__(self, run: Region) -> Array:
        raise UnsupportedError("a chunk is too large for a v3 record; rechunk it, or save a bundle")


def from_stored(tensor: StoredTensor, reopen: Callable[[], Any]) -> Any:
    """Cut wherever a stored slice starts, so that each chunk lies in one."""
    edges = (
        sorted({0, size, *(part.region.start[axis] for part in tensor.slices)})
        for axis, size in enumerate(tensor.shape)
    )
    chunks = tuple(tuple(b - a for a, b in itertools.pairwise(each)) or (0,) for each in edges)
    return _dask("dask.array").from_array(
        _Stored(tensor, reopen),
        chunks=chunks,
        name=f"ckptcodec-{os.urandom(16).hex()}",
        fancy=False,
        meta=np.empty((0,) * len(tensor.shape), tensor.dtype.numpy),
    )


def lazy_among(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """The Dask arrays of numbers. Any other is computed here, like any array-like."""
    array_type = getattr(sys.modules.get("dask.array"), "Array", ())
    found = (
        {name: value for name, value in tensors.items() if isinstance(value, array_type)}
        if array_type
        else {}
    )
    return {
        name: array
        for name, array in found.items()
        if array.dtype.kind not in "OSUT" and array.size
    }


def plan(name: str, array: Any) -> list[PlannedSlice]:
    """A slice for each chunk."""
    if math.isnan(array.size):
        raise InvalidArgumentError(
            "its shape is not known; call compute_chunk_sizes()", tensor=name
        )
    dtype = arrays.prepare(np.empty(0, array.dtype))[1]
    sides = [itertools.pairwise(itertools.accumulate(sizes, initial=0)) for sizes in array.chunks]
    regions = map(Region.between, itertools.product(*sides))
    chunks = zip(regions, np.ravel(array.to_delayed(optimize_graph=False)), strict=True)
    return [
        PlannedSlice(name, dtype, array.shape, r, _Chunk(chunk)) for r, chunk in chunks if r.size
    ]


def shard_count(slices: list[PlannedSlice]) -> int:
    size = sum(each.region.size * each.dtype.itemsize for each in slices)
    return min(len(slices), -(-size // _BYTES_A_SHARD))


def on_workers(jobs: list[ShardJob], shards: list[list[PlannedSlice]]) -> list[WrittenShard]:
    dask, tasks = _dask("dask"), []
    for job, slices in zip(jobs, shards, strict=True):
        is_lazy = [isinstance(each.values, _Chunk) for each in slices]
        chunks = [each.values.delayed for each in slices if isinstance(each.values, _Chunk)]
        bare = [
            replace(s, values=np.empty(0)) if lazy else s
            for s, lazy in zip(slices, is_lazy, strict=True)
        ]
        tasks.append(dask.delayed(partial(_write, job, bare, is_lazy), pure=False)(*chunks))
    return list(dask.compute(*tasks))


def _write(
    job: ShardJob, bare: list[PlannedSlice], is_lazy: list[bool], *chunks: Any
) -> WrittenShard:
    computed, slices = map(np.asarray, chunks), []
    for each, lazy in zip(bare, is_lazy, strict=True):
        if lazy:
            each = replace(each, values=(values := next(computed)))
            if values.shape != each.region.shape:
                raise InvalidArgumentError("a chunk is not of its declared shape", tensor=each.name)
        slices.append(each)
    return job.run(slices)


def _dask(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UnsupportedError("this needs the extra ckptcodec[dask]") from None
