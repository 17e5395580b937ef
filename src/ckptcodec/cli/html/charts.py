"""The pictures and lists of the pages, each as a piece of HTML."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from ckptcodec.cli import figures
from ckptcodec.cli.html.page import escaped
from ckptcodec.core import folding
from ckptcodec.numerics.numbers import Histogram

Value = TypeVar("Value")

_MAX_BARS = 15
_MAX_LABELS = 10  # of steps
_HEIGHT = 24  # of a picture in a table
_PALEST = 0.15  # of a heat map's cells, in opacity
_BELOW_DEEPEST = 0.95  # the share of them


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
    return f"{_heading(title, caption)}<div class=chart>{''.join(lines)}</div>" if labels else ""


def names(title: str, listed: Sequence[str]) -> str:
    items = "".join(f"<li>{escaped(name)}" for name in folding.fold(listed))
    return f"{_heading(title)}<ul class=names>{items}</ul>" if listed else ""


def findings(sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{escaped(sentence)}" for sentence in sentences)
    return f"{_heading('Findings')}<ul class=findings>{items}</ul>"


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
    return f"{_heading(title, caption)}<div class=heat>{''.join(lines)}</div>"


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


def _heading(title: str, caption: str = "") -> str:
    return f"<h2>{escaped(title)}</h2>" + (f"<p>{escaped(caption)}</p>" if caption else "")
