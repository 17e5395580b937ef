"""The interface of a tensor whose values are read when they are wanted, a chunk at a time."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import chain, starmap
from math import prod
from typing import TypeAlias, TypeVar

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
Result = TypeVar("Result")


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


def map_chunks(
    job: Callable[..., Result], tensors: Sequence[LazyTensor], max_elements: int, threads: int
) -> list[Result]:
    """``job`` gets the same chunk of each tensor, as flat arrays. The tensors have one shape.

    The results are in C order, and every checksum has passed.
    """
    if not tensors[0].size:
        return []
    step = max(elements_to_read(tensor, max_elements) for tensor in tensors)

    def on_each_chunk(arrays: Iterable[Array]) -> list[Result]:
        arrays = list(arrays)
        starts = range(0, arrays[0].size, max_elements)
        return [job(*(values[i : i + max_elements] for values in arrays)) for i in starts]

    with ExitStack() as stack:
        reads = [stack.enter_context(tensor.open_shared()) for tensor in tensors]
        if all(reads):

            def do(region: Region, threads: int) -> list[Result]:
                parallel.stop_if_interrupted()
                pairs = zip(tensors, filter(None, reads), strict=True)
                return on_each_chunk(flat(read(region), tensor.dtype) for tensor, read in pairs)

            regions = list(Region.whole(tensors[0].shape).chunks(step))
            sizes = [region.size * tensors[0].dtype.itemsize for region in regions]
            return list(chain(*parallel.parallel_map(do, regions, sizes, threads)))
    if step == max_elements:  # each stream holds a few chunks, so they had better be smaller
        step = max(1, step // 2)
    streams = [tensor.chunks(step, threads) for tensor in tensors]
    return list(chain.from_iterable(map(on_each_chunk, zip(*streams, strict=True))))


def have_same_bits(old: Array, new: Array) -> bool:
    a, b = (values.view(np.uint8 if values.nbytes % 8 else np.uint64) for values in (old, new))
    return bool(a[0] == b[0]) and np.array_equal(a, b)  # a changed run seldom starts alike


def are_identical(old: LazyTensor, new: LazyTensor) -> bool:
    """Of two tensors of one type and shape."""
    max_elements = CHUNK // old.dtype.itemsize
    pairs = zip(old.chunks(max_elements), new.chunks(max_elements), strict=True)
    return all(starmap(have_same_bits, pairs))
