"""Numbers and histograms, as the terminal, the HTML pages and JSON show them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ckptcodec.cli import terminal
from ckptcodec.core.frames import Frame
from ckptcodec.core.lazy_numpy import np
from ckptcodec.numerics import histogram
from ckptcodec.numerics.histogram import Packed
from ckptcodec.numerics.numbers import Histogram

_MAX_TREND = 20  # characters


def number(value: float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return str(value)
    return "NaN" if math.isnan(value) else f"{value:.4g}"


def numbers(values: Sequence[float | None]) -> list[str]:
    """``number`` of each, at a third of the cost."""
    if set(map(type, values)) != {float}:
        return list(map(number, values))
    return (" %.4g" * len(values) % tuple(values)).replace("nan", "NaN").split()


def alarm(cell: str) -> str | None:
    """The style of a number."""
    return "red" if cell in ("NaN", "inf") else None


def largest(values: Iterable[float]) -> float:
    """NaN if one is."""
    return max(values, key=lambda value: (math.isnan(value), value))


def percent(share: float | None) -> str:
    """Only none is 0% and only all is 100%."""
    if share is None or share in (0, 1):
        return "" if share is None else f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def change(share: float | None) -> str:
    """A share that may be tiny, or over the whole, in per cent."""
    if share is None or not math.isfinite(share):
        return number(share)
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def index(position: Sequence[int] | None) -> str:
    return "" if position is None else str(list(position))


def sparklines(many: Sequence[Packed | None]) -> list[str]:
    """A character for each bin. Only an empty bin is blank, so a lone outlier shows."""
    counts, lengths = histogram.counts_of(many)
    heights = np.ceil(8 * counts / counts.max(1, keepdims=True, initial=1)).astype(np.intp)
    letters = np.array(list(map(ord, _levels())), np.uint32)[heights]
    letters[np.arange(histogram.MAX_BINS) >= lengths[:, None]] = 0  # which ends NumPy's strings
    lines: list[str] = letters.view(f"U{histogram.MAX_BINS}").ravel().tolist()
    return lines


def trend(values: Sequence[float | None], *, from_zero: bool) -> str:
    """A character for each value, or for the largest of a few. "!" is a NaN or an Inf.

    ``from_zero`` is for amounts, of which 0 is blank. Else the bars span the values' own range.
    """
    levels, peaks = _levels(), _peaks(values)
    finite = [value for value in peaks if value is not None and math.isfinite(value)]
    low, high = 0 if from_zero else min(finite, default=0), max(finite, default=0)

    def bar(value: float | None) -> str:
        if value is None or (from_zero and not value):
            return " "
        if not math.isfinite(value):
            return "!"
        return levels[max(1, math.ceil(8 * ((value - low) / (high - low or 1))))]

    return "".join(map(bar, peaks))


def _peaks(values: Sequence[float | None]) -> list[float | None]:
    step = math.ceil(len(values) / _MAX_TREND) or 1
    groups = (
        [v for v in values[i : i + step] if v is not None] for i in range(0, len(values), step)
    )
    return [largest(group) if group else None for group in groups]


def _levels() -> str:
    return " ▁▂▃▄▅▆▇█" if terminal.has_unicode() else " ._-=+*#@"


def records_for_json(results: Frame, variables: Mapping[str, str]) -> Iterator[object]:
    """The results of ``stats`` or ``diff``, each with its variable's own name."""
    fields = histogram.with_histograms(results)
    fields["variable"] = list(map(variables.get, results["name"]))
    for field, values in fields.items():
        kinds = set(map(type, values))
        if Histogram in kinds or (float in kinds and not math.isfinite(sum(filter(None, values)))):
            fields[field] = list(map(for_json, values))
    return (dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True))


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
