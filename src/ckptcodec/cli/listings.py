"""Tables and JSON lists of any length: made into text a page at a time, and printed later.

The pages wait compressed. So a million rows take little memory, and yet nothing is printed by a
command that fails before its last row.
"""

from __future__ import annotations

import json
import operator
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from ckptcodec.cli import terminal
from ckptcodec.cli.column import Column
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
    """Columns without titles have no line for those."""

    def __init__(self, columns: Sequence[Column], rows: Iterable[Sequence[str]]) -> None:
        self._columns = columns
        self._pages: list[bytes] = []
        self._widths = [0] * len(columns)
        self.row_count = 0
        for page in _pages(rows):
            by_column = [_printable_all(cells) for cells in zip(*page, strict=True)]
            self._widths = list(map(max, self._widths, (max(_widths(c)) for c in by_column)))
            self._pages.append(_pack("\n".join(map("\t".join, by_column))))
            self.row_count += len(page)

    def print(self, *, is_by_name: bool = False, keeping: Container[str] = ()) -> None:
        """``is_by_name`` says that the rows are sorted by their first cells.

        The columns whose titles are in ``keeping`` stay, however narrow the terminal.
        """
        if terminal.is_in_use():
            from ckptcodec.cli import fitting  # a pipe need not wait for it

            columns = [c._replace(worth=None) if c.title in keeping else c for c in self._columns]
            rows = (row for page in self._pages for row in zip(*_by_column(page), strict=True))
            fitting.print_fitted(columns, list(map("\t".join, rows)), is_by_name=is_by_name)
            return
        titles = [c.heading(width) for c, width in zip(self._columns, self._widths, strict=True)]
        widths = list(map(max, self._widths, map(len, titles)))
        if any(titles):
            self._print_whole([[title] for title in titles], widths)
        for page in self._pages:
            self._print_whole(_by_column(page), widths)

    def _print_whole(self, by_column: list[list[str]], widths: list[int]) -> None:
        padded = map(_padded, by_column, widths, self._columns)
        print("\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def _pack(text: str) -> bytes:
    return zlib.compress(text.encode(), level=1)


def _unpack(page: bytes) -> str:
    return zlib.decompress(page).decode()


def _by_column(page: bytes) -> list[list[str]]:
    return [cells.split("\t") for cells in _unpack(page).split("\n")]


def _pages(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while page := list(islice(remaining, _PAGE)):
        yield page


def _printable_all(cells: Sequence[str]) -> Sequence[str]:
    return cells if "".join(cells).isprintable() else list(map(printable, cells))


def _padded(cells: Sequence[str], width: int, column: Column) -> list[str]:
    gaps = (" " * (width - used) for used in _widths(cells))
    pairs = (gaps, cells) if column.kind == "number" else (cells, gaps)
    return list(map(operator.add, *pairs))


def _widths(cells: Sequence[str]) -> Iterable[int]:
    return map(len if "".join(cells).isascii() else terminal.width_of, cells)
