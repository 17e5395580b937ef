"""An open checkpoint as a table in a notebook."""

from __future__ import annotations

import heapq
import html

from ckptcodec.core import folding, text
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.variables.table import Variables

_MAX_ROWS = 200


def table(tensors: StoredSet) -> str:
    """No values are read but the object graph's."""
    variables = Variables.of(tensors).names
    names = heapq.nsmallest(_MAX_ROWS, tensors, key=folding.natural_key)
    titles = ["Name", "Dtype", "Shape", "Size"] + (["Variable"] if variables else [])
    rows = []
    for name, layout in zip(names, tensors.layouts(names), strict=True):
        size = text.size(layout.nbytes) if layout.dtype.itemsize else ""
        cells = [name, layout.dtype.name, str(list(layout.shape)), size, variables.get(name, "")]
        rows.append(_row("td", cells[: len(titles)]))

    totals = f"{text.count(len(tensors), 'tensor')}, {text.size(tensors.nbytes())}"
    caption = f"{tensors.path}: {tensors.opened.format.name}, {totals}"
    if len(tensors) > len(names):
        caption += f"; the first {len(names)} are shown"
    return (
        f"<p>{_literal(caption)}</p>"
        f"<table><thead>{_row('th', titles)}</thead><tbody>{''.join(rows)}</tbody></table>"
    )


def _row(tag: str, cells: list[str]) -> str:
    inner = "".join(f'<{tag} style="text-align: left">{_literal(c)}</{tag}>' for c in cells)
    return f"<tr>{inner}</tr>"


def _literal(words: str) -> str:
    """Outside <code>, a notebook would take dollar signs for mathematics."""
    return f"<code>{html.escape(text.printable(words))}</code>" if words else ""
