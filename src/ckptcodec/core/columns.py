"""Columns: one fact about each of very many things, without an object for each."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from ckptcodec.core.lazy_numpy import Array, np

#: 64-bit integers. It is no NumPy array, so that a checkpoint can be listed without NumPy.
if TYPE_CHECKING:
    Column: TypeAlias = array[int]
else:
    Column = array

Item = TypeVar("Item")
Key = TypeVar("Key", str, bytes)


def column(values: Iterable[int] | bytes | bytearray = ()) -> Column:
    """Bytes are taken for the numbers' memory image."""
    return array("q", values)


def as_array(values: Column) -> Array:
    """A view of it."""
    return np.frombuffer(values, np.int64)


def pick(items: list[Item], positions: Iterable[int]) -> list[Item]:
    if isinstance(positions, range):
        return items[positions.start : positions.stop : positions.step]
    return [items[position] for position in positions]


def put(items: list[Item], positions: Sequence[int], values: list[Item]) -> None:
    if isinstance(positions, range):
        items[positions.start : positions.stop : positions.step] = values
    else:
        for position, value in zip(positions, values, strict=True):
            items[position] = value


def union(*groups: Iterable[str]) -> list[str]:
    """Sorted. No group has a key twice, and often all have the same ones."""
    first, *others = [sorted(group) for group in groups]
    return first if all(first == each for each in others) else sorted(set(chain(first, *others)))


def sort_order(keys: list[Key]) -> Sequence[int]:
    """The positions of the keys, from the least key's up."""
    positions = range(len(keys))
    return positions if keys == sorted(keys) else sorted(positions, key=keys.__getitem__)


def find(ascending: list[Key], key: Key) -> int:
    """Where ``key`` is, or -1."""
    position = bisect_left(ascending, key)
    return position if position < len(ascending) and ascending[position] == key else -1


def find_all(ascending: list[Key], keys: list[Key]) -> Sequence[int]:
    """The same for many. Keys that follow each other, as most do, take one search in all."""
    first = bisect_left(ascending, keys[0]) if keys else 0
    if ascending[first : first + len(keys)] == keys:
        return range(first, first + len(keys))
    return [find(ascending, key) for key in keys]


def find_every(ascending: list[Key], keys: list[Key]) -> Sequence[int]:
    """``find_all`` for keys that have to be there. Raises a KeyError if one is not."""
    positions = find_all(ascending, keys)
    if -1 in positions:
        raise KeyError(keys[positions.index(-1)])
    return positions


def to_array(positions: Sequence[int]) -> Array:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step, dtype=np.int64)
    return np.asarray(positions, np.int64)


def from_array(positions: Array) -> Sequence[int]:
    """Positions that follow each other become a range, which ``pick`` takes at no cost."""
    if len(positions) and (positions[1:] - positions[:-1] == 1).all():
        return range(positions[0], positions[-1] + 1)
    listed: list[int] = positions.tolist()
    return listed
