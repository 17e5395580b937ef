"""Doing a job on each chunk of large tensors, on as many threads as their storage allows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import chain, starmap
from typing import TypeVar

from ckptcodec.core import parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.storage.source import CHUNK
from ckptcodec.tensors.lazy import LazyTensor, elements_to_read, flat

Result = TypeVar("Result")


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
