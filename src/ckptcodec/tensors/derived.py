"""Tensors that are made of others: joined, rearranged, flipped, shifted, averaged or filled."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

from ckptcodec.core import parallel
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region, Shape, window, with_item
from ckptcodec.errors import CheckpointError, InvalidArgumentError
from ckptcodec.tensors import arrays
from ckptcodec.tensors.lazy import LazyTensor, Read

_SUMMED_AT_A_TIME = 1 << 17


class Joined(LazyTensor):
    """Tensors of one type, end to end along an axis. It streams."""

    def __init__(self, parts: Sequence[LazyTensor], axis: int) -> None:
        length = sum(part.shape[axis] for part in parts)
        self.dtype, self.shape = parts[0].dtype, with_item(parts[0].shape, axis, length)
        self._parts, self._axis = parts, axis

    def inputs(self) -> Sequence[LazyTensor]:
        return self._parts

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        with ExitStack() as stack:
            reads = [stack.enter_context(part.open(threads)) for part in self._parts]
            yield lambda region: self._read(reads, region)

    def _read(self, reads: list[Read], region: Region) -> Array:
        region.require_within(self.shape)
        result, start = np.empty(region.shape, self.dtype.numpy), 0
        for part, read in zip(self._parts, reads, strict=True):
            place = Region.whole(self.shape).with_side(self._axis, start, part.shape[self._axis])
            start += part.shape[self._axis]
            if common := place.intersect(region):
                result[common.relative_to(region).slices] = read(common.relative_to(place))
        return result


class Computed(LazyTensor):
    """Its values are all worked out at the first read, and are held for as long as it is open."""

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        values = cache(self._compute)

        def read(region: Region) -> Array:
            region.require_within(self.shape)
            if region.shape == self.shape:
                return values()
            return window(values(), region.slices).copy()  # a view would keep all of it alive

        return nullcontext(read)

    @abstractmethod
    def _compute(self) -> Array: ...


class Rearranged(Computed):
    """By an einops pattern. Making one raises einops's error if that does not fit the shape."""

    def __init__(self, source: LazyTensor, pattern: str, sizes: Mapping[str, int]) -> None:
        self._source, self._pattern, self._sizes = source, pattern, dict(sizes)
        stand_in = np.broadcast_to(False, source.shape)  # takes no memory, however it is reshaped
        self.dtype, self.shape = source.dtype, self._rearrange(stand_in).shape

    def inputs(self) -> Sequence[LazyTensor]:
        return [self._source]

    def _compute(self) -> Array:
        return self._rearrange(self._source.read_all())

    def _rearrange(self, values: Array) -> Array:
        import einops

        return einops.rearrange(values, self._pattern, **self._sizes)


class Flipped(Computed):
    """With its elements in the opposite order along some axes."""

    def __init__(self, source: LazyTensor, axes: Sequence[int]) -> None:
        self._source, self._axes = source, tuple(axes)
        self.dtype, self.shape = source.dtype, source.shape

    def inputs(self) -> Sequence[LazyTensor]:
        return [self._source]

    def _compute(self) -> Array:
        return np.flip(self._source.read_all(), self._axes)


class Shifted(Computed):
    """With a constant added to every element. The sum is rounded once, to the source's type."""

    def __init__(self, source: LazyTensor, amount: float) -> None:
        self._source, self._amount = source, amount
        self.dtype, self.shape = source.dtype, source.shape

    def inputs(self) -> Sequence[LazyTensor]:
        return [self._source]

    def _compute(self) -> Array:
        wide = np.asarray(self._source.read_all().astype(np.float64) + self._amount)
        try:
            return np.asarray(arrays.prepare(wide, self.dtype.name)[0])
        except CheckpointError:
            message = f"adding {self._amount:g} makes some values too large for {self.dtype.name}"
            raise InvalidArgumentError(message) from None


class MeanAlong(Computed):
    """The mean along an axis, taken in float64, and repeated ``length`` times along it."""

    def __init__(self, source: LazyTensor, axis: int, length: int) -> None:
        self._source, self._axis = source, axis
        self.dtype, self.shape = source.dtype, with_item(source.shape, axis, length)

    def inputs(self) -> Sequence[LazyTensor]:
        return [self._source]

    def _compute(self) -> Array:
        source, axis = self._source, self._axis
        wide = np.complex128 if self.dtype.kind == "complex" else np.float64
        total = np.zeros(with_item(source.shape, axis, 1), wide)
        scale = 2.0 ** source.shape[axis].bit_length()  # is exact, and keeps the sum finite
        with source.open() as read, np.errstate(all="ignore"):
            for region in Region.whole(source.shape).chunks(_SUMMED_AT_A_TIME):
                parallel.stop_if_interrupted()
                sums = (read(region).astype(wide) / scale).sum(axis, keepdims=True)
                total[region.with_side(axis, 0, 1).slices] += sums
            total /= source.shape[axis] / scale
        return np.broadcast_to(total.astype(self.dtype.numpy), self.shape)


class Filled(Computed):
    """One value, a 0-d array, in every element."""

    def __init__(self, value: Array, dtype: DType, shape: Shape) -> None:
        self._value, self.dtype, self.shape = value, dtype, shape

    def _compute(self) -> Array:
        return np.broadcast_to(self._value, self.shape)
