"""Loops over long lists, with no call of Python's for each item: in C if we have it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import starmap
from typing import Any, TypeVar

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.wire import native, pieces
from ckptcodec.wire.crc import Bytes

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


def framed(
    frames: list[tuple[bytes, bytes]], names: list[bytes], tails: tuple[Bytes, Array] | None = None
) -> list[bytes]:
    """Each name between the two parts of its frame, and then its tail.

    ``tails`` is a buffer in which those lie end to end, and their sizes.
    """
    if native.is_in_use:
        return native.core.framed(frames, names, *(tails or ()))
    heads = list(map(bytes.join, names, frames))
    if tails is None:
        return heads
    data, sizes = tails
    return list(map(bytes.__add__, heads, pieces.cut(data, pieces.starts_of(sizes), sizes)))
