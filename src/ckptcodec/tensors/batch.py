"""Small tensors handled together, as Python would cost more for each than its values do."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple, cast

from ckptcodec.core import columns
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.tensors.layout import Layout
from ckptcodec.wire import lists, pieces, small_arrays
from ckptcodec.wire.crc import Bytes

MAX_BYTES = 1 << 20  # it stays in the cache from the file to the result
_MIN_WEIGHT = 128  # however few its bytes, a tensor has a name and a result


class Batch:
    """The memory images of small tensors, end to end in one buffer."""

    def __init__(
        self, layouts: list[Layout], data: Bytes | None = None, sizes: Array | None = None
    ) -> None:
        """Without ``data``, it is yet to be filled. ``sizes`` are those of the layouts."""
        self.layouts = layouts
        self.sizes = small_sizes(layouts) if sizes is None else sizes
        self.data = memoryview(np.empty(self.sizes.sum(), np.uint8).data if data is None else data)
        if not self.sizes.all() or len(self.data) != self.sizes.sum():
            raise ValueError("a batch takes only small tensors, and all of their bytes")

    @cached_property
    def starts(self) -> Array:
        return pieces.starts_of(self.sizes)

    def put(self, positions: Sequence[int], images: Bytes) -> None:
        """Fill some of the tensors from their images, which lie end to end."""
        sizes = self.sizes[positions]
        if len(images) != sizes.sum():
            raise ValueError("the images are not of these tensors' sizes")
        pieces.gather(images, pieces.starts_of(sizes), sizes, self.data, self.starts[positions])

    def positions_by_type(self) -> dict[DType, list[int]]:
        positions = defaultdict(list)
        for position, layout in enumerate(self.layouts):
            positions[layout.dtype].append(position)
        return positions

    def images(self) -> list[bytes]:
        return pieces.cut(self.data, self.starts, self.sizes)

    def checksums(self) -> Array:
        """Masked."""
        return pieces.checksums(self.data, self.starts, self.sizes)

    def values(self) -> Array:
        """All the elements as one flat array. The tensors have to be of one type."""
        return np.frombuffer(self.data, self.layouts[0].dtype.numpy)

    def counts(self) -> Array:
        """How many of ``values`` each tensor has."""
        return self.sizes // self.layouts[0].dtype.itemsize

    def arrays(self) -> list[Array]:
        """Copies, each owning its memory."""
        return small_arrays.make(kinds_of(self.layouts), self.data)


def kinds_of(layouts: list[Layout]) -> list[small_arrays.Kind]:
    return lists.map_alike(_kind, layouts)


@lru_cache(maxsize=4096)
def _kind(layout: Layout) -> small_arrays.Kind:
    return layout.shape, layout.dtype.numpy


def small_sizes(layouts: list[Layout]) -> Array:
    """The bytes of each that is small, and 0 for each of the others."""
    return _numbers(attrgetter("small_size"), layouts)


def _numbers(function: Callable[..., int], *layouts: Sequence[Layout | None]) -> Array:
    return columns.as_array(columns.column(lists.map_alike(function, *layouts)))


class Group(NamedTuple):
    """Small tensors to read together, or one tensor to read alone."""

    positions: Sequence[int]
    is_batch: bool
    size: int  # in bytes, of all the sets


def plan_batches(
    by_set: Sequence[Sequence[Layout | None]], max_bytes: int = MAX_BYTES, *, by_type: bool = False
) -> list[Group]:
    """The one planner of batches. ``by_set`` has each set's layouts for the same names.

    A name goes in a batch if it is small and of one shape in every set. Batches keep the order of
    the names, unless each is to be of one type.
    """
    if not by_type:
        return batches_of(small_sizes(cast("list[Layout]", by_set[0])), max_bytes)
    numbers: dict[object, int] = {None: 0}
    labels = _numbers(lambda *row: numbers.setdefault(_types_if_small(*row), len(numbers)), *by_set)
    order = np.argsort(labels, kind="stable")
    sizes = np.array(lists.map_alike(_total_size, *by_set), float)[order]
    weights = np.where(labels[order] != 0, sizes // len(by_set), 0)
    groups = batches_of(weights, max_bytes, np.diff(labels[order]) != 0)
    return [
        Group(columns.from_array(order[at]), is_batch, int(sizes[at].sum()))
        for at, is_batch in (
            (slice(g.positions[0], g.positions[-1] + 1), g.is_batch) for g in groups
        )
    ]


def batches_of(sizes: Array, max_bytes: int, is_cut: Array | bool = False) -> list[Group]:
    """``plan_batches`` by the sizes alone, in which 0 stands for a tensor that is not small."""
    is_small = sizes > 0
    totals = np.cumsum(np.where(is_small, np.maximum(sizes, _MIN_WEIGHT), 0))
    is_cut = is_cut | (np.diff((totals - 1) // max_bytes) > 0) | ~(is_small[1:] & is_small[:-1])
    bounds = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(sizes)] if len(sizes) else []
    return [
        Group(range(start, stop), bool(is_small[start]), int(sizes[start:stop].sum()))
        for start, stop in itertools.pairwise(bounds)
    ]


def _types_if_small(*layouts: Layout | None) -> tuple[DType, ...] | None:
    small = [layout for layout in layouts if layout and layout.is_small]
    if len(small) < len(layouts) or len({layout.shape for layout in small}) > 1:
        return None
    return tuple(layout.dtype for layout in small)


def _total_size(*layouts: Layout | None) -> int:
    return sum(layout.nbytes for layout in layouts if layout)
