"""Tensors that come slice by slice, and wait in a spool until they are written."""

from __future__ import annotations

import itertools
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from ckptcodec.containers.record import Value
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Occupancy, Region, Shape, coverage_fault
from ckptcodec.errors import CheckpointError, InvalidArgumentError
from ckptcodec.storage.source import SMALL
from ckptcodec.storage.spool import Spool
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.tensors.lazy import LazyTensor, Read, payload_size, strings_of
from ckptcodec.tensors.reader import TensorReader
from ckptcodec.tensors.stored import StoredSlice, StoredTensor


class PendingTensor:
    """The slices that a tensor has so far."""

    def __init__(self, name: str, dtype: DType, shape: Shape) -> None:
        self._name, self._dtype, self._shape = name, dtype, shape
        self._slices: list[_SpooledSlice] = []
        self._occupied = Occupancy()

    def add(self, spool: Spool, shape: Shape, region: Region, values: LazyTensor) -> None:
        if (values.dtype, shape) != (self._dtype, self._shape):
            raise InvalidArgumentError(
                f"it was {self._dtype.name} {list(self._shape)} before, and is now "
                f"{values.dtype.name} {list(shape)}",
                tensor=self._name,
            )
        if (old := next(self._occupied.overlapping(region), None)) is not None:
            message = f"slices {old} and {region} overlap at {old.intersect(region)}"
            raise InvalidArgumentError(message, tensor=self._name)
        offset = _append(spool, values)
        self._slices.append(_SpooledSlice(spool, offset, payload_size(values), region))
        self._occupied.add(region)

    def finish(self) -> LazyTensor:
        """TensorFlow can't name an empty slice, so those are dropped."""
        slices = [part for part in self._slices if part.region.size]
        is_whole = len(slices) == 1 and slices[0].region.shape == self._shape
        regions = (part.region for part in slices)
        if not is_whole and (message := coverage_fault(Region.whole(self._shape), regions)):
            raise InvalidArgumentError(f"{message}; nothing was written", tensor=self._name)
        return _SpooledTensor(self._name, self._dtype, self._shape, slices)


class _SpooledTensor(LazyTensor):
    """It lives no longer than its spool, which has no name, and so it can't be pickled."""

    def __init__(self, name: str, dtype: DType, shape: Shape, parts: list[_SpooledSlice]) -> None:
        self.dtype, self.shape = dtype, shape
        self._name, self._parts = name, parts

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        slices: list[StoredSlice] = [*self._parts]
        return TensorReader(
            StoredTensor(self._name, self.dtype, self.shape, slices), is_measured=False
        )

    def raw(self) -> Value | bytes:
        if len(self._parts) == 1 and self.nbytes <= SMALL:
            return self._parts[0].spool.read(self._parts[0].offset, self.nbytes)
        return super().raw()

    def layout(self) -> Layout:
        return layout_of(self.dtype, self.shape, has_slices=len(self._parts) > 1)

    def slices(self) -> list[tuple[Region, LazyTensor]] | None:
        if len(self._parts) < 2:
            return None
        return [(part.region, self._alone(part)) for part in self._parts]

    def _alone(self, part: _SpooledSlice) -> LazyTensor:
        moved = replace(part, region=Region.whole(part.region.shape))
        return _SpooledTensor(self._name, self.dtype, part.region.shape, [moved])


def _append(spool: Spool, values: LazyTensor) -> int:
    """Returns the offset of the memory image; of strings, that of a table of their offsets."""
    if values.dtype.itemsize:
        return spool.append(Value.of(values.raw()).chunks())
    start = spool.append(strings_of(values))
    offsets = itertools.accumulate(map(len, strings_of(values)), initial=start)
    return spool.append(offset.to_bytes(8, "little") for offset in offsets)


@dataclass(frozen=True, slots=True)
class _SpooledSlice:
    spool: Spool
    offset: int
    size: int
    region: Region

    @property
    def file(self) -> None:
        return None

    def decoder(self) -> Decoder:
        return _SpoolDecoder(self.spool, self.offset)

    def explain(self, error: CheckpointError) -> CheckpointError:
        return error

    def stored_size(self) -> int:
        return self.size


class _SpoolDecoder(Decoder):
    def __init__(self, spool: Spool, offset: int) -> None:
        self._spool, self._offset = spool, offset
        self._position = 0

    def read_into(self, out: Array, threads: int = 1) -> None:
        if out.dtype == object:
            table = self._spool.read(self._offset + 8 * self._position, 8 * (out.size + 1))
            bounds = itertools.pairwise(np.frombuffer(table, "<u8").tolist())
            out[:] = [self._spool.read(start, stop - start) for start, stop in bounds]
        else:
            at = self._offset + self._position * out.itemsize
            self._spool.read_into(at, out.view(np.uint8).data)
        self._position += out.size

    def skip(self, count: int) -> None:
        self._position += count

    def finish(self) -> None:
        """There is no checksum."""
