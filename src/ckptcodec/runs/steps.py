"""Which names are of one series of saves, and the step in each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection

from ckptcodec.core import folding
from ckptcodec.runs.names import id_of

# As Keras puts a loss in a name: weights.03-0.51.h5, and then weights.04-nan.h5.
_METRIC = re.compile(r"-*(?:[0-9]+\.[0-9]+(?:e[-+]?[0-9]+)?|(?<![a-z])(?:nan|inf)(?![a-z]))")
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+")
_HDF5_SUFFIX = re.compile(r"\.h(?:df)?5$")  # its 5 is no step
_BEFORE_A_STEP = re.compile(r"(?i)(?:step|iter|iteration|ckpt|checkpoint)s?[-_=.]?$")
_BEFORE_A_METRIC = re.compile(
    r"(?i)(?<![a-z])(?:val)?(?:acc|accuracy|auc|bleu|dice|err|error|m?iou|loss|mae|map|mse|ppl|psnr"
    r"|reward|score|wer)[-_=]?$"
)


def outline(name: str) -> tuple[str, ...]:
    """The same for all the names of a series."""
    return folding.outline(_without_metrics(name))


def series_among(found: Collection[str], listed: Collection[str]) -> dict[str, int]:
    """The steps by name, in order, of the series that the state file has ``listed``.

    Failing that, it is the longest series.
    """
    alike = defaultdict(list)
    for name in sorted(found, key=lambda name: folding.natural_key(_without_metrics(name))):
        if not _SHARD.search(name):
            alike[outline(name)].append(name)

    def likelihood(series: dict[str, int]) -> tuple[int, ...]:
        known = sum(name in listed for name in series)
        return known if known > 1 else 0, len(series), known

    steps = max(filter(None, map(_steps, alike.values())), key=likelihood, default={})
    if len(set(steps.values())) < len(steps):  # they start again, as with each epoch
        return steps
    return dict(sorted(steps.items(), key=lambda pair: pair[1]))


def _without_metrics(name: str) -> str:
    return _METRIC.sub("/", name)


def _steps(series: list[str]) -> dict[str, int]:
    """The step is a number that varies: one that is called so, or else the first."""
    first, texts = series[0], outline(series[0])
    numbers = {name: _whole_numbers(name) for name in series}
    columns = list(zip(*numbers.values(), strict=True))
    if varying := [i for i, column in enumerate(columns) if len(set(column)) > 1]:
        # Where no other varies it is a step after all, as in best_acc-2000.
        counts = [i for i in varying if not _BEFORE_A_METRIC.search(texts[i])] or varying
        called = [i for i in counts if _BEFORE_A_STEP.search(texts[i])]
        position = called[-1] if called else counts[0]
        series = sorted(series, key=lambda name: [numbers[name][i] for i in counts])
    elif len(series) > 1 and _METRIC.search(first):  # a loss does not tell which came first
        return {}
    elif (number := id_of(first)) is not None:
        return dict.fromkeys(series, number)
    elif columns and _METRIC.search(first):
        position = 0
    else:
        return {}
    return {name: numbers[name][position] for name in series}


def _whole_numbers(name: str) -> list[int]:
    return list(map(int, folding.numbers(_HDF5_SUFFIX.sub("", _without_metrics(name)))))
