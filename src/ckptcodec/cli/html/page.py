"""One page: totals, charts, and a table that can be sorted and filtered.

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
from typing import NamedTuple, TypeVar

from ckptcodec.cli import figures, output
from ckptcodec.cli.options import ReportFile
from ckptcodec.core import folding
from ckptcodec.numerics.numbers import Histogram

Value = TypeVar("Value")

_MAX_BARS = 15
_MAX_LABELS = 10  # of steps
_HEIGHT = 24  # of a picture in a table
_PALEST = 0.15  # of a heat map's cells, in opacity
_BELOW_DEEPEST = 0.95  # the share of them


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
    subject: str = "Tensors",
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
        subject=subject,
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


def by_layer(values: Iterable[tuple[str, Value]]) -> dict[str, list[Value]]:
    """A layer is a name up to its last slash, or in PyTorch's names, its last dot."""
    layers: dict[str, list[Value]] = {}
    for name, value in values:
        name = name.partition("/.ATTRIBUTES/")[0]
        layer = name.rpartition(folding.separator(name))[0]
        layers.setdefault(layer or name, []).append(value)
    return layers


def bars(
    title: str, caption: str, values: Mapping[str, float], spell: Callable[[float], str]
) -> str:
    """Of the largest few. A NaN or an infinity comes first."""
    sizes = {label: math.inf if math.isnan(value) else value for label, value in values.items()}
    labels = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MAX_BARS]
    longest = max(filter(math.isfinite, sizes.values()), default=1) or 1
    lines = (
        f"<span>{escaped(label)}</span><svg{' class=endless' * math.isinf(sizes[label])}>"
        f'<rect width="{min(100, 100 * sizes[label] / longest):.2f}%" height="100%"/></svg>'
        f"<span class=number>{escaped(spell(values[label]))}</span>"
        for label in labels
    )
    return f"{heading(title, caption)}<div class=chart>{''.join(lines)}</div>" if labels else ""


def names(title: str, listed: Sequence[str]) -> str:
    items = "".join(f"<li>{escaped(name)}" for name in folding.fold(listed))
    return f"{heading(title)}<ul class=names>{items}</ul>" if listed else ""


def findings(sentences: Iterable[str], title: str = "Findings") -> str:
    items = "".join(f"<li>{escaped(sentence)}" for sentence in sentences)
    return f"{heading(title)}<ul class=findings>{items}</ul>"


def heat_map(
    title: str, caption: str, steps: Sequence[int], rows: Mapping[str, Sequence[float | None]]
) -> str:
    """Each row has a share for each step, or None. The scale of the colours is logarithmic."""
    if not rows:
        return ""
    shares = sorted(s for row in rows.values() for s in row if s and math.isfinite(s))
    # A few outliers, such as a layer that is only a bias, must not make all the rest pale.
    low, high = (shares[0], shares[int(len(shares) * _BELOW_DEEPEST)]) if shares else (1, 1)
    width = 100 / len(steps)

    def cell(position: int, share: float) -> str:
        if not math.isfinite(share):
            look = "class=spoiled"
        elif not share:
            look = "class=still"
        else:
            depth = math.log(share / low) / math.log(high / low) if share < high else 1
            look = f'fill-opacity="{_PALEST + (1 - _PALEST) * depth:.2f}"'
        return (
            f'<rect {look} x="{position * width:.3f}%" width="{width:.3f}%" height="100%">'
            f"<title>step {steps[position]}: {figures.change(share)}</title></rect>"
        )

    labelled = range(len(steps))[:: -math.ceil(len(steps) / _MAX_LABELS)]  # from the last
    axis = "".join(f'<text x="{(i + 0.5) * width:.3f}%" y="12">{steps[i]}</text>' for i in labelled)
    lines = [f"<span></span><svg>{axis}</svg>"]
    for label in sorted(rows, key=folding.natural_key):
        cells = (cell(i, share) for i, share in enumerate(rows[label]) if share is not None)
        lines.append(f"<span>{escaped(label)}</span><svg role=img>{''.join(cells)}</svg>")
    if shares:
        caption += f" Blue runs from {figures.change(low)} to {figures.change(high)} and over."
    caption += " Grey is no change, and red a NaN or an Inf."
    return f"{heading(title, caption)}<div class=heat>{''.join(lines)}</div>"


def histogram(found: Histogram | None) -> str:
    if found is None:
        return ""
    counts, (low, *_, high) = found
    title = f"from {figures.number(low)} to {figures.number(high)}"
    return _columns("histogram", title, [count / max(counts) for count in counts])


def trend(values: Sequence[float | None]) -> str:
    """A column for each value, from zero up."""
    high = max((value for value in values if value and math.isfinite(value)), default=0)
    shares = [value / (high or 1) if value else 0 for value in values]
    return _columns("trend", f"up to {figures.number(high)}", shares)


def _columns(kind: str, title: str, shares: Sequence[float]) -> str:
    def path(heights: Iterable[int]) -> str:
        return "".join(f"M{i} {_HEIGHT}v-{h}h.9v{h}z" for i, h in enumerate(heights) if h)

    finite = path(math.ceil(_HEIGHT * share) if math.isfinite(share) else 0 for share in shares)
    others = path(0 if math.isfinite(share) else _HEIGHT for share in shares)
    spoiled = f'<path class=spoiled d="{others}"/>' if others else ""
    return (
        f'<svg class={kind} viewBox="0 0 {max(len(shares), 8)} {_HEIGHT}" preserveAspectRatio=none '
        f'role=img><title>{title}</title><path d="{finite}"/>{spoiled}</svg>'
    )


def heading(title: str, caption: str = "") -> str:
    return f"<h2>{escaped(title)}</h2>" + (f"<p>{escaped(caption)}</p>" if caption else "")
