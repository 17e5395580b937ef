"""Tables and JSON lists of any length: made into text a page at a time, and printed later.

A page is a few long strings, so a million rows take little memory. Nothing is printed by a command
that fails before its last row.
"""

from __future__ import annotations

import json
import zlib
from array import array
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import TypeVar

from ckptcodec.cli import terminal
from ckptcodec.cli.column import Column
from ckptcodec.core.text import printable

Item = TypeVar("Item")

to_json = json.JSONEncoder(allow_nan=False).encode

_PAGE = 4096  # rows or items
_MAX_HELD = 32 << 20  # bytes of JSON that are sorted in memory


class JsonList:
    def __init__(self, items: Iterable[object], keys: Sequence[float] | None = None) -> None:
        """``keys`` sort the items, and need to be complete only once those have all been taken."""
        if keys is None:
            texts = (to_json(page)[1:-1].encode() for page in _pages(items))
        else:
            texts = (b", ".join(page) for page in _pages(_sorted_texts(items, keys)))
        self._pages = [zlib.compress(text, 1) for text in texts]

    def print(self) -> None:
        print("[", end="")
        for number, page in enumerate(self._pages):
            print(", " if number else "", zlib.decompress(page).decode(), sep="", end="")
        print("]", end="")


class Table:
    """Columns without titles have no line for those."""

    def __init__(self, columns: Sequence[Column], rows: Iterable[Sequence[str]] = ()) -> None:
        self._columns = columns
        #: Each has a text for each column, with tabs between the cells.
        self._pages: list[list[str]] = []
        self._widths = [0] * len(columns)
        self.row_count = 0
        for page in _pages(rows):
            self.extend(list(zip(*page, strict=True)))

    def extend(self, by_column: Sequence[Sequence[str]]) -> None:
        """Add rows, given the cells of each column."""
        for first in range(0, len(by_column[0]), _PAGE):
            page = [_printable_all(cells[first : first + _PAGE]) for cells in by_column]
            self._widths = list(map(max, self._widths, (max(_widths(c)) for c in page)))
            self._pages.append(list(map("\t".join, page)))
        self.row_count += len(by_column[0])

    def reorder(self, order: Sequence[int]) -> None:
        """``order`` has the number of each row, in its new place."""
        pages: list[list[str]] = [[] for _ in order[::_PAGE]]
        for position in range(len(self._columns)):  # one at a time, to spare memory
            cells = [cell for page in self._pages for cell in page[position].split("\t")]
            for page in self._pages:
                page[position] = ""
            for page, rows in zip(pages, _pages(order), strict=True):
                page.append("\t".join([cells[row] for row in rows]))
            del cells
        self._pages = pages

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
        print("\n".join(map(str.rstrip, map("  ".join, zip(*padded, strict=True)))))


def _sorted_texts(items: Iterable[object], keys: Sequence[float]) -> Iterator[bytes]:
    """Very many wait in a temporary file, since a million of them would take a gigabyte."""
    import tempfile  # which is slow to import

    with tempfile.SpooledTemporaryFile(_MAX_HELD, buffering=1024) as file:
        bounds = array("q", [0])
        for item in items:
            bounds.append(bounds[-1] + file.write(to_json(item).encode()))
        for row in array("q", sorted(range(len(keys)), key=keys.__getitem__)):
            file.seek(bounds[row])
            yield file.read(bounds[row + 1] - bounds[row])


def _by_column(page: list[str]) -> list[list[str]]:
    return [cells.split("\t") for cells in page]


def _pages(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while page := list(islice(remaining, _PAGE)):
        yield page


def _printable_all(cells: Sequence[str]) -> Sequence[str]:
    return cells if "".join(cells).isprintable() else list(map(printable, cells))


def _padded(cells: Sequence[str], width: int, column: Column) -> Iterable[str]:
    pad = str.rjust if column.kind == "number" else str.ljust
    if terminal.is_one_column_a_letter("".join(cells)):
        return map(pad, cells, repeat(width))
    return (pad(cell, width + len(cell) - terminal.width_of(cell)) for cell in cells)


def _widths(cells: Sequence[str]) -> Iterable[int]:
    return map(len if terminal.is_one_column_a_letter("".join(cells)) else terminal.width_of, cells)
