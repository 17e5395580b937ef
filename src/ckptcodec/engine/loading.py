"""Reading whole tensors: the small ones in batches, and the large ones on threads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from typing import cast

from ckptcodec.core import columns, parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine.opening import Opened
from ckptcodec.errors import LimitExceededError
from ckptcodec.formats.catalog import Catalog
from ckptcodec.metrics import hooks
from ckptcodec.tensors import reader
from ckptcodec.tensors.batch import Batch, cut_up
from ckptcodec.tensors.stored import StoredTensor


def load(opened: Opened, names: list[str], *, copy: bool, threads: int) -> dict[str, Array]:
    catalog = opened.contents.tensors
    arrays: dict[str, Array | None] = dict.fromkeys(names)
    if copy:
        for positions in small_batches(opened, names):
            arrays.update(_load_batch(catalog, positions))

    rest = [catalog[name] for name, array in arrays.items() if array is None]
    file_size = sum(source.size for source in opened.files.sources.values())
    allocated = _allocate_large(rest, budget=file_size) if copy else {}

    def read(tensor: StoredTensor, threads: int) -> None:
        if tensor.name in allocated:
            arrays[tensor.name] = reader.read_into(tensor, allocated[tensor.name], threads)
        else:
            arrays[tensor.name] = reader.read(tensor, ..., copy=copy, threads=threads)

    parallel.parallel_map(read, rest, [tensor.nbytes for tensor in rest], threads)
    return cast("dict[str, Array]", arrays)


def small_batches(opened: Opened, names: list[str]) -> Iterator[Array]:
    """The catalog's positions of those that are small, with neighbours in the files together."""
    catalog = opened.contents.tensors
    wanted = catalog.positions(names)
    is_small = [layout.is_small for layout in columns.pick(catalog.layouts, wanted)]
    positions = columns.positions_array(wanted)[np.array(is_small, bool)]
    positions = positions[catalog.order(positions)]
    read_size = max((source.read_size for source in opened.files.sources.values()), default=2)
    for run in cut_up(columns.pick(catalog.layouts, positions.tolist()), read_size // 2):
        yield positions[run]


def read_batch(catalog: Catalog, positions: Array) -> tuple[Batch, list[bool]]:
    """Small tensors, and whether each has been read. See ``SmallReader``."""
    batch = Batch(columns.pick(catalog.layouts, positions.tolist()))
    with hooks.reading_together() as sizes:
        is_read = catalog.gather(positions, batch.sizes, batch.data, batch.starts)
        if sizes is not None:
            names = columns.pick(catalog.names, positions[is_read].tolist())
            sizes.update(zip(names, batch.sizes[is_read].tolist(), strict=True))
    return batch, is_read.tolist()


def _load_batch(catalog: Catalog, positions: Array) -> Iterator[tuple[str, Array]]:
    layouts = columns.pick(catalog.layouts, positions.tolist())
    if len(set(layouts)) > 1:  # arrays are made fastest in runs of one layout
        positions = positions[np.argsort(list(map(id, layouts)), kind="stable")]
    batch, is_read = read_batch(catalog, positions)
    names = columns.pick(catalog.names, positions.tolist())
    return compress(zip(names, batch.arrays() if any(is_read) else (), strict=False), is_read)


def _allocate_large(tensors: list[StoredTensor], budget: int) -> dict[str, Array]:
    """On this thread, as far as the size of the files can vouch for that of the tensors.

    Memory allocated on another comes from a malloc arena that grows in small steps, and takes half
    as long again to fill.
    """
    allocated = {}
    for tensor in tensors:
        if parallel.WORTH_A_THREAD <= tensor.nbytes <= budget and tensor.is_one_piece:
            with suppress(LimitExceededError):  # it will be raised in its turn
                allocated[tensor.name] = tensor.allocate(tensor.shape)
            budget -= tensor.nbytes
    return allocated
