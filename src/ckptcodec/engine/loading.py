"""Reading whole tensors: the small ones in batches, and the large ones on threads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from ckptcodec.core import columns, parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine.opening import Opened
from ckptcodec.errors import LimitExceededError
from ckptcodec.formats.catalog import Catalog
from ckptcodec.metrics import hooks
from ckptcodec.storage.source import CHUNK
from ckptcodec.tensors import reader
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.stored import StoredTensor
from ckptcodec.wire import huge_pages

Result = TypeVar("Result")


def load(opened: Opened, names: list[str], *, copy: bool, threads: int) -> dict[str, Array]:
    catalog = opened.contents.tensors
    positions = columns.to_array(catalog.positions(names))
    found: list[Any] = [None] * len(names)
    is_read = np.zeros(len(names), bool)
    for indexes in catalog.batches(positions, batch_bytes(opened), of_arrays=True) if copy else ():
        read_some = partial(catalog.read_arrays, threads=threads)
        some, is_read[indexes] = _counted(read_some, catalog, positions[indexes])
        columns.put(found, columns.from_array(indexes), some)
    arrays: dict[str, Array] = dict(zip(names, found, strict=True))

    rest = list(map(catalog.at, dict.fromkeys(positions[~is_read].tolist())))
    file_size = sum(source.size for source in opened.files.sources.values())
    allocated = _allocate_large(rest, budget=file_size) if copy else {}

    def read(tensor: StoredTensor, threads: int) -> None:
        if tensor.name in allocated:
            arrays[tensor.name] = reader.read_into(tensor, allocated[tensor.name], threads)
        else:
            arrays[tensor.name] = reader.read(tensor, ..., copy=copy, threads=threads)

    parallel.parallel_map(read, rest, [tensor.nbytes for tensor in rest], threads)
    return arrays


def batch_bytes(opened: Opened) -> int:
    """Storage that is slow to answer is read in larger pieces, and so in larger batches."""
    return max((source.read_size for source in opened.files.sources.values()), default=CHUNK) // 2


def read_batch(catalog: Catalog, positions: Array) -> tuple[Batch, Array]:
    return _counted(catalog.read_batch, catalog, positions)


def _counted(
    read: Callable[[Array], tuple[Result, Array]], catalog: Catalog, positions: Array
) -> tuple[Result, Array]:
    """In a profile, it counts as a read of each tensor."""
    with hooks.reading_together() as sizes:
        found, is_read = read(positions)
        if sizes is not None:
            done = positions[is_read]
            names = columns.pick(catalog.names, columns.from_array(done))
            sizes.update(zip(names, catalog.small_sizes[done].tolist(), strict=True))
    return found, is_read


def _allocate_large(tensors: list[StoredTensor], budget: int) -> dict[str, Array]:
    """On this thread, as far as the size of the files can vouch for that of the tensors.

    Memory allocated on another comes from a malloc arena that grows in small steps, and takes half
    as long again to fill.
    """
    large = []
    for tensor in tensors:
        if parallel.WORTH_A_THREAD <= tensor.nbytes <= budget and tensor.is_one_piece:
            large.append(tensor)
            budget -= tensor.nbytes
    allocated = huge_pages.empty({each.name: (each.shape, each.dtype.numpy) for each in large})
    for tensor in (each for each in large if each.name not in allocated):
        with suppress(LimitExceededError):  # it will be raised in its turn
            allocated[tensor.name] = tensor.allocate(tensor.shape)
    return allocated
