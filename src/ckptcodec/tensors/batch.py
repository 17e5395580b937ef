"""Small tensors handled together, as Python would cost more for each than its values do."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.tensors.layout import Layout
from ckptcodec.wire import pieces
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
        """Copies, each owning its memory. That is fastest where equal layouts are neighbours."""
        arrays: list[Array] = []
        start = 0
        for layout, run in itertools.groupby(self.layouts):
            count = len(list(run))
            stack = np.ndarray((count, *layout.shape), layout.dtype.numpy, self.data, start)
            views = stack if layout.shape else (stack[i, ...] for i in range(count))
            arrays += map(np.ndarray.copy, views)
            start += count * layout.nbytes
        return arrays


def small_sizes(layouts: list[Layout]) -> Array:
    """The bytes of each that is small, and 0 for each of the others."""
    return np.fromiter([layout.small_size for layout in layouts], np.int64, len(layouts))


def cut_up(sizes: Array, max_bytes: int = MAX_BYTES) -> Iterator[slice]:
    """Where to cut into batches, given ``small_sizes``. A tensor that is not small stands alone."""
    totals, is_small = np.cumsum(np.maximum(sizes, _MIN_WEIGHT)), sizes > 0
    is_cut = (np.diff((totals - 1) // max_bytes) > 0) | ~(is_small[1:] & is_small[:-1])
    bounds = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(sizes)] if len(sizes) else []
    return itertools.starmap(slice, itertools.pairwise(bounds))
