"""Parts of lazy tensors, as a format's writer takes them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeGuard

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Region, Shape
from ckptcodec.tensors.lazy import LazyTensor, Read


class Window(LazyTensor):
    """A region of another tensor."""

    def __init__(self, whole: LazyTensor, region: Region) -> None:
        if _shares_reader(whole):
            region = region.moved_into(whole.region)
            whole = whole.whole
        self.whole: LazyTensor = whole
        self.region: Region = region
        self.dtype, self.shape, self.prefetches = whole.dtype, region.shape, whole.prefetches

    def require_available(self) -> None:
        self.whole.require_available()

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        def read_part(region: Region) -> Array:
            region.require_within(self.shape)
            return read(region.moved_into(self.region))

        with self.whole.open(threads) as read:
            yield read_part


class Part(Window):
    """A region that is a tensor in its own right, and may be written long after the others."""


def _shares_reader(tensor: LazyTensor) -> TypeGuard[Window]:
    """Whether a writer reads it as one of the windows of a tensor, and not as a ``Part``."""
    return type(tensor) is Window


@dataclass(slots=True)
class TensorSlice:
    """All of a tensor, or a part of it, as a format's writer takes it."""

    name: str
    shape: Shape  # of the whole tensor
    region: Region
    values: LazyTensor  # of the region

    def part(self, region: Region) -> TensorSlice:
        values = Window(self.values, region.relative_to(self.region))
        return TensorSlice(self.name, self.shape, region, values)


@contextmanager
def sharing_readers(slices: list[TensorSlice]) -> Iterator[list[TensorSlice]]:
    """The same slices, whose checksums may be finished as late as on leaving this.

    Opened for each of its windows, a tensor would be read through for its checksum each time.
    """

    def shared(part: TensorSlice, window: Window) -> TensorSlice:
        return replace(part, values=Window(_KeptOpen(window.whole, readers), window.region))

    with _Readers() as readers:
        yield [shared(p, p.values) if _shares_reader(p.values) else p for p in slices]


class _Readers(ExitStack):
    """Of one tensor at a time, as a reader may hold all of its values.

    A writer may go over each window twice, so each pass has a reader that only goes forwards.
    """

    def __init__(self) -> None:
        super().__init__()
        self._tensor: LazyTensor | None = None
        self._positions: dict[Read, int] = {}

    def read(self, tensor: LazyTensor, region: Region) -> Array:
        if tensor is not self._tensor:
            self._tensor, self._positions = tensor, {}
            self.close()
        first = region.position_in(Region.whole(tensor.shape))
        behind = [read for read, position in self._positions.items() if position <= first]
        if behind:
            read = max(behind, key=self._positions.__getitem__)
        else:
            read = self.enter_context(tensor.open())
        self._positions[read] = first + region.size
        return read(region)


class _KeptOpen(LazyTensor):
    def __init__(self, tensor: LazyTensor, readers: _Readers) -> None:
        self.dtype, self.shape, self.prefetches = tensor.dtype, tensor.shape, tensor.prefetches
        self._read = partial(readers.read, tensor)

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        return nullcontext(self._read)
