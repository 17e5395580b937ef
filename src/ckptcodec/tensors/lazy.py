"""The interface of a tensor whose values are read when they are wanted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import TypeAlias

from ckptcodec.containers.record import Value
from ckptcodec.core import parallel
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region, Shape, window
from ckptcodec.storage.source import CHUNK, SMALL

#: Gives a region's values, in its shape and in any memory layout. They are not to be changed.
Read: TypeAlias = Callable[[Region], Array]

_STRINGS_AT_A_TIME = 4096


class LazyTensor(ABC):
    """Stored, in memory, or derived from others. It never changes.

    It pickles, unless it is bound to this process: to a progress meter, or a ``Writer``'s spool.
    """

    __slots__ = ()

    dtype: DType
    shape: Shape
    #: Whether ``chunks`` reads the next on another thread, while the caller uses the last.
    prefetches = False

    @abstractmethod
    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        """Any region gives the right values, or raises; those in C order cost the least.

        A clean exit finishes every checksum that was touched. Until then nothing that was read
        can be trusted, so nothing made of it may be committed.
        """

    def require_available(self) -> None:
        """Raise now if the files plainly lack the values. Writers plan by the shape alone."""
        return

    def slices(self) -> list[tuple[Region, LazyTensor]] | None:
        """The slices that it is to be stored as, where a format has those; None for just one."""
        return None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Of the array; 0 where elements vary in size."""
        return prod(self.shape) * self.dtype.itemsize

    def read_all(self) -> Array:
        with self.open() as read:
            return read(Region.whole(self.shape))

    def chunks(self, max_elements: int) -> Iterator[Array]:
        """The values in order, as flat, native arrays. They can be trusted once they run out."""
        if self.prefetches and self.size > 2 * max_elements:
            return parallel.prefetch(self._chunks(max_elements))
        return self._chunks(max_elements)

    def strings(self) -> Iterator[bytes]:
        """The elements of a type of varying size."""
        for chunk in self.chunks(_STRINGS_AT_A_TIME):
            yield from chunk.tolist()

    def string(self) -> bytes:
        """The element of a scalar of such a type."""
        value: bytes = self.read_all().item()
        return value

    def raw(self) -> Value | bytes:
        """The memory image of a type of fixed size; if it is small, the bytes themselves."""
        numpy, size = self.dtype.numpy, self.nbytes
        if 0 < size <= SMALL:
            return self.read_all().astype(numpy, copy=False).tobytes()
        max_elements = CHUNK // numpy.itemsize
        return Value(size, lambda: (c.view(np.uint8).data for c in self.chunks(max_elements)))

    def payload_size(self) -> int:
        """Like ``nbytes``, but strings are read, to be measured."""
        return self.nbytes if self.dtype.itemsize else sum(map(len, self.strings()))

    def _chunks(self, max_elements: int) -> Iterator[Array]:
        if 0 in self.shape:
            return
        with self.open() as read:
            for region in Region.whole(self.shape).chunks(max_elements):
                parallel.stop_if_interrupted()
                yield np.ascontiguousarray(read(region), self.dtype.numpy).reshape(-1)


class ArrayTensor(LazyTensor):
    """An array in memory, and the type to store it as."""

    __slots__ = ("array", "dtype", "shape")

    def __init__(self, array: Array, dtype: DType) -> None:
        self.array = array
        self.dtype = dtype
        self.shape = array.shape

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        return nullcontext(self._read)

    def raw(self) -> Value | bytes:
        array = self.array
        if array.nbytes <= SMALL and array.dtype is self.dtype.numpy:
            return array.tobytes()
        return super().raw()

    def _read(self, region: Region) -> Array:
        region.require_within(self.shape)
        return window(self.array, region.slices)
