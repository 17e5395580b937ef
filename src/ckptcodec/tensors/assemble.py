"""From a tensor's stored slices to the array that was asked for, in any format."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from ckptcodec.core import limits, parallel
from ckptcodec.core.indexing import Index, Selection
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region, Shape, coverage_fault, window
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    LimitExceededError,
    add_location,
)
from ckptcodec.formats.common import messages
from ckptcodec.metrics import hooks
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.storage.source import CHUNK
from ckptcodec.tensors.decoders import BytesDecoder, Decoder
from ckptcodec.tensors.stored import Contents, StoredSlice, StoredTensor


def read(
    tensor: StoredTensor, index: Index, *, copy: bool, threads: int, out: Array | None = None
) -> Array:
    """``out`` is room for all of a tensor that is in one piece."""
    with hooks.operation("read", tensor=tensor.name) as span:
        try:
            array = (
                _read(tensor, index, copy, threads)
                if out is None
                else _read_whole(tensor, threads, out)
            )
        except CheckpointError as error:
            add_location(error, tensor=tensor.name)
            raise
        if span:
            span.tensor_sizes.append(payload_size(array))
        return array


def payload_size(array: Array) -> int:
    return sum(map(len, array.flat)) if array.dtype == object else array.nbytes


def read_many(
    contents: Contents, names: Sequence[str], *, copy: bool, threads: int
) -> dict[str, Array]:
    """Read whole tensors in parallel."""
    arrays: dict[str, Array | None] = dict.fromkeys(names)
    if copy:
        with suppress(ValueError):  # NumPy lacks a rank, as the long way round will explain
            batch = contents.batch(names)
            for name, dtype, shape, image in (
                hooks.each_as_a_read(batch) if hooks.is_on() else batch
            ):
                arrays[name] = np.ndarray(shape, dtype.numpy, image).copy()
    tensors = [contents.tensors[name] for name, array in arrays.items() if array is None]
    sizes = [tensor.nbytes for tensor in tensors]
    # Memory allocated on a worker comes from a malloc arena that grows in small steps, and takes
    # half as long again to fill. So allocate here, as far as the files can vouch for the sizes.
    room = contents.size
    for tensor, size in zip(tensors, sizes, strict=True):
        if copy and parallel.WORTH_A_THREAD <= size <= room and _is_one_piece(tensor):
            with suppress(LimitExceededError):  # it will be raised in its turn
                arrays[tensor.name] = allocate(tensor, tensor.shape)
            room -= size

    def job(tensor: StoredTensor, threads: int) -> None:
        arrays[tensor.name] = read(tensor, ..., copy=copy, threads=threads, out=arrays[tensor.name])

    parallel.parallel_map(job, tensors, sizes, threads)
    return cast("dict[str, Array]", arrays)


def read_object_graph(tensor: StoredTensor) -> TrackableObjectGraph:
    """Without NumPy, so that ``ls`` can show variables' names and still start quickly."""
    if tensor.shape or tensor.dtype.kind != "bytes" or not _is_one_piece(tensor):
        raise CorruptCheckpointError("the object graph is not a string scalar")
    with ErrorContext(tensor, tensor.slices[0]):
        decoder = tensor.slices[0].decoder()
    assert isinstance(decoder, BytesDecoder)
    graph = messages.parse(TrackableObjectGraph, decoder.values[0])
    # Every node but the root is some other's child or slot, and that takes bytes to say.
    limits.require_slices(len(graph.nodes), capacity=len(decoder.values[0]) // 8)
    return graph


def require_coverage(tensor: StoredTensor, wanted: Region) -> None:
    if _is_one_piece(tensor):
        return
    if fault := coverage_fault(wanted, (part.region for part in tensor.slices)):
        raise CorruptCheckpointError(fault, tensor=tensor.name, kind="coverage")


def _read(tensor: StoredTensor, index: Index, copy: bool, threads: int) -> Array:
    if index is ... and _is_one_piece(tensor):
        array = None if copy else _view(tensor, tensor.slices[0], threads)
        return _read_whole(tensor, threads) if array is None else array

    allocate(tensor, (0,) * len(tensor.shape))  # fails if NumPy lacks the type or the rank
    selection = Selection.parse(index, tensor.shape)
    if 0 in selection.shape:
        return allocate(tensor, selection.shape)
    require_coverage(tensor, selection.bounds)
    needed = [part for part in tensor.slices if selection.match(part.region)]
    view = _view(tensor, needed[0], threads) if len(needed) == 1 and not copy else None
    if view is None:
        return _gather(tensor, needed, selection, threads)
    return selection.view(view, needed[0].region)


def _is_one_piece(tensor: StoredTensor) -> bool:
    slices, shape = tensor.slices, tensor.shape
    is_known = tensor.dtype.kind != "unknown"
    return is_known and len(slices) == 1 and slices[0].region.shape == shape and 0 not in shape


def _read_whole(tensor: StoredTensor, threads: int, out: Array | None = None) -> Array:
    """What ``_gather`` would do in the commonest case, at less cost."""
    with ErrorContext(tensor, tensor.slices[0]):
        decoder = tensor.slices[0].decoder()
        result = allocate(tensor, tensor.shape) if out is None else out
        decoder.read_into(result.reshape(-1), threads)
        decoder.finish()
    return result


def _view(tensor: StoredTensor, part: StoredSlice, threads: int) -> Array | None:
    with ErrorContext(tensor, part):
        decoder = part.decoder()
        values = decoder.view(threads)
        if values is None:
            return None
        decoder.finish()
    allocate(tensor, (0,) * len(tensor.shape))  # fails if NumPy lacks the rank
    return values.reshape(part.region.shape)


def _gather(
    tensor: StoredTensor, needed: list[StoredSlice], selection: Selection, threads: int
) -> Array:
    # Starting a decoder proves that the file holds what it claims, so that comes before the
    # allocation. Only the last is kept, as each may be holding a block in memory.
    for last in needed:
        with ErrorContext(tensor, last):
            last_decoder = last.decoder()
    result = allocate(tensor, selection.shape)
    target = selection.in_tensor_order(result)

    def fill(part: StoredSlice, threads: int) -> None:
        with ErrorContext(tensor, part):
            decoder = last_decoder if part is last else part.decoder()
            _fill(decoder, part.region, selection, target, threads)
            decoder.finish()

    sizes = [part.region.size * tensor.dtype.itemsize for part in needed]
    parallel.parallel_map(fill, needed, sizes, threads)
    return result


def _fill(
    decoder: Decoder, region: Region, selection: Selection, target: Array, threads: int
) -> None:
    """Copy the selected elements of one stored slice to their places in ``target``."""
    match = selection.match(region)
    assert match is not None
    place = window(target, match[1])
    if place.size == region.size and place.flags.c_contiguous:
        decoder.read_into(place.reshape(-1), threads)
        return

    scratch = np.empty(min(region.size, CHUNK // target.itemsize), target.dtype)
    unwanted = 0
    for chunk in region.chunks(scratch.size):
        match = selection.match(chunk)
        if match is None:
            unwanted += chunk.size
            continue
        decoder.skip(unwanted)
        unwanted = 0
        decoder.read_into(scratch[: chunk.size])
        target[match[1]] = scratch[: chunk.size].reshape(chunk.shape)[match[0]]


def allocate(tensor: StoredTensor, shape: Shape) -> Array:
    try:
        return np.empty(shape, tensor.dtype.numpy)
    except MemoryError:
        raise LimitExceededError(
            f"there is not enough memory for shape {list(shape)}; read a part of it at a time"
        ) from None
    except ValueError as error:
        raise LimitExceededError(f"NumPy cannot hold its shape: {error}") from None


class ErrorContext:
    """Makes our errors name the tensor, and the file and offset of the slice being read."""

    __slots__ = ("_part", "_tensor")

    def __init__(self, tensor: StoredTensor, part: StoredSlice) -> None:
        self._tensor = tensor
        self._part = part

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, CheckpointError):
            explained = add_location(self._part.explain(error), tensor=self._tensor.name)
            if explained is not error:
                raise explained from None
