"""The interface of a tensor whose values are read when they are wanted."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import TypeAlias

from ckptcodec.containers.record import Value
from ckptcodec.core import parallel
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region, Shape, window
from ckptcodec.storage.source import CHUNK, REMOTE_READ, SMALL
from ckptcodec.tensors.layout import Layout, layout_of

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
    #: How many ``chunks`` may use, unless it is told.
    threads = 1

    @abstractmethod
    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        """Any region gives the right values, or raises; those in C order cost the least.

        A clean exit finishes every checksum that was touched. Until then nothing that was read
        can be trusted, so nothing made of it may be committed.
        """

    def open_shared(self) -> AbstractContextManager[Read | None]:
        """The same, for several threads to read chunks at once, each chunk once at most.

        It gives None if the values can only be had in order.
        """
        return nullcontext()

    def layout(self) -> Layout:
        return layout_of(self.dtype, self.shape)

    def inputs(self) -> Sequence[LazyTensor]:
        """The tensors that it is derived from."""
        return ()

    def require_available(self) -> None:
        """Raise now if the files plainly lack the values. Writers plan by the shape alone."""
        for tensor in self.inputs():
            tensor.require_available()

    def is_remote(self) -> bool:
        """Whether each read waits for a server, and so had better be large, and one of several."""
        return any(tensor.is_remote() for tensor in self.inputs())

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

    def chunks(self, max_elements: int, threads: int | None = None) -> Iterator[Array]:
        """The values in order, as flat, native arrays. They can be trusted once they run out.

        With several threads, the next are read while the caller uses the last.
        """
        threads = threads or self.threads
        if threads > 1 and self.size > 2 * max_elements:
            return parallel.prefetch(self._chunks_on_threads(max_elements, threads))
        return self._chunks(max_elements, 1)

    def string_lists(self) -> Iterator[list[bytes]]:
        """The elements of a type of varying size, some thousands at a time."""
        return (chunk.tolist() for chunk in self.chunks(_STRINGS_AT_A_TIME, threads=1))

    def raw(self) -> Value | bytes:
        """The memory image of a type of fixed size; if it is small, the bytes themselves."""
        numpy, size = self.dtype.numpy, self.nbytes
        if 0 < size <= SMALL:
            return self.read_all().astype(numpy, copy=False).tobytes()
        max_elements = elements_to_read(self, CHUNK // numpy.itemsize)
        return Value(size, lambda: (c.view(np.uint8).data for c in self.chunks(max_elements)))

    def _chunks(self, max_elements: int, threads: int) -> Iterator[Array]:
        if 0 in self.shape:
            return
        with self.open(threads) as read:
            for region in Region.whole(self.shape).chunks(max_elements):
                parallel.stop_if_interrupted()
                yield flat(read(region), self.dtype)

    def _chunks_on_threads(self, max_elements: int, threads: int) -> Iterator[Array]:
        regions = Region.whole(self.shape).chunks(max_elements)
        with self.open_shared() as read:
            while read and (wave := list(itertools.islice(regions, threads))):
                parallel.stop_if_interrupted()
                sizes = [region.size * self.dtype.itemsize for region in wave]
                yield from parallel.parallel_map(
                    lambda region, _: flat(read(region), self.dtype), wave, sizes, threads
                )
        if read is None:
            yield from self._chunks(max_elements, threads)


def flat(values: Array, dtype: DType) -> Array:
    """What a ``Read`` has given, as a flat, native array."""
    return np.ascontiguousarray(values, dtype.numpy).reshape(-1)


def elements_to_read(tensor: LazyTensor, max_elements: int) -> int:
    """``max_elements``; or from a server, a multiple of that which is worth a request."""
    if not tensor.dtype.itemsize or not tensor.is_remote():
        return max_elements
    return max_elements * max(1, REMOTE_READ // 2 // (max_elements * tensor.dtype.itemsize))


def strings_of(tensor: LazyTensor) -> Iterator[bytes]:
    return itertools.chain.from_iterable(tensor.string_lists())


def payload_size(tensor: LazyTensor) -> int:
    """Like ``nbytes``, but strings are read, to be measured."""
    return tensor.nbytes if tensor.dtype.itemsize else sum(map(len, strings_of(tensor)))


class ArrayTensor(LazyTensor):
    """An array in memory, and the type to store it as."""

    __slots__ = ("array", "dtype", "shape")

    def __init__(self, array: Array, dtype: DType) -> None:
        self.array = array
        self.dtype = dtype
        self.shape = array.shape

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        return nullcontext(self._read)

    def open_shared(self) -> AbstractContextManager[Read | None]:
        return self.open()

    def raw(self) -> Value | bytes:
        array = self.array
        if array.nbytes <= SMALL and array.dtype is self.dtype.numpy:
            return array.tobytes()
        return super().raw()

    def _read(self, region: Region) -> Array:
        region.require_within(self.shape)
        return window(self.array, region.slices)
