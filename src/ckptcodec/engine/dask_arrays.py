"""Dask arrays: a stored tensor as one, and saving them with each worker writing its own shards."""

from __future__ import annotations

import importlib
import itertools
import math
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from ckptcodec.core.dtypes import DType
from ckptcodec.core.indexing import Index
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region, Shape
from ckptcodec.engine.shards import ShardTask, WrittenShard
from ckptcodec.engine.stored_set import CheckpointTensor, StoredSet
from ckptcodec.errors import InvalidArgumentError, UnsupportedError
from ckptcodec.formats.base import FormatWriter
from ckptcodec.tensors import arrays, reader
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor, Read
from ckptcodec.tensors.slices import Piece, TensorSlice

_BYTES_A_SHARD = 256 << 20  # a worker holds a shard's chunks while it writes them


def from_stored(tensors: StoredSet, name: str) -> Any:
    """Cut wherever a stored slice starts, so that each chunk lies in one."""
    stored, chunks = tensors.stored(name), []
    for axis, size in enumerate(stored.shape):
        edges = sorted({0, size, *(part.region.start[axis] for part in stored.slices)})
        chunks.append(tuple(stop - start for start, stop in itertools.pairwise(edges)) or (0,))
    return _dask("dask.array").from_array(
        _Indexable(tensors.detached(name), tensors.threads),
        chunks=tuple(chunks),
        name=f"ckptcodec-{os.urandom(16).hex()}",
        fancy=False,
        meta=np.empty((0,) * len(stored.shape), stored.dtype.numpy),
    )


def lazy_among(values: Mapping[str, Any], writer: FormatWriter) -> dict[str, LazyTensor]:
    """The Dask arrays of numbers. Any other is computed here, like any array-like."""
    array_type = _dask("dask.array").Array
    return {
        name: _DaskTensor(name, value, writer)
        for name, value in values.items()
        if isinstance(value, array_type) and value.dtype.kind not in "OSUT" and value.size
    }


def shard_count(pieces: list[Piece]) -> int:
    size = sum(piece.nbytes for piece in pieces)
    return min(len(pieces), -(-size // _BYTES_A_SHARD))


def on_workers(tasks: list[ShardTask]) -> list[WrittenShard]:
    dask, delayed = _dask("dask"), []
    for task in tasks:
        chunks, pieces = [], []
        for piece in task.pieces:
            if isinstance(piece, TensorSlice) and isinstance(chunk := piece.values, _Chunk):
                chunks.append(chunk.delayed)  # it goes in the graph, and not in the task too
                piece = replace(piece, values=_Chunk(chunk.dtype, chunk.shape, None))
            pieces.append(piece)
        write = partial(_write, replace(task, pieces=pieces))
        delayed.append(dask.delayed(write, pure=False)(*chunks))
    return list(dask.compute(*delayed))


def _write(task: ShardTask, *chunks: Any) -> WrittenShard:
    computed, pieces = map(np.asarray, chunks), []
    for part in task.pieces:
        if isinstance(part, TensorSlice) and isinstance(part.values, _Chunk):
            part = replace(part, values=ArrayTensor(next(computed), part.values.dtype))
            if part.values.shape != part.region.shape:
                raise InvalidArgumentError("a chunk is not of its declared shape", tensor=part.name)
        pieces.append(part)
    return replace(task, pieces=pieces).run()


class _Indexable:
    """What Dask slices."""

    def __init__(self, tensor: CheckpointTensor, threads: int) -> None:
        self.shape, self.ndim, self.dtype = tensor.shape, len(tensor.shape), tensor.dtype.numpy
        self._tensor, self._threads = tensor, threads

    def __getitem__(self, index: Index) -> Array:
        return reader.read(self._tensor.stored(), index, copy=True, threads=self._threads)


class _DaskTensor(LazyTensor):
    """It is stored as a slice for each chunk."""

    def __init__(self, name: str, array: Any, writer: FormatWriter) -> None:
        if math.isnan(array.size):
            message = "its shape is not known; call compute_chunk_sizes()"
            raise InvalidArgumentError(message, tensor=name)
        self.dtype, self.shape = arrays.prepare(np.empty(0, array.dtype))[1], array.shape
        self._array = array if writer.can_slice(self.dtype) else array.rechunk(-1)

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        return nullcontext(lambda region: np.asarray(self._array[region.slices]))

    def layout(self) -> Layout:
        return layout_of(self.dtype, self.shape, has_slices=True)

    def slices(self) -> list[tuple[Region, LazyTensor]]:
        edges = (itertools.accumulate(sizes, initial=0) for sizes in self._array.chunks)
        regions = map(Region.between, itertools.product(*map(itertools.pairwise, edges)))
        chunks = zip(regions, np.ravel(self._array.to_delayed(optimize_graph=False)), strict=True)
        return [(r, _Chunk(self.dtype, r.shape, chunk)) for r, chunk in chunks if r.size]


class _Chunk(LazyTensor):
    """Stands for the values of one chunk until a worker has computed them."""

    def __init__(self, dtype: DType, shape: Shape, delayed: Any) -> None:
        self.dtype, self.shape, self.delayed = dtype, shape, delayed

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        """Only for a chunk so large that a writer has to measure it or cut it first."""
        return ArrayTensor(np.asarray(self.delayed.compute()), self.dtype).open()


def _dask(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UnsupportedError("this needs the extra ckptcodec[dask]") from None
