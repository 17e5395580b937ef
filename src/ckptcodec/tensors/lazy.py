"""The interface of a tensor whose values are read when they are wanted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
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
    """Stored, in memory, or derived from others. It never changes, and it can be pickled."""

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


class Window(LazyTensor):
    """A region of another tensor."""

    def __init__(self, whole: LazyTensor, region: Region) -> None:
        if isinstance(whole, Window):
            region = region.moved_into(whole.region)
            whole = whole.whole
        self.whole: LazyTensor = whole
        self.region: Region = region
        self.dtype, self.shape, self.prefetches = whole.dtype, region.shape, whole.prefetches

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        def read_part(region: Region) -> Array:
            region.require_within(self.shape)
            return read(region.moved_into(self.region))

        with self.whole.open(threads) as read:
            yield read_part


@dataclass(slots=True)
class TensorSlice:
    """All of a tensor, or a part of it, as a format's writer takes it."""

    name: str
    shape: Shape  # of the whole tensor
    region: Region
    values: LazyTensor  # of the region

    def part(self, region: Region) -> TensorSlice:
        values = Window(self.values, region.relative_to(self.region))
        return TensorSlice(self.name, self.shape, region, values)
