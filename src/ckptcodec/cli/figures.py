"""Numbers and histograms, as the terminal, the HTML pages and JSON show them."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

from ckptcodec.tools.numbers import Histogram


def number(value: float | None) -> str:
    if value is None:
        return ""
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def percent(share: float | None) -> str:
    """Only none is 0% and only all is 100%."""
    if share is None or share in (0, 1):
        return "" if share is None else f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def index(position: Sequence[int] | None) -> str:
    return "" if position is None else str(list(position))


def sparkline(histogram: Histogram | None) -> str:
    """A character for each bin. Only an empty bin is blank, so a lone outlier shows."""
    if histogram is None:
        return ""
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    levels, tallest = " ▁▂▃▄▅▆▇█" if is_unicode else " ._-=+*#@", max(histogram.counts)
    return "".join([levels[-(-8 * count // tallest)] for count in histogram.counts])


def for_json(value: object) -> object:
    """Strict JSON has no NaN or infinity, so they are spelt as ``show`` spells them."""
    if isinstance(value, Histogram):
        is_finite = math.isfinite(value.edges[-1] - value.edges[0])
        return {
            "counts": value.counts,
            "edges": value.edges if is_finite else for_json(value.edges),
        }
    if isinstance(value, dict):
        return {key: for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(for_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
