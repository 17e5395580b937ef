"""Reading whole tensors: the small ones in batches, and the large ones on threads."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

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


def load(opened: Opened, names: list[str], *, copy: bool, threads: int) -> dict[str, Array]:
    catalog = opened.contents.tensors
    positions = columns.to_array(catalog.positions(names))
    found: list[Any] = [None] * len(names)
    is_read = np.zeros(len(names), bool)
    # On one thread: handing the GIL back and forth would cost more than reading a batch does.
    for indexes in catalog.batches(positions, batch_bytes(opened)) if copy else ():
        batch, is_read[indexes] = read_batch(catalog, positions[indexes])
        columns.put(found, columns.from_array(indexes), batch.arrays())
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
    """``Catalog.read_batch``, counted in a profile as a read of each tensor."""
    with hooks.reading_together() as sizes:
        batch, is_read = catalog.read_batch(positions)
        if sizes is not None:
            names = columns.pick(catalog.names, positions[is_read].tolist())
            sizes.update(zip(names, batch.sizes[is_read].tolist(), strict=True))
    return batch, is_read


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
