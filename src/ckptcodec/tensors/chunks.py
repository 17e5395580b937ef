"""Doing a job on each chunk of large tensors, on as many threads as their storage allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from ckptcodec.core import parallel
from ckptcodec.core.regions import Region
from ckptcodec.tensors.lazy import LazyTensor

Result = TypeVar("Result")


def map_chunks(
    job: Callable[..., Result], tensors: Sequence[LazyTensor], max_elements: int, threads: int
) -> list[Result]:
    """``job`` gets the same chunk of each tensor, as flat arrays. The tensors have one shape.

    The results are in C order, and every checksum has passed.
    """
    if not tensors[0].size:
        return []
    with ExitStack() as stack:
        reads = [stack.enter_context(tensor.open_shared()) for tensor in tensors]
        if all(reads):

            def do(region: Region, threads: int) -> Result:
                parallel.stop_if_interrupted()
                pairs = zip(tensors, filter(None, reads), strict=True)
                return job(*[tensor.flat(read(region)) for tensor, read in pairs])

            regions = list(Region.whole(tensors[0].shape).chunks(max_elements))
            sizes = [region.size * tensors[0].dtype.itemsize for region in regions]
            return parallel.parallel_map(do, regions, sizes, threads)
    # Each stream holds a few chunks, so they are smaller.
    streams = [tensor.chunks(max(1, max_elements // 2), threads) for tensor in tensors]
    return [job(*chunks) for chunks in zip(*streams, strict=True)]
