"""Frames: many records of one kind, kept as a list for each field instead of as objects."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import iadd
from typing import Any, TypeAlias, TypeVar

from ckptcodec.core.columns import pick

#: The lists are equally long, and in the order of the record's fields.
Frame: TypeAlias = dict[str, list[Any]]
Record = TypeVar("Record")


def of(records: Iterable[Mapping[str, Any]]) -> Frame:
    """Of one record or more."""
    listed = list(records)
    return {field: [each[field] for each in listed] for field in listed[0]}


def with_defaults(kind: Any, given: Frame) -> Frame:
    """The fields of a named tuple: those that are given, and its defaults for the others."""
    count = length(given)
    return {f: given.get(f) or [kind._field_defaults.get(f)] * count for f in kind._fields}


def length(frame: Frame) -> int:
    return len(next(iter(frame.values()), ()))


def stacked(frames: Sequence[Frame]) -> Frame:
    """The rows of one frame after another."""
    if len(frames) < 2:
        return frames[0] if frames else {}
    return {field: reduce(iadd, (each[field] for each in frames), []) for field in frames[0]}


def picked(frame: Frame, positions: Sequence[int]) -> Frame:
    return {field: pick(values, positions) for field, values in frame.items()}


def put(frame: Frame, position: int, record: Mapping[str, Any]) -> None:
    for field, values in frame.items():
        values[position] = record[field]


def tuples(kind: Callable[..., Record], frame: Frame) -> list[Record]:
    """The rows as named tuples."""
    return list(map(kind, *frame.values()))
