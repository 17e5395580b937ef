"""Reading many small tensors of a bundle, neighbours in one call.

The work is done a column at a time, by NumPy and ``map``: a loop in Python would cost more for
each tensor than TensorFlow takes to read it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import compress, repeat
from operator import itemgetter

from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Shape
from ckptcodec.errors import CheckpointError
from ckptcodec.formats.bundle.data_files import DataFiles
from ckptcodec.formats.bundle.index import Index
from ckptcodec.storage.source import CHUNK, SMALL
from ckptcodec.wire import crc
from ckptcodec.wire.crc import Bytes

_GAP = 4096  # unwanted bytes that cost less to read than to step over


def read_batch(
    index: Index, keys: dict[str, bytes], data: DataFiles, verify: bool, names: Sequence[str]
) -> Iterator[tuple[str, dtypes.DType, Shape, Bytes]]:
    names = list(filter(keys.__contains__, names))
    rows = list(map(index.rows.__getitem__, map(keys.__getitem__, names)))
    numbers, encoded_shapes = (list(map(itemgetter(i), rows)) for i in (0, 1))
    shard, start, size, checksum = (
        np.fromiter(map(itemgetter(i), rows), np.int64) for i in range(2, 6)
    )
    types = {number: dtypes.from_number(number) for number in set(numbers)}
    itemsizes = {number: dtype.itemsize for number, dtype in types.items()}
    counts = {key: min(math.prod(shape), SMALL + 1) for key, shape in index.shapes.items()}
    wanted = np.fromiter(map(counts.__getitem__, encoded_shapes), np.int64)
    wanted *= np.fromiter(map(itemsizes.__getitem__, numbers), np.int64)
    small = np.flatnonzero((size == wanted) & (size > 0) & (size <= SMALL))

    for group in _neighbours(small, shard, start, size):
        base, end = int(start[group[0]]), int(start[group[-1]]) + int(size[group[-1]])
        try:
            span = memoryview(data.source(int(shard[group[0]]), end).read(base, end - base))
        except CheckpointError:
            continue
        starts, members = start[group] - base, group.tolist()
        batch = list(
            map(span.__getitem__, map(slice, starts.tolist(), (starts + size[group]).tolist()))
        )
        found = zip(
            map(names.__getitem__, members),
            map(types.__getitem__, map(numbers.__getitem__, members)),
            map(index.shapes.__getitem__, map(encoded_shapes.__getitem__, members)),
            batch,
            strict=True,
        )
        if verify:
            sums = np.fromiter(map(crc.extend, batch, repeat(0)), np.int64)
            yield from compress(found, (crc.mask(sums) == checksum[group]).tolist())
        else:
            yield from found


def _neighbours(chosen: Array, shard: Array, start: Array, size: Array) -> list[Array]:
    order = chosen[np.lexsort((start[chosen], shard[chosen]))]
    before, after = order[:-1], order[1:]
    gap = start[after] - start[before] - size[before]
    is_apart = (shard[after] != shard[before]) | (gap < 0) | (gap > _GAP)
    is_apart |= start[after] // CHUNK != start[before] // CHUNK
    return np.split(order, np.flatnonzero(is_apart) + 1) if order.size else []
