"""Reading many small tensors of a bundle, neighbours in one call."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ckptcodec import dtypes
from ckptcodec.errors import CheckpointError
from ckptcodec.formats.bundle.data_files import DataFiles
from ckptcodec.formats.bundle.index import Index
from ckptcodec.slices import Shape
from ckptcodec.storage.source import CHUNK, SMALL
from ckptcodec.wire import crc
from ckptcodec.wire.crc import Bytes

_GAP = 4096  # unwanted bytes that cost less to read than to step over

#: Shard, offset, size, checksum, the type's number, the shape as spelt, and name.
_Wanted: TypeAlias = tuple[int, int, int, int, int, bytes, str]


def read_images(
    index: Index, keys: dict[str, bytes], data: DataFiles, verify: bool, names: Sequence[str]
) -> Iterator[tuple[str, dtypes.DType, Shape, Bytes]]:
    wanted: list[_Wanted] = []
    for name in filter(keys.__contains__, names):
        number, spelling, shard, offset, size, checksum = index.rows[keys[name]]
        if 0 < size <= SMALL:
            wanted.append((shard, offset, size, checksum, number, spelling, name))
    counts = {spelling: math.prod(shape) for spelling, shape in index.shapes.items()}
    types = {number: dtypes.from_number(number) for number in {each[4] for each in wanted}}

    for group in _neighbours(sorted(wanted)):
        (shard, start, *_), (_, offset, size, *_) = group[0], group[-1]
        try:
            span = memoryview(data.source(shard, offset + size).read(start, offset + size - start))
        except CheckpointError:
            continue
        for _, offset, size, checksum, number, spelling, name in group:
            image, dtype = span[offset - start : offset - start + size], types[number]
            is_sound = not verify or crc.mask(crc.extend(image, 0)) == checksum
            if is_sound and size == counts[spelling] * dtype.itemsize:
                yield name, dtype, index.shapes[spelling], image


def _neighbours(ordered: list[_Wanted]) -> list[list[_Wanted]]:
    groups: list[list[_Wanted]] = []
    shard, start, stop = None, 0, 0
    for each in ordered:
        offset = each[1]
        if each[0] != shard or not 0 <= offset - stop <= _GAP or offset - start > CHUNK:
            groups.append([])
            shard, start = each[0], offset
        groups[-1].append(each)
        stop = offset + each[2]
    return groups
