"""A set whose floating tensors have another floating type."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ckptcodec.core.columns import pick
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.tensors import floats
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.tensors.lazy import LazyTensor, Read
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.tally import Tally
from ckptcodec.wire.crc import Bytes


class Casts(TensorSet):
    """The values that are too large for the new type are counted in ``overflows``, by name."""

    def __init__(self, source: TensorSet, dtype: DType, overflows: Tally[str]) -> None:
        super().__init__(source)
        self._source, self._dtype, self._overflows = source, dtype, overflows

    def __getitem__(self, name: str) -> LazyTensor:
        tensor = self._source[name]
        is_changed = self.changes(tensor.dtype)
        return _Cast(tensor, self._dtype, self._overflows, name) if is_changed else tensor

    def changes(self, dtype: DType) -> bool:
        return dtype.kind == "float" and dtype is not self._dtype

    def changes_any(self) -> bool:
        return any(self.changes(each.dtype) for each in set(self._source.layouts(list(self))))

    def layouts(self, names: list[str]) -> list[Layout]:
        old = self._source.layouts(names)
        new = {e: layout_of(self._dtype, e.shape) if self.changes(e.dtype) else e for e in set(old)}
        return list(map(new.__getitem__, old))

    def read_batch(self, names: list[str]) -> Batch:
        groups: dict[DType | None, list[int]] = {}
        for position, layout in enumerate(self._source.layouts(names)):
            # It may be the cast that makes a tensor small.
            groups.setdefault(layout.dtype if layout.is_small else None, []).append(position)
        if len(groups) == 1:
            return Batch(self.layouts(names), self._read_together(names, *groups))
        batch = Batch(self.layouts(names))
        for dtype, positions in groups.items():
            batch.put(positions, self._read_together(pick(names, positions), dtype))
        return batch

    def subset(self, names: list[str]) -> TensorSet:
        return Casts(self._source.subset(names), self._dtype, self._overflows)

    def _read_together(self, names: list[str], dtype: DType | None) -> Bytes:
        if dtype:
            batch = self._source.read_batch(names)
            if not self.changes(dtype):
                return batch.data
            values, count = floats.rounded(batch.values(), dtype, self._dtype)
            if not count:  # else each tensor has to count its own
                return values.view(np.uint8).data
        return super().read_batch(names).data


class _Cast(LazyTensor):
    def __init__(self, source: LazyTensor, dtype: DType, overflows: Tally[str], name: str) -> None:
        self.dtype, self.shape = dtype, source.shape
        self._source, self._overflows, self._name = source, overflows, name

    def inputs(self) -> Sequence[LazyTensor]:
        return [self._source]

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        with self._source.open(threads) as read:
            yield partial(self._read, read)

    @contextmanager
    def open_shared(self) -> Iterator[Read | None]:
        with self._source.open_shared() as read:
            yield read and partial(self._read, read)

    def _read(self, read: Read, region: Region) -> Array:
        values, count = floats.rounded(read(region), self._source.dtype, self.dtype)
        self._overflows.add(self._name, region, count)
        return values
