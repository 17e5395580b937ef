"""Parts of lazy tensors, as a format's writer takes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeGuard

from ckptcodec.core.columns import pick
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Region, Shape
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.lazy import LazyTensor, Read, payload_size
from ckptcodec.tensors.sets import TensorSet


class Window(LazyTensor):
    """A region of another tensor."""

    def __init__(self, whole: LazyTensor, region: Region) -> None:
        if shares_reader(whole):
            region = region.moved_into(whole.region)
            whole = whole.whole
        self.whole: LazyTensor = whole
        self.region: Region = region
        self.dtype, self.shape, self.threads = whole.dtype, region.shape, whole.threads

    def inputs(self) -> Sequence[LazyTensor]:
        return [self.whole]

    @contextmanager
    def open(self, threads: int = 1) -> Iterator[Read]:
        def read_part(region: Region) -> Array:
            region.require_within(self.shape)
            return read(region.moved_into(self.region))

        with self.whole.open(threads) as read:
            yield read_part


class Part(Window):
    """A region that is a tensor in its own right, and may be written long after the others."""


def shares_reader(tensor: LazyTensor) -> TypeGuard[Window]:
    """Whether a writer reads it as one of the windows of a tensor, and not as a ``Part``."""
    return type(tensor) is Window


@dataclass(slots=True)
class TensorSlice:
    """All of a tensor, or a part of it, as a format's writer takes it."""

    name: str
    shape: Shape  # of the whole tensor
    region: Region
    values: LazyTensor  # of the region

    @property
    def names(self) -> list[str]:
        return [self.name]

    @property
    def layouts(self) -> list[Layout]:
        return [self.values.layout()]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def payload_sizes(self) -> list[int]:
        return [payload_size(self.values)]

    def part(self, region: Region) -> TensorSlice:
        values = Window(self.values, region.relative_to(self.region))
        return TensorSlice(self.name, self.shape, region, values)


@dataclass(slots=True)
class SmallTensors:
    """Whole tensors of a set, which a format's writer reads and writes as one batch."""

    names: list[str]
    layouts: list[Layout]
    source: TensorSet

    def __reduce__(self) -> tuple[Any, ...]:
        return SmallTensors, (self.names, self.layouts, self.source.subset(self.names))

    @property
    def nbytes(self) -> int:
        return sum(self.payload_sizes())

    def payload_sizes(self) -> list[int]:
        return [layout.nbytes for layout in self.layouts]

    def read(self) -> Batch:
        return self.source.read_batch(self.names)

    def of_width(self, itemsize: int) -> SmallTensors:
        kept = [i for i, layout in enumerate(self.layouts) if layout.dtype.itemsize == itemsize]
        return SmallTensors(pick(self.names, kept), pick(self.layouts, kept), self.source)


Piece: TypeAlias = TensorSlice | SmallTensors


@contextmanager
def sharing_readers(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """The same pieces, whose checksums may be finished as late as on leaving this.

    Opened for each of its windows, a tensor would be read through for its checksum each time.
    """

    def shared(piece: Piece) -> Piece:
        if isinstance(piece, TensorSlice) and shares_reader(window := piece.values):
            return replace(piece, values=Window(_KeptOpen(window.whole, readers), window.region))
        return piece

    with _Readers() as readers:
        yield list(map(shared, pieces))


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
        self.dtype, self.shape, self.threads = tensor.dtype, tensor.shape, tensor.threads
        self._read = partial(readers.read, tensor)

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        return nullcontext(self._read)
