"""Reading many whole tensors: the small ones in a batch, and the large ones on threads."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from ckptcodec.core import parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine.opening import Opened
from ckptcodec.errors import LimitExceededError
from ckptcodec.metrics import hooks
from ckptcodec.tensors import reader
from ckptcodec.tensors.stored import StoredTensor


def load(opened: Opened, names: Sequence[str], *, copy: bool, threads: int) -> dict[str, Array]:
    arrays: dict[str, Array | None] = dict.fromkeys(names)
    if copy:
        batch = opened.contents.read_batch(names)
        if hooks.is_on():
            batch = hooks.each_as_a_read(batch)
        with suppress(ValueError):  # NumPy lacks a rank, as the usual way of reading will explain
            for name, dtype, shape, image in batch:
                arrays[name] = np.ndarray(shape, dtype.numpy, image).copy()

    rest = [opened.contents.tensors[name] for name, array in arrays.items() if array is None]
    file_size = sum(source.size for source in opened.files.sources.values())
    allocated = _allocate_large(rest, budget=file_size) if copy else {}

    def read(tensor: StoredTensor, threads: int) -> None:
        if tensor.name in allocated:
            arrays[tensor.name] = reader.read_into(tensor, allocated[tensor.name], threads)
        else:
            arrays[tensor.name] = reader.read(tensor, ..., copy=copy, threads=threads)

    parallel.parallel_map(read, rest, [tensor.nbytes for tensor in rest], threads)
    return cast("dict[str, Array]", arrays)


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
