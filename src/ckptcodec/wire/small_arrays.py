"""Many small arrays, made from a buffer or a file, or copied into a buffer: in C if we have it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Shape
from ckptcodec.wire import native
from ckptcodec.wire.crc import Bytes

Kind: TypeAlias = "tuple[Shape, np.dtype[Any]]"
Result = TypeVar("Result")


def make(kinds: Iterable[Kind], data: Bytes) -> list[Array]:
    """From memory images that lie end to end. Each array owns its memory."""
    if native.makes_arrays():
        return native.core.make_arrays(kinds, data)
    arrays, start = list[Array](), 0
    for _, run in groupby(kinds, id):  # types that differ only in their metadata are equal
        (shape, dtype), *others = run
        count, size = 1 + len(others), math.prod(shape)
        rows = np.ndarray((count, size), dtype, data, start)
        views = rows if len(shape) == 1 else (row.reshape(shape) for row in rows)
        arrays += map(np.ndarray.copy, views)
        start += rows.nbytes
    return arrays


def can_read() -> bool:
    return native.makes_arrays() and hasattr(native.core, "read_arrays")


def read(
    kinds: list[Kind],
    file: int,
    offsets: Array,
    checksums: Array | None,
    read_size: int,
    threads: int,
) -> tuple[list[Array], Array]:
    """Straight from a file descriptor, if it ``can_read``; and whether each array has been read.

    An array that is unreadable or fails its masked checksum is None.
    """
    sums = () if checksums is None else (checksums,)
    options = read_size, threads > 1
    arrays, flags = native.core.read_arrays(tuple(kinds), file, offsets, *options, *sums)
    return arrays, np.frombuffer(flags, bool)


class Place(NamedTuple):
    """Of a block in a table, and of the wanted records that belong in it."""

    #: The first row of the next block.
    stop: int
    offset: int
    size: int
    #: The masked checksum that its trailer has to have, or -1 for any.
    checksum: int = -1
    #: Its keys have to come after the first of these, and not after the second.
    bounds: tuple[bytes | None, bytes | None] = None, None


def read_records(
    kinds: list[Kind],
    file: int,
    frames: list[tuple[bytes, bytes, bytes, bytes]],
    names: list[str],
    blocks: list[Place],
    key_growth: int,
    verify: bool,
    threads: int,
) -> tuple[list[Array], Array]:
    """Like ``read``, from the records of a table's plain blocks.

    A record's key is its name within the first two parts of its frames, and the keys ascend. Its
    value is the name within the other two parts, and then the memory image. A block is passed
    over if its keys have more than ``key_growth`` times its size.
    """
    numbers = np.array([each[:4] for each in blocks], np.int64)
    bounds = tuple(key for each in blocks for key in each.bounds)
    rows = tuple(kinds), file, tuple(frames), tuple(names)
    arrays, flags = native.core.read_records(
        *rows, numbers, bounds, key_growth, verify, threads > 1
    )
    return arrays, np.frombuffer(flags, bool)


def copy_into(out: memoryview, values: list[Any], sizes: Array) -> bool:
    """End to end. False, with ``out`` unfinished, unless each is a plain array of its size."""
    if native.makes_arrays():
        return native.core.copy_arrays(values, sizes, out)
    found = [
        each.nbytes
        for each in values
        if type(each) is np.ndarray and each.flags.c_contiguous and not each.dtype.hasobject
    ]
    if len(found) < len(values) or found != sizes.tolist() or sum(found) > len(out):
        return False
    out[: sum(found)] = b"".join(values)
    return True


def map_kinds(function: Callable[[Any], Result], values: Iterable[Any]) -> list[Result]:
    """``map``, in which plain arrays of one type and shape may share one call."""
    if native.makes_arrays():
        return native.core.map_kinds(function, values)
    return list(map(function, values))
