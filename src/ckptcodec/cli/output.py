"""Printing that every command shares."""

from __future__ import annotations

import json
import operator
import os
import sys
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice, zip_longest
from typing import TypeVar

import click

from ckptcodec.discovery.names import prefix_of
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.storage.local.atomic import require_replaceable
from ckptcodec.storage.store import StorePath

Item = TypeVar("Item")

FOUND_SOMETHING = 1  # the exit status of a check

_PAGE = 4096  # rows or items that are made into text at a time
_to_json = json.JSONEncoder(allow_nan=False).encode


def require_report_path(path: str | None, *suffixes: str) -> None:
    """Fail before the work, not after it; and a slip of the hand must not cost a checkpoint."""
    if path is not None:
        require_replaceable(path)
        if os.path.isfile(path) and not path.lower().endswith(suffixes):
            message = f"this exists, and is replaced only if its name ends in {suffixes[0]}"
            raise InvalidArgumentError(message, file=path)


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey, or would not show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def is_a_choice(given: StorePath, found: StorePath) -> bool:
    """Whether a path did not itself name the checkpoint, as a folder or a state file does not."""
    return given.with_name(prefix_of(given.name)) != found.with_name(prefix_of(found.name))


def note_choice(given: StorePath, found: StorePath) -> None:
    """For a command whose JSON has no place for it."""
    if is_a_choice(given, found):
        note(f"note: this is of {found}")


def print_json(document: object) -> None:
    """An iterator among a dict's values is printed as a list, without ever being held whole."""
    if not isinstance(document, dict):
        print(_to_json(document))
        return
    print("{", end="")
    for number, (key, value) in enumerate(document.items()):
        print(", " if number else "", _to_json(key), ": ", sep="", end="")
        if isinstance(value, Iterator):
            print("[", end="")
            for page, items in enumerate(_pages(value)):
                print(", " if page else "", _to_json(items)[1:-1], sep="", end="")
            print("]", end="")
        else:
            print(_to_json(value), end="")
    print("}")


def print_table(rows: Iterable[Sequence[str]], right: Container[int], header: bool = True) -> None:
    """Align ``rows``, the columns in ``right`` to the right. Nothing is wrapped or cut short."""
    pages: list[bytes] = []  # of text, as a list for each row would take several times the memory
    widths: list[int] = []
    for page in _pages(rows):
        columns = [_printable_all(column) for column in zip(*page, strict=True)]
        found = (max(_widths(column)) for column in columns)
        widths = list(map(max, zip_longest(widths, found, fillvalue=0)))
        pages.append("\n".join(map("\t".join, columns)).encode())

    is_bold = header and sys.stdout.isatty()
    for text in pages:
        columns = [column.split("\t") for column in text.decode().split("\n")]
        padded = (_padded(cells, widths[i], i in right) for i, cells in enumerate(columns))
        lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        if is_bold:
            lines[0], is_bold = click.style(lines[0], bold=True), False
        print("\n".join(lines))


@lru_cache(maxsize=1024)
def size(nbytes: int) -> str:
    if nbytes < 1024:
        return f"{nbytes} B"
    for power, unit in enumerate(("KiB", "MiB", "GiB", "TiB", "PiB"), 1):
        if nbytes < 1024**power * 20479 // 20:  # from 1023.95 it would round to 1024.0
            return f"{nbytes / 1024**power:.1f} {unit}"
    return f"{nbytes >> 60} EiB"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _pages(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while page := list(islice(remaining, _PAGE)):
        yield page


def _printable_all(cells: Sequence[str]) -> Sequence[str]:
    return cells if "".join(cells).isprintable() else list(map(printable, cells))


def _padded(cells: Sequence[str], width: int, is_right: bool) -> list[str]:
    gaps = (" " * (width - used) for used in _widths(cells))
    return list(map(operator.add, gaps, cells) if is_right else map(operator.add, cells, gaps))


def _widths(cells: Sequence[str]) -> Iterable[int]:
    return map(len if "".join(cells).isascii() else _width, cells)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(map(_width_of_letter, text))


@cache
def _width_of_letter(letter: str) -> int:
    is_wide = unicodedata.east_asian_width(letter) in "WF"
    return 1 + is_wide - (unicodedata.category(letter) in ("Mn", "Me"))
