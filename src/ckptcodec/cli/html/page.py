"""One page: totals, a chart of layers, and a table that can be sorted and filtered.

Every name is escaped, and the page's policy lets it run its own script and style and fetch nothing.
"""

from __future__ import annotations

import base64
import hashlib
import html
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import NamedTuple

from ckptcodec.cli import figures, output
from ckptcodec.storage.local.store import local_path
from ckptcodec.tools.numbers import Histogram

_MAX_BARS = 15


class Row(NamedTuple):
    cells: Sequence[str]
    keys: Sequence[float | None]  # by which to sort the cells that are numbers
    variable: str | None
    histogram: Histogram | None
    is_flagged: bool = False


class Chart(NamedTuple):
    title: str
    caption: str
    bars: Mapping[str, float]
    spell: Callable[[float], str]


def by_layer(
    values: Iterable[tuple[str, float]], join: Callable[[list[float]], float]
) -> dict[str, float]:
    """A layer is a name up to its last slash."""
    layers: dict[str, list[float]] = {}
    for name, value in values:
        name = name.partition("/.ATTRIBUTES/")[0]
        layers.setdefault(name.rpartition("/")[0] or name, []).append(value)
    return {layer: join(found) for layer, found in layers.items()}


def write(
    path: str,
    title: str,
    totals: Mapping[str, str],
    chart: Chart,
    titles: Sequence[str],
    rows: Sequence[Row],
) -> None:
    numeric = {i for row in rows for i, key in enumerate(row.keys) if key is not None}
    heads = (
        f"<th{' class=number' * (i in numeric)}><button>{_text(title)}</button></th>"
        for i, title in enumerate(titles[:-1])
    )
    style, script = _asset("page.css"), _asset("page.js")
    page = Template(_asset("page.html")).substitute(
        title=_text(title),
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
        style=style,
        script=script,
        totals="".join(f"<div><dt>{_text(k)}<dd>{_text(v)}</div>" for k, v in totals.items()),
        chart=_chart(chart),
        head="".join(heads) + f"<th>{_text(titles[-1])}</th>",
        rows="\n".join(_row(row, numeric) for row in rows),
    )
    local_path(path).write(page.encode())


def _row(row: Row, numeric: set[int]) -> str:
    variable = f"<small>{_text(row.variable)}</small>" if row.variable else ""
    cells = [f"<td>{_text(row.cells[0])}{variable}"]
    for i, (cell, key) in enumerate(zip(row.cells[1:], row.keys[1:], strict=True), 1):
        start = f'<td class=number data-key="{"" if key is None else figures.for_json(key)}">'
        cells.append((start if i in numeric else "<td>") + _text(cell))
    return f"<tr{' class=flagged' * row.is_flagged}>{''.join(cells)}<td>{_histogram(row.histogram)}"


def _histogram(histogram: Histogram | None) -> str:
    if histogram is None:
        return ""
    counts, (low, *_, high) = histogram
    heights = (math.ceil(24 * count / max(counts)) for count in counts)
    path = "".join(f"M{i} 24v-{height}h.9v{height}z" for i, height in enumerate(heights) if height)
    return (
        f'<svg class=histogram viewBox="0 0 {max(len(counts), 8)} 24" preserveAspectRatio=none '
        f"role=img><title>from {figures.number(low)} to {figures.number(high)}</title>"
        f'<path d="{path}"/></svg>'
    )


def _chart(chart: Chart) -> str:
    bars = sorted(chart.bars.items(), key=lambda bar: -bar[1])[:_MAX_BARS]
    longest = max((value for _, value in bars if math.isfinite(value)), default=1) or 1
    lines = (
        f"<span>{_text(layer)}</span><svg{' class=endless' * math.isinf(value)}>"
        f'<rect width="{min(100, 100 * value / longest):.2f}%" height="100%"/></svg>'
        f"<span class=number>{_text(chart.spell(value))}</span>"
        for layer, value in bars
    )
    heading = f"<h2>{_text(chart.title)}</h2><p>{_text(chart.caption)}</p>"
    return f"{heading}<div class=chart>{''.join(lines)}</div>" if bars else ""


def _text(text: str) -> str:
    return html.escape(output.printable(text))


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
