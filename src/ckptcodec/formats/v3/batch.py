"""Reading many small tensors of a v3 file, by knowing what their records must look like."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Shape
from ckptcodec.formats.v3 import data, envelope
from ckptcodec.formats.v3.contents import Layout
from ckptcodec.storage.source import SMALL
from ckptcodec.wire import slice_keys
from ckptcodec.wire.crc import Bytes


def read_batch(
    layouts: dict[str, Layout],
    find: Callable[[Iterable[bytes]], Iterable[memoryview | None]],
    names: Sequence[str],
) -> Iterator[tuple[str, DType, Shape, Bytes]]:
    """A record counts only if all but its values are just what we would have written."""
    sizes = {layout: _small_size(layout) for layout in set(map(layouts.get, names)) if layout}
    names = [name for name in names if name in layouts and sizes[layouts[name]]]
    encoded, found = list(map(str.encode, names)), list(map(layouts.__getitem__, names))
    keys = map(slice_keys.encode, encoded, [layout.slices[0][0] for layout in found])

    @cache
    def around(layout: Layout, name_size: int) -> tuple[bytes, bytes]:
        return envelope.encode(name_size, layout.slices[0][0], layout.dtype.field, sizes[layout])

    for name, key, layout, record in zip(names, encoded, found, find(keys), strict=True):
        size = sizes[layout]
        if record and record[:-size].tobytes() == key.join(around(layout, len(key))):
            yield name, layout.dtype, layout.shape, record[-size:]


def _small_size(layout: Layout) -> int:
    """Its bytes, if it is small, raw and whole; else 0."""
    size = math.prod(layout.shape) * layout.dtype.itemsize
    is_whole = len(layout.slices) == 1 and layout.slices[0][1].shape == layout.shape
    return size if is_whole and size <= SMALL and data.is_raw(layout.dtype) else 0
