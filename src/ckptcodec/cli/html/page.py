"""One page: totals, charts, and a table that can be sorted and filtered.

Every name is escaped, and the page's policy lets it run its own script and style and fetch nothing.
"""

from __future__ import annotations

import base64
import hashlib
import html
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import NamedTuple

from ckptcodec.cli import figures, output
from ckptcodec.cli.reports import ReportFile


class Row(NamedTuple):
    cells: Sequence[str]
    keys: Sequence[float | None]  # by which to sort the cells that are numbers
    variable: str | None
    pictures: Sequence[str]  # in HTML, for the last columns
    is_flagged: bool = False


def write(
    file: ReportFile,
    title: str,
    totals: Mapping[str, str],
    sections: Sequence[str],
    titles: Sequence[str],
    rows: Sequence[Row],
) -> None:
    """``sections`` are in HTML, and go above the table."""
    numeric = {i for row in rows for i, key in enumerate(row.keys) if key is not None}
    sortable = len(rows[0].cells) if rows else 0
    heads = [
        f"<th{' class=number' * (i in numeric)}><button>{escaped(each)}</button></th>"
        for i, each in enumerate(titles[:sortable])
    ]
    heads += (f"<th>{escaped(each)}</th>" for each in titles[sortable:])
    style, script = _asset("page.css"), _asset("page.js")
    page = Template(_asset("page.html")).substitute(
        title=escaped(title),
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
        style=style,
        script=script,
        totals="".join(f"<div><dt>{escaped(k)}<dd>{escaped(v)}</div>" for k, v in totals.items()),
        sections="\n".join(sections),
        head="".join(heads),
        rows="\n".join(_row(row, numeric) for row in rows),
    )
    file.write(page.encode())


def _row(row: Row, numeric: set[int]) -> str:
    variable = f"<small>{escaped(row.variable)}</small>" if row.variable else ""
    cells = [f"<td>{escaped(row.cells[0])}{variable}"]
    for i, (cell, key) in enumerate(zip(row.cells[1:], row.keys[1:], strict=True), 1):
        start = f'<td class=number data-key="{_sort_key(key)}">' if i in numeric else "<td>"
        cells.append(start + escaped(cell))
    cells += (f"<td>{picture}" for picture in row.pictures)
    return f"<tr{' class=flagged' * row.is_flagged}>{''.join(cells)}"


def _sort_key(key: float | None) -> object:
    return "" if key is None else figures.for_json(math.inf if math.isnan(key) else key)


def escaped(text: str) -> str:
    return html.escape(output.printable(text))


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
