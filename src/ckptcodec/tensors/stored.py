"""Tensors as files hold them: in slices, each of which is decoded from front to back."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Occupancy, Region, Shape, coverage_fault
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    LimitExceededError,
    add_location,
)
from ckptcodec.storage.cursor import Checksum, Cursor
from ckptcodec.storage.source import Source
from ckptcodec.tensors.decoders import Decoder, RawDecoder


class StoredSlice(Protocol):
    @property
    def region(self) -> Region: ...

    @property
    def file(self) -> str | None:
        """The name of the file that holds the values, if that is known."""

    def decoder(self) -> Decoder:
        """Start reading. Raises unless the file has room for as many values as it claims."""

    def explain(self, error: CheckpointError) -> CheckpointError:
        """Given what went wrong in reading this slice: the place, and a deeper cause if any."""

    def stored_size(self) -> int:
        """The bytes that the slice takes in its file, uncompressed."""


class StoredTensor:
    """Its slices are not to be changed once it has been read."""

    def __init__(self, name: str, dtype: DType, shape: Shape, slices: list[StoredSlice]) -> None:
        self.name, self.dtype, self.shape, self.slices = name, dtype, shape, slices
        #: Whether it is meant to have values for only a part of its shape. The rest reads as zeros.
        self.is_partial = False

    @property
    def nbytes(self) -> int:
        """Of the array; 0 where elements vary in size."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_one_piece(self) -> bool:
        """Whether it has values, of a known type, and one slice holds them all."""
        is_whole = len(self.slices) == 1 and self.slices[0].region.shape == self.shape
        return is_whole and 0 not in self.shape and self.dtype.kind != "unknown"

    @cached_property
    def is_covered(self) -> bool:
        """Whether the slices have every element just once."""
        regions = (part.region for part in self.slices)
        return self.is_one_piece or not coverage_fault(Region.whole(self.shape), regions)

    def slices_in(self, region: Region) -> list[StoredSlice]:
        """Those that have some of a region's elements, found without a scan."""
        if self.is_one_piece or region.shape == self.shape:
            return [part for part in self.slices if part.region.size]
        return [self._by_region[found] for found in self._occupancy.overlapping(region)]

    def require_coverage(self, wanted: Region) -> None:
        if self.is_partial or (wanted.shape == self.shape and self.is_covered):
            return
        if message := coverage_fault(wanted, (part.region for part in self.slices_in(wanted))):
            raise CorruptCheckpointError(message, tensor=self.name, kind="coverage")

    @cached_property
    def _by_region(self) -> dict[Region, StoredSlice]:
        return {part.region: part for part in self.slices}

    @cached_property
    def _occupancy(self) -> Occupancy:
        return Occupancy(part.region for part in self.slices if part.region.size)

    def allocate(self, shape: Shape) -> Array:
        try:
            return (np.zeros if self.is_partial else np.empty)(shape, self.dtype.numpy)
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


class RawSlice(NamedTuple):
    """Values that lie in a file as they would in memory."""

    source: Source
    dtype: DType
    region: Region
    offset: int
    size: int
    checksum: Checksum | None = None

    @property
    def file(self) -> str:
        return self.source.name

    def decoder(self) -> Decoder:
        if self.offset + self.size > self.source.size:
            message = "the file is truncated, and ends before these values do"
            raise CorruptCheckpointError(message, kind="truncated")
        cursor = Cursor(self.source, self.offset, self.size, self.checksum)
        return RawDecoder(cursor, self.dtype, self.region.size)

    def explain(self, error: CheckpointError) -> CheckpointError:
        return add_location(error, file=self.source.name, offset=self.offset)

    def stored_size(self) -> int:
        return self.size


class DecodedSlice(NamedTuple):
    """Values in any other form. ``refusal`` is why they are not to be read, if they are not."""

    file: str
    region: Region
    size: int
    start: Callable[[], Decoder]
    offset: int | None = None
    refusal: CheckpointError | None = None

    def decoder(self) -> Decoder:
        if self.refusal:
            raise copy.copy(self.refusal)
        return self.start()

    def explain(self, error: CheckpointError) -> CheckpointError:
        return add_location(error, file=self.file, offset=self.offset)

    def stored_size(self) -> int:
        return self.size


class HasDtypeAndShape(Protocol):
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> Shape: ...
