"""A tensor of floats as another floating type."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.tensors import floats, lazy
from ckptcodec.tensors.lazy import LazyTensor, Read
from ckptcodec.tensors.tally import Tally
from ckptcodec.wire.crc import Bytes


class Cast(LazyTensor):
    """The values that are too large for the new type are counted in ``overflows``, by ``name``."""

    __slots__ = ("_name", "_overflows", "dtype", "shape", "source")

    def __init__(self, source: LazyTensor, dtype: DType, overflows: Tally[str], name: str) -> None:
        self.dtype, self.shape = dtype, source.shape
        self.source, self._overflows, self._name = source, overflows, name

    def inputs(self) -> Sequence[LazyTensor]:
        return [self.source]

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        with self.source.open(threads) as read:
            yield partial(self._read, read)

    @contextmanager
    def open_shared(self) -> Iterator[Read | None]:
        with self.source.open_shared() as read:
            yield read and partial(self._read, read)

    def batch_key(self) -> Hashable:
        return self.source.dtype, self.dtype, self.source.layout().is_small

    @classmethod
    def read_together(cls, tensors: Sequence[Self]) -> Bytes:
        if not tensors[0].source.layout().is_small:  # it is the cast that makes them so
            return super().read_together(tensors)
        sources = lazy.read_batch([tensor.source for tensor in tensors])
        values, count = floats.rounded(sources.values(), tensors[0].source.dtype, tensors[0].dtype)
        if count:  # each has to be told of its own
            return super().read_together(tensors)
        return values.view(np.uint8).data

    def _read(self, read: Read, region: Region) -> Array:
        values, count = floats.rounded(read(region), self.source.dtype, self.dtype)
        self._overflows.add(self._name, region, count)
        return values
