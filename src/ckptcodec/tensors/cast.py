"""A tensor of floats as another floating type."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Region
from ckptcodec.tensors import arrays
from ckptcodec.tensors.lazy import LazyTensor, Read
from ckptcodec.tensors.tally import Tally


class Cast(LazyTensor):
    """The values that are too large for the new type are counted in ``overflows``, by ``name``."""

    def __init__(self, source: LazyTensor, dtype: DType, overflows: Tally[str], name: str) -> None:
        self.dtype, self.shape = dtype, source.shape
        self._source, self._overflows, self._name = source, overflows, name

    def require_available(self) -> None:
        self._source.require_available()

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        def read_cast(region: Region) -> Array:
            values, count = arrays.rounded(read(region), self._source.dtype, self.dtype)
            self._overflows.add(self._name, region, count)
            return values

        with self._source.open(threads) as read:
            yield read_cast
