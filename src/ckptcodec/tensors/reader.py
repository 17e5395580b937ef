"""Copying a tensor's stored slices into the array that was asked for, in any format."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from ckptcodec.core import parallel
from ckptcodec.core.indexing import Index, Selection
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region, window
from ckptcodec.errors import CheckpointError, add_location
from ckptcodec.metrics import hooks
from ckptcodec.storage.source import CHUNK
from ckptcodec.tensors.decoders import Decoder, MemoryDecoder, RawDecoder
from ckptcodec.tensors.stored import ErrorContext, StoredSlice, StoredTensor

_BAND_BYTES_A_SLICE = 32 << 10  # with fewer, a visit to a slice costs more than its bytes do
_MAX_BAND_BYTES = 32 << 20
_STRING_BYTES = 128  # a guess at what one takes in memory


def read(tensor: StoredTensor, index: Index, *, copy: bool, threads: int) -> Array:
    """What a NumPy index picks, checked. Without ``copy``, a view of the file where one can be."""
    return _measured(tensor, _read, tensor, index, copy, threads)


def read_into(tensor: StoredTensor, out: Array, threads: int) -> Array:
    """All of a tensor that is in one piece."""
    return _measured(tensor, _read_whole, tensor, threads, out)


def read_string(tensor: StoredTensor) -> bytes:
    """Of a scalar, without NumPy, so that ``ls`` reads an object graph and yet starts quickly."""
    tensor.require_coverage(Region.whole(()))
    with ErrorContext(tensor, tensor.slices[0]):
        decoder = tensor.slices[0].decoder()
    values = decoder.values if isinstance(decoder, MemoryDecoder) else _read_whole(tensor, 1).flat
    return bytes(values[0])


@contextmanager
def shared_reader(tensor: StoredTensor) -> Iterator[Callable[[Region], Array] | None]:
    """See ``LazyTensor.open_shared``. It takes a memory image in one piece."""
    if not tensor.is_one_piece or not tensor.dtype.itemsize:
        yield None
        return
    context, whole = ErrorContext(tensor, tensor.slices[0]), Region.whole(tensor.shape)
    with context:
        decoder = tensor.slices[0].decoder()
    if not isinstance(decoder, RawDecoder):
        yield None
        return

    def read(chunk: Region) -> Array:
        with context:
            values = tensor.allocate(chunk.shape)
            decoder.read_at(chunk.position_in(whole), values.reshape(-1))
        return values

    yield partial(_measured, tensor, read)
    with context:
        decoder.finish()


class TensorReader:
    """Reads any regions, one after another. See ``LazyTensor.open``.

    The values that a chunk (see ``Region.chunks``) has in a stored slice follow each other there,
    however the tensor is partitioned. So for chunks in order, every slice is read once. Where
    each chunk has only a little of very many slices, as of columns, a band of chunks is read ahead.
    """

    def __init__(self, tensor: StoredTensor, threads: int = 1, *, is_measured: bool = True) -> None:
        self._is_measured = is_measured  # whether a profile counts these as reads
        self._tensor = tensor
        self._whole = Region.whole(tensor.shape)
        self._is_one_piece = tensor.is_one_piece
        self._threads = threads
        self._unfinished: dict[Region, _SliceReader] = {}
        self._failure: BaseException | None = None
        self._band: tuple[Region, Array] | None = None
        self._position = 0  # where the last region ended, were it a chunk

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure is None:
            if self._failure:  # the caller swallowed it, but the earlier values are unchecked
                raise self._failure
            for reader in self._unfinished.values():
                reader.finish()

    def __call__(self, region: Region) -> Array:
        if region != self._whole:
            region.require_within(self._tensor.shape)
        if self._failure:
            raise self._failure
        try:
            if not self._is_measured:
                return self._read(region)
            return _measured(self._tensor, self._read, region)
        except BaseException as failure:
            self._failure = failure
            raise

    def _read(self, region: Region) -> Array:
        if self._is_one_piece and region == self._whole:
            return _read_whole(self._tensor, self._threads)
        if not region.size:
            return self._tensor.allocate(region.shape)
        if not (self._band and self._band[0].intersect(region) == region):
            self._band = None  # before the next takes memory
            if (band := self._band_from(region)) == region:
                return self._read_slices(region)
            self._band = band, self._read_slices(band)
        self._position = region.position_in(self._whole) + region.size
        return window(self._band[1], region.relative_to(self._band[0]).slices).copy()

    def _band_from(self, region: Region) -> Region:
        """The region; and if it is the next chunk, as many more as are worth reading with it."""
        first, shape = region.position_in(self._whole), self._tensor.shape
        is_next, self._position = first == self._position, first + region.size
        worth = min(len(self._unfinished) * _BAND_BYTES_A_SLICE, _MAX_BAND_BYTES)
        chunks = worth // (region.size * (self._tensor.dtype.itemsize or _STRING_BYTES))
        if chunks < 2 or not is_next or region.chunk_around(self._whole) != region:
            return region
        axis = max(i for i, side in enumerate(region.shape) if side < shape[i] or i == 0)
        length = min(chunks * region.shape[axis], shape[axis] - region.start[axis])
        band = region.with_side(axis, region.start[axis], length)
        return band if self._tensor.is_covered else region

    def _read_slices(self, region: Region) -> Array:
        self._tensor.dtype.require_known()
        if not self._tensor.is_covered:
            self._tensor.require_coverage(region)
        readers = [self._reader(part) for part in self._tensor.slices_in(region)]
        result = self._tensor.allocate(region.shape)
        is_in_one = len(readers) == 1 and not self._tensor.is_partial
        if is_in_one and region.chunk_around(readers[0].region) == region:
            readers[0].read(region, result, self._threads)  # the commonest case, at less cost
        else:
            selection = Selection.of(region)
            for reader in readers:
                reader.copy(selection, result, self._threads)
        for reader in readers:
            if reader.is_at_the_end:
                self._unfinished.pop(reader.region).finish()
        return result

    def _reader(self, part: StoredSlice) -> _SliceReader:
        if part.region not in self._unfinished:
            self._unfinished[part.region] = _SliceReader(self._tensor, part)
        return self._unfinished[part.region]


class _SliceReader:
    """A slice's decoder, which only goes forwards, and how far it has come.

    Making one proves that the file has room for the values, so that comes before any allocation.
    """

    __slots__ = ("_context", "_decoder", "_part", "_position", "region")

    def __init__(self, tensor: StoredTensor, part: StoredSlice) -> None:
        self.region = part.region
        self._part = part
        self._context = ErrorContext(tensor, part)
        self._position = 0
        with self._context:
            self._decoder: Decoder = part.decoder()

    @property
    def is_at_the_end(self) -> bool:
        return self._position == self.region.size

    def copy(self, selection: Selection, target: Array, threads: int) -> None:
        """Put the selected elements of this slice in their places in ``target``."""
        match, wanted = selection.match(self.region), self.region.intersect(selection.bounds)
        assert match is not None
        assert wanted is not None
        place, around = window(target, match[1]), wanted.chunk_around(self.region)
        if place.size == around.size and place.flags.c_contiguous:
            self.read(around, place, threads)
            return
        scratch = np.empty(min(around.size, CHUNK // target.itemsize), target.dtype)
        for chunk in around.chunks(scratch.size):
            if match := selection.match(chunk):
                values = scratch[: chunk.size].reshape(chunk.shape)
                self.read(chunk, values, 1)
                target[match[1]] = values[match[0]]

    def read(self, chunk: Region, out: Array, threads: int) -> None:
        """Fill a contiguous array with elements that follow each other in the slice."""
        first = chunk.position_in(self.region)
        with self._context:
            if first < self._position:
                self._decoder.finish()  # what it has given must not escape its checksum
                self._decoder, self._position = self._part.decoder(), 0
            if first > self._position:
                self._decoder.skip(first - self._position)
            self._decoder.read_into(out.reshape(-1), threads)
        self._position = first + out.size

    def finish(self) -> None:
        with self._context:
            self._decoder.finish()


def _measured(tensor: StoredTensor, job: Callable[..., Array], *arguments: object) -> Array:
    with hooks.operation("read", tensor=tensor.name) as span:
        try:
            array = job(*arguments)
        except CheckpointError as error:
            add_location(error, tensor=tensor.name)
            raise
        if span:
            is_strings = array.dtype == object
            span.tensor_sizes.append(sum(map(len, array.flat)) if is_strings else array.nbytes)
        return array


def _read(tensor: StoredTensor, index: Index, copy: bool, threads: int) -> Array:
    if index is ... and tensor.is_one_piece:
        array = None if copy else _view(tensor, tensor.slices[0], threads)
        return _read_whole(tensor, threads) if array is None else array

    _require_numpy_can_hold(tensor)
    selection = Selection.parse(index, tensor.shape)
    if 0 in selection.shape:
        return tensor.allocate(selection.shape)
    tensor.require_coverage(selection.bounds)
    needed = [part for part in tensor.slices_in(selection.bounds) if selection.match(part.region)]
    may_view = len(needed) == 1 and not copy and not tensor.is_partial
    view = _view(tensor, needed[0], threads) if may_view else None
    if view is None:
        return _gather(tensor, needed, selection, threads)
    return selection.view(view, needed[0].region)


def _read_whole(tensor: StoredTensor, threads: int, out: Array | None = None) -> Array:
    """What ``_gather`` would do in the commonest case, at less cost."""
    with ErrorContext(tensor, tensor.slices[0]):
        decoder = tensor.slices[0].decoder()
        result = tensor.allocate(tensor.shape) if out is None else out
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
    _require_numpy_can_hold(tensor)
    return values.reshape(part.region.shape)


def _gather(
    tensor: StoredTensor, needed: list[StoredSlice], selection: Selection, threads: int
) -> Array:
    # See that the file has every slice before allocating for them. A reader may hold a block in
    # memory, so only the last is kept, which spares a second start where there is just one.
    for last in needed:
        last_reader = _SliceReader(tensor, last)
    result = tensor.allocate(selection.shape)
    target = selection.in_tensor_order(result)

    def copy(part: StoredSlice, threads: int) -> None:
        reader = last_reader if part is last else _SliceReader(tensor, part)
        reader.copy(selection, target, threads)
        reader.finish()

    sizes = [part.region.size * tensor.dtype.itemsize for part in needed]
    parallel.parallel_map(copy, needed, sizes, threads)
    return result


def _require_numpy_can_hold(tensor: StoredTensor) -> None:
    tensor.allocate((0,) * len(tensor.shape))  # fails if NumPy lacks the type or the rank
