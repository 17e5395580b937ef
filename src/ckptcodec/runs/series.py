"""Which names belong to one series of saves, and which number in them is the step.

A series is the names that differ only in their numbers. Keras also puts a loss in each name, as in
weights.03-0.51.h5. That is no step, and it may be "nan".

A ``CheckpointManager`` only counts its saves from 1, unless it is given a ``checkpoint_number``.
The step is then one that the checkpoint holds.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ckptcodec.discovery import names
from ckptcodec.discovery.names import Location
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import CheckpointError, InvalidArgumentError
from ckptcodec.storage.store import StorePath
from ckptcodec.variables.keys import VALUE

_DECIMAL = r"[0-9]+\.[0-9]+(?:e[-+]?[0-9]+)?"
_NOT_FINITE = r"(?<![a-z])(?:nan|inf)(?![a-z])"
# In 03.0.51, the last two parts are the loss.
_METRIC = re.compile(rf"-*(?:{_DECIMAL}(?!\.?[0-9])|[0-9]+e-[0-9]+|{_NOT_FINITE})")
_NUMBER = re.compile(r"([0-9]{1,18})")
_WITH_A_DIGIT = re.compile(r"\.h(?:df)?5$|-\?{5}-of-[0-9]{5}")  # whose digits are no step
_STEP_WORDS = "step|iter|iteration|batch|ckpt|checkpoint"
_CALLED_A_STEP = re.compile(rf"(?i)(?:{_STEP_WORDS})s?[-_=.]?$")
_COUNTS_PROGRESS = re.compile(rf"(?i)(?:{_STEP_WORDS}|epoch|stage|phase|(?<![a-z])ep?)s?[-_=.]?$")
_MAY_BE_A_STEP = re.compile(r"(?i)(?:^[a-z]?|model|weights|snapshot|cp|net|version)[\W_]*$")
_AS_TENSORFLOWS = re.compile(r"(?i)(?<!fold)(?<!seed)(?<!trial)(?<!rank)(?<!run)-[0-9]+$")
_SAVES = f"save_counter{VALUE}"
_STEPS = ("global_step", "step", "iter", "iterations", "_iterations", "epoch")  # the surest first
_TOTALS = (f"global_step{VALUE}", f"step{VALUE}")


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


def _differ_in_a_setting(names: list[str]) -> bool:
    """A decimal before the step that several names share, as in drop0.1_epoch3, is no loss."""
    found = (re.match(rf"\D*({_DECIMAL})\D+[0-9]", name) for name in names)
    uses = Counter(match[1] for match in found if match)
    return len(uses) > 1 and min(uses.values()) > 1


def _series(names: list[str]) -> Series | None:
    texts = outline(names[0])
    numbers = {name: list(map(int, _parts(name)[1::2])) for name in names}
    columns = list(zip(*numbers.values(), strict=True))
    varying = [i for i, column in enumerate(columns) if len(set(column)) > 1]
    if not varying:  # then only their form tells a step from the 50 of resnet50
        if names[1:] and _METRIC.search(names[0]):  # a loss does not tell which came first
            return None
        labelled = [i for i in range(len(columns)) if _COUNTS_PROGRESS.search(texts[i])]
        is_at_the_end = columns and (next_name(names[0]) or texts == ("", ""))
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
    elif not (
        progress or _MAY_BE_A_STEP.search(texts[position]) or _AS_TENSORFLOWS.search(names[0])
    ):
        doubt = f"the number in {names[-1]} may not be a step"
    elif _differ_in_a_setting(names):
        doubt = f"{names[0]} and {names[-1]} may be of runs with other settings"
    order = {name: tuple(numbers[name][i] for i in ordering) for name in names}
    return Series(steps, order, doubt, bool(progress) or texts == ("", ""), len(varying))


def stored_steps(saves: Sequence[tuple[Location, int, bool]]) -> list[int | None]:
    """Given each save's files, its number and whether it is alive. Empty if the numbers stand.

    The step is the counter that goes up most often through the live saves. Only a rollback
    takes it down.
    """

    def counters_of(location: Location, number: int) -> dict[str, int] | None:
        index = location.files[0]
        found = _counters(index, index.stat()) if names.owner_of(index.name) else {}
        return found and (found if found.get(_SAVES) == number else {})

    newest = next((each for each in reversed(saves) if each[2]), None)
    if newest is None or counters_of(*newest[:2]) == {}:
        return []
    counters = [counters_of(location, number) for location, number, _ in saves]
    alive = [
        each for each, save in zip(counters, saves, strict=True) if save[2] and each is not None
    ]
    rising = {}
    for key in (key for key in (alive or [{}])[-1] if key != _SAVES and "epoch" not in key):
        if all(key in each for each in alive[1:]):
            # An optimizer may have no counter until it has taken a step.
            steps = [each.get(key, 0) for each in alive]
            # An optimizer's count starts again with a new one, and a step may with each epoch.
            is_total = key in _TOTALS and not any("epoch" in other for other in alive[-1])
            may_fall = is_total and sum(a > b for a, b in pairwise(steps)) * 3 < len(steps)
            if (may_fall or steps == sorted(steps)) and max(steps) > (
                min(steps) if alive[1:] else 0
            ):
                rising[key] = len(set(steps))
    best = max(rising, key=rising.__getitem__, default=None)
    return [None if each is None else each.get(best, 0) for each in counters] if best else []


@lru_cache(maxsize=4096)
def _counters(index: StorePath, version: object) -> dict[str, int] | None:
    """By key. None if the checkpoint is too damaged to tell. ``version`` is for the cache."""
    with suppress(CheckpointError), closing(StoredSet(index, whole=True)) as tensors:
        if _SAVES not in tensors:
            return {}
        keys = [key for name in _STEPS for key in tensors if f"/{key}".endswith(f"/{name}{VALUE}")]
        whole = (
            k for k in (_SAVES, *keys) if not tensors[k].shape and tensors[k].dtype.kind == "int"
        )
        return {key: int(tensors.read(key)) for key in whole}
    return None
