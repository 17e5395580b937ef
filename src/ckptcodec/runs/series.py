"""Which names belong to one series of saves, and which number in them is the step.

A series is the names that differ only in their numbers. Keras also puts a loss in each name, as in
weights.03-0.51.h5. That is no step, and it may be "nan".
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ckptcodec.errors import InvalidArgumentError

_DECIMAL = r"[0-9]+\.[0-9]+(?:e[-+]?[0-9]+)?"
_NOT_FINITE = r"(?<![a-z])(?:nan|inf)(?![a-z])"
# In 03.0.51, the last two parts are the loss.
_METRIC = re.compile(rf"-*(?:{_DECIMAL}(?!\.?[0-9])|[0-9]+e-[0-9]+|{_NOT_FINITE})")
_NUMBER = re.compile(r"([0-9]{1,18})")
_WITH_A_DIGIT = re.compile(r"\.h(?:df)?5$|-\?{5}-of-[0-9]{5}")  # whose digits are no step
_STEP_WORDS = "step|iter|iteration|batch|ckpt|checkpoint"
_CALLED_A_STEP = re.compile(rf"(?i)(?:{_STEP_WORDS})s?[-_=.]?$")
_COUNTS_PROGRESS = re.compile(rf"(?i)(?:{_STEP_WORDS}|epoch|stage|phase|(?<![a-z])ep?)s?[-_=.]?$")
_MAY_BE_A_STEP = re.compile(r"(?i)(?:^|[^a-z]|model|weights|snapshot|cp)$")
_COUNTS_RUNS = re.compile(r"(?i)(?:fold|seed|trial|run|exp|experiment|rank|worker|split)[-_=.]?$")


class Series(NamedTuple):
    #: The step in each name.
    steps: dict[str, int]
    #: By name, what orders it. It is more than the step where that starts again with each epoch.
    order: dict[str, tuple[int, ...]]
    #: Why the names may not be of one run, or in this order.
    doubt: str | None = None
    #: Whether a word in the names says that the number counts steps or epochs.
    is_labelled: bool = False
    #: How many of the whole numbers differ from name to name.
    varying: int = 1


def outline(name: str) -> tuple[str, ...]:
    """The same for all the names of a series."""
    return tuple(_parts(name)[::2])


def all_among(names: Iterable[str]) -> list[Series]:
    alike = defaultdict(list)
    for name in sorted(names):
        alike[outline(name)].append(name)
    return list(filter(None, map(_series, alike.values())))


def by_pattern(pattern: str, names: Collection[str]) -> Series:
    """The names that match a pattern such as "fold1_epoch{step}", in which * is any text.

    The pattern may leave out the end of the names, from a character that is no letter or digit.
    """
    before, *after = re.split(r"\{step(?::0?[0-9]*d)?\}", pattern)
    if len(after) != 1:
        message = (
            f"the pattern of steps needs {{step}} once, as in 'epoch{{step}}', not {pattern!r}"
        )
        raise InvalidArgumentError(message)
    start, end = (".*?".join(map(re.escape, text.split("*"))) for text in (before, *after))
    regex = re.compile(rf"(?s){start}(?<![0-9])([0-9]{{1,18}})(?![0-9]){end}(?:[\W_].*)?")
    steps = {name: int(match[1]) for name in sorted(names) if (match := regex.fullmatch(name))}
    doubt = None
    if len({outline(name) for name in steps}) > 1 and len(set(steps.values())) < len(steps):
        doubt = "the pattern matches several kinds of name with the same step"
    return Series(steps, {name: (step,) for name, step in steps.items()}, doubt, is_labelled=True)


def next_name(name: str) -> tuple[str, str] | None:
    """What stands before and after the number, if a name has no other that may change."""
    match = re.fullmatch(r"(?s)(.*[-_])[0-9]{1,18}((?:\.[^.0-9][^.]*)?)", name)
    return (match[1], match[2]) if match and not _METRIC.search(name) else None


def _parts(name: str) -> list[str]:
    """Text and whole numbers in turn."""
    return _NUMBER.split(_METRIC.sub("/", _WITH_A_DIGIT.sub("", name)))


def _series(names: list[str]) -> Series | None:
    texts = outline(names[0])
    numbers = {name: list(map(int, _parts(name)[1::2])) for name in names}
    columns = list(zip(*numbers.values(), strict=True))
    varying = [i for i, column in enumerate(columns) if len(set(column)) > 1]
    if not varying:  # then only their form tells a step from the 50 of resnet50
        if names[1:] and _METRIC.search(names[0]):  # a loss does not tell which came first
            return None
        labelled = [i for i in range(len(columns)) if _COUNTS_PROGRESS.search(texts[i])]
        is_at_the_end = next_name(names[0]) or (columns and texts == ("", ""))
        first = [0] if columns and _METRIC.search(names[0]) else []
        if not (varying := labelled or ([len(columns) - 1] if is_at_the_end else first)):
            return None

    progress = [i for i in varying if _COUNTS_PROGRESS.search(texts[i])]
    called = [i for i in progress if _CALLED_A_STEP.search(texts[i])]
    position = (called or progress or varying)[-1 if progress else 0]
    steps = {name: numbers[name][position] for name in names}
    doubt, ordering = None, varying
    if varying[1:] and progress != varying:
        doubt = f"several numbers vary, as in {names[0]} and {names[-1]}"
        ordering = [position] if len(set(steps.values())) == len(steps) else [position, *varying]
    elif not progress and (
        _COUNTS_RUNS.search(texts[position]) or not _MAY_BE_A_STEP.search(texts[position])
    ):
        doubt = f"the number in {names[-1]} may not be a step"
    order = {name: tuple(numbers[name][i] for i in ordering) for name in names}
    return Series(steps, order, doubt, bool(progress) or texts == ("", ""), len(varying))
