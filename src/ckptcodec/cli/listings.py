"""Tables and JSON lists of any length: made into text a page at a time, and printed later.

The pages wait compressed. So a million rows take little memory, and yet nothing is printed by a
command that fails before its last row.
"""

from __future__ import annotations

import json
import operator
import sys
import unicodedata
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, zip_longest
from typing import TypeVar

import click

from ckptcodec.core.text import printable

Item = TypeVar("Item")

to_json = json.JSONEncoder(allow_nan=False).encode

_PAGE = 4096  # rows or items


class JsonList:
    def __init__(self, items: Iterable[object]) -> None:
        self._pages = [_pack(to_json(page)[1:-1]) for page in _pages(items)]

    def print(self) -> None:
        print("[", end="")
        for number, page in enumerate(self._pages):
            print(", " if number else "", _unpack(page), sep="", end="")
        print("]", end="")


class Table:
    def __init__(self, rows: Iterable[Sequence[str]]) -> None:
        self._pages: list[bytes] = []
        self._widths: list[int] = []
        self.row_count = 0
        for page in _pages(rows):
            columns = [_printable_all(cells) for cells in zip(*page, strict=True)]
            widths = (max(_widths(cells)) for cells in columns)
            self._widths = list(map(max, zip_longest(self._widths, widths, fillvalue=0)))
            self._pages.append(_pack("\n".join(map("\t".join, columns))))
            self.row_count += len(page)

    def print(self, right: Container[int], header: bool = True) -> None:
        """The columns in ``right`` are aligned to the right. Nothing is wrapped or cut short."""
        is_bold = header and sys.stdout.isatty()
        for page in self._pages:
            columns = enumerate(cells.split("\t") for cells in _unpack(page).split("\n"))
            padded = (_padded(cells, self._widths[i], i in right) for i, cells in columns)
            lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
            if is_bold:
                lines[0], is_bold = click.style(lines[0], bold=True), False
            print("\n".join(lines))


def _pack(text: str) -> bytes:
    return zlib.compress(text.encode(), level=1)


def _unpack(page: bytes) -> str:
    return zlib.decompress(page).decode()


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
