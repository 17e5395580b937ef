"""Loops over long lists, with no call of Python's for each item: in C if we have it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import starmap
from typing import Any, TypeAlias, TypeVar

from ckptcodec.core.columns import Column
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.wire import native, pieces
from ckptcodec.wire.crc import Bytes

#: What comes before a name, and what comes after it.
Frame: TypeAlias = tuple[bytes, bytes]
Result = TypeVar("Result")


def map_alike(function: Callable[..., Result], *lists: Iterable[Any]) -> list[Result]:
    """``map`` over up to four equally long lists. Rows of the same objects may share one call."""
    if native.is_in_use:
        return native.core.map_alike(function, *lists)
    return list(starmap(function, zip(*lists, strict=True)))


def decode_all(keys: list[bytes]) -> list[str]:
    """From UTF-8. Any other byte becomes a lone surrogate."""
    if native.is_in_use:
        return native.core.decode_all(keys)
    return [key.decode(errors="surrogateescape") for key in keys]


def encoded_sizes(names: list[str]) -> Iterable[int]:
    """In UTF-8."""
    return map(len, names if "".join(names).isascii() else map(str.encode, names))


def framed(
    frames: list[Frame], names: list[str], tails: tuple[Bytes, Array] | None = None
) -> list[bytes]:
    """Each name in UTF-8 between the two parts of its frame, and then its tail.

    ``tails`` is a buffer in which those lie end to end, and their sizes.
    """
    if native.is_in_use:
        return native.core.framed(frames, names, *(tails or ()))
    heads = list(map(bytes.join, map(str.encode, names), frames))
    if tails is None:
        return heads
    data, sizes = tails
    return list(map(bytes.__add__, heads, pieces.cut(data, pieces.starts_of(sizes), sizes)))


def unframe(
    frames: list[Frame | None],
    names: list[str],
    records: tuple[Bytes, Column, Column],
    tails: tuple[memoryview, Array, Array],
) -> Array:
    """Copy the tail of each record that is what ``framed`` would make. Returns whether each is.

    Both the records and the places for their tails are given as a buffer, offsets and sizes.
    """
    if native.is_in_use:
        return np.frombuffer(native.core.unframe(frames, names, *records, *tails), bool)
    (data, *places), (out, *wanted), is_done = records, tails, []
    for frame, name, at, length, start, size in zip(frames, names, *places, *wanted, strict=True):
        head = name.encode().join(frame or ())
        fits = 0 <= at <= len(data) - length and 0 <= start <= start + size <= len(out)
        is_done.append(
            frame and fits and length == len(head) + size and data[at : at + len(head)] == head
        )
        if is_done[-1]:
            out[start : start + size] = data[at + len(head) : at + length]
    return np.array(is_done, bool)
