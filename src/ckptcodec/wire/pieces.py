"""Many pieces of one buffer, given by columns of offsets and sizes: in C if we have it."""

from __future__ import annotations

from typing import TypeAlias

from ckptcodec.core.columns import Column
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.wire import crc, native
from ckptcodec.wire.crc import Bytes

Numbers: TypeAlias = "Column | Array"


def starts_of(sizes: Array) -> Array:
    """The offsets of pieces that lie end to end."""
    starts: Array = np.cumsum(sizes) - sizes
    return starts


def ends(files: Column, offsets: Column, sizes: Column) -> dict[int, int]:
    """How long each of several files has to be to hold its pieces, if it needs any bytes."""
    if native.is_in_use:
        return native.core.ends(files, offsets, sizes)
    found: dict[int, int] = {}
    for file, offset, size in zip(files, offsets, sizes, strict=True):
        if offset + size > found.get(file, 0):
            found[file] = offset + size
    return found


def total(sizes: Column) -> float:
    """Of those that are positive. It is a float, since a damaged file's sizes may be enormous."""
    if native.is_in_use:
        return native.core.total(sizes)
    return sum((float(size) for size in sizes if size > 0), 0.0)


def cut(data: Bytes, offsets: Numbers, sizes: Numbers) -> list[bytes]:
    if native.is_in_use:
        return native.core.cut(data, offsets, sizes)
    whole = bytes(data)
    return [whole[at : at + n] for at, n in zip(offsets.tolist(), sizes.tolist(), strict=True)]


def checksums(data: Bytes, offsets: Numbers, sizes: Numbers) -> Array:
    """Masked."""
    if native.is_in_use:
        return np.frombuffer(native.core.checksums(data, offsets, sizes), np.int64)
    sums = [crc.extend(piece, 0) for piece in cut(data, offsets, sizes)]
    return crc.mask(np.array(sums, np.int64))


def gather(
    data: Bytes,
    offsets: Array,
    sizes: Array,
    out: memoryview,
    starts: Array,
    expected: Array | None = None,
) -> Array:
    """Copy each piece to its start in ``out``. Returns whether each fits, and has its checksum."""
    if native.is_in_use:
        optional = () if expected is None else (expected,)
        return np.frombuffer(native.core.gather(data, offsets, sizes, out, starts, *optional), bool)
    is_done: Array = _fit(offsets, sizes, len(data)) & _fit(starts, sizes, len(out))
    offsets, sizes, starts = offsets[is_done], sizes[is_done], starts[is_done]
    for start, piece in zip(starts.tolist(), cut(data, offsets, sizes), strict=True):
        out[start : start + len(piece)] = piece
    if expected is not None:
        is_done[is_done] = checksums(data, offsets, sizes) == expected[is_done]
    return is_done


def _fit(offsets: Array, sizes: Array, room: int) -> Array:
    fit: Array = (offsets >= 0) & (sizes >= 0) & (sizes <= room - offsets)
    return fit
