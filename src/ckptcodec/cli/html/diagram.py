"""A model's layers as boxes and arrows, in SVG.

Each box has a row of its own, in the order of the forward pass, as in a log of commits. An arrow
that skips rows runs down a lane at the left, so that none crosses a box.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ckptcodec.cli.html.page import escaped, heading

MAX_BOXES = 2000
_ROW, _BOX, _WIDTH, _LANE = 50, 34, 560, 12  # in pixels
_MAX_LANES = 24
_MAX_NAME = 40  # characters


class Box(NamedTuple):
    name: str
    kind: str
    shape: str
    #: The names of the boxes above that feed it.
    sources: Sequence[str]
    #: "input", "weighted" or "plain".
    look: str


def draw(boxes: Sequence[Box]) -> str:
    shown = boxes[:MAX_BOXES]
    rows: dict[str, int] = {}
    edges: list[tuple[int, int]] = []
    for row, box in enumerate(shown):
        edges += ((rows[name], row) for name in dict.fromkeys(box.sources) if name in rows)
        rows[box.name] = row
    lanes = _lanes([(start, end) for start, end in edges if end > start + 1])
    left = _LANE * (max(lanes.values(), default=0) + 2)
    parts = [_arrow(start, end, left, lanes.get((start, end))) for start, end in edges]
    parts += (_box(box, left, row * _ROW + 1) for row, box in enumerate(shown))
    caption = "Blue layers have weights."
    if len(boxes) > len(shown):
        caption += f" Only the first {MAX_BOXES:,} of {len(boxes):,} are drawn."
    return (
        f'{heading("Diagram", caption)}<svg class=diagram role=img width="{left + _WIDTH + 2}" '
        f'height="{len(shown) * _ROW}"><defs><marker id=head viewBox="0 0 6 6" refX="6" refY="3" '
        'markerWidth="5" markerHeight="5" orient="auto"><path d="M0 0L6 3L0 6z"/></marker></defs>'
        f"{''.join(parts)}</svg>"
    )


def _lanes(edges: list[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Shorter arrows get the inner lanes, so that nested ones do not cross."""
    taken: list[set[int]] = [set() for _ in range(_MAX_LANES)]
    lanes = {}
    for start, end in sorted(edges, key=lambda edge: edge[1] - edge[0]):
        rows = range(start, end)
        lane = next((i for i, each in enumerate(taken) if each.isdisjoint(rows)), _MAX_LANES - 1)
        taken[lane].update(rows)
        lanes[start, end] = lane
    return lanes


def _arrow(start: int, end: int, left: int, lane: int | None) -> str:
    if lane is None:
        route = f"M{left + 60} {start * _ROW + _BOX + 1}V{end * _ROW}"
    else:
        side = left - _LANE * (lane + 1) - 4
        route = f"M{left} {start * _ROW + _BOX - 8}H{side}V{end * _ROW + 10}H{left}"
    return f'<path class=arrow d="{route}" marker-end="url(#head)"/>'


def _box(box: Box, left: int, top: int) -> str:
    name = box.name if len(box.name) <= _MAX_NAME else f"…{box.name[-_MAX_NAME:]}"
    return (
        f"<g class={box.look}><title>{escaped(box.name)}</title>"
        f'<rect x="{left}" y="{top}" width="{_WIDTH}" height="{_BOX}" rx="6"/>'
        f'<text class=kind x="{left + 10}" y="{top + 14}">{escaped(box.kind[:_MAX_NAME])}</text>'
        f'<text x="{left + 10}" y="{top + 28}">{escaped(name)}</text>'
        f'<text class=shape x="{left + _WIDTH - 10}" y="{top + 21}">{escaped(box.shape)}</text></g>'
    )
