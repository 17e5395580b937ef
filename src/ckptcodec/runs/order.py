"""The order in which a run's saves were made, and which of them a restart has abandoned.

The evidence, the surest first: the manifest of our own captures; the state file, which lists the
latest saves in order; the numbers in the names; and the files' times, which a copy loses.

A save is abandoned if a later one has the same step or a lower one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple

Status = Literal["alive", "abandoned", "unfinished"]

_SAME_TIME = 0.25  # seconds, within which the times of files say nothing of their order
_SLOW_COPY = 5e6  # bytes a second


class Evidence(NamedTuple):
    """What is known of one save."""

    name: str
    number: tuple[int, ...]  # from its name
    modified: float
    size: int
    #: Reads the time of the save from the file itself, if it has that. A copy keeps it.
    recorded: Callable[[], float | None]
    #: Its position in the state file's list, in which the latest comes last.
    listed: int | None = None
    is_capture: bool = False
    is_pinned: bool = False
    #: The step that a capture was given.
    step: int | None = None


class Order(NamedTuple):
    #: Positions in the list of evidence, the first made first, each with its status.
    statuses: dict[int, Status]
    doubt: str | None


def in_order(saves: Sequence[Evidence], *, trusts_numbers: bool) -> Order:
    """With ``trusts_numbers``, the user has said what the steps are, and only clear times count."""
    slack = 1 + sum(save.size for save in saves) / _SLOW_COPY  # which a copy may take
    by_number = sorted(range(len(saves)), key=lambda i: (saves[i].number, saves[i].modified))
    listed = sorted(
        (i for i in by_number if saves[i].listed is not None), key=lambda i: saves[i].listed or 0
    )
    unfinished: list[int] = []
    if listed:
        made, unfinished = _around_the_listed(saves, by_number, listed, slack)
        doubt = None
    elif any(save.is_capture for save in saves):
        made, doubt = by_number, None
    else:
        made, doubt = _by_times(saves, by_number, slack)
        times = list(takewhile(bool, (save.recorded() for save in saves if made == by_number)))
        if len(times) == len(saves):
            by_record = sorted(by_number, key=lambda i: times[i] or 0)
            made, doubt = (made, doubt) if by_record == by_number else (by_record, None)
        if trusts_numbers and len({save.number for save in saves}) == len(saves):
            doubt = None

    statuses: dict[int, Status] = {}
    lowest_number, lowest_step = None, None
    for i in reversed(made):
        number, step = saves[i].number, saves[i].step
        is_redone = lowest_number is not None and number >= lowest_number
        is_undone = step is not None and lowest_step is not None and step > lowest_step
        statuses[i] = "abandoned" if is_redone or is_undone else "alive"
        lowest_number = number if not is_redone else lowest_number
        lowest_step = step if step is not None and not is_undone else lowest_step
    return Order({i: statuses[i] for i in made} | dict.fromkeys(unfinished, "unfinished"), doubt)


def _by_times(
    saves: Sequence[Evidence], by_number: list[int], slack: float
) -> tuple[list[int], str | None]:
    """The order of the numbers, unless the times clearly show a restart; and any doubt."""
    by_time = sorted(by_number, key=lambda i: saves[i].modified)
    gaps = [
        saves[b].modified - saves[a].modified
        for a, b in pairwise(by_time)
        if saves[b].number <= saves[a].number
    ]
    repeated = [(a, b) for a, b in pairwise(by_number) if saves[a].number == saves[b].number]
    names = [saves[i].name for i in by_time]
    lead = max((saves[a].modified - saves[b].modified for a, b in pairwise(by_number)), default=0)
    if not repeated and (lead <= _SAME_TIME or names == sorted(names)):  # as a copy goes by name
        return by_number, None
    if min(gaps) > slack and len(gaps) <= max(1, len(saves) // 3):
        return by_time, None
    if repeated:
        a, b = (saves[i].name for i in repeated[0])
        return (
            by_number,
            f"{a} and {b} have the same step, and their times do not tell which is newer",
        )
    return by_number, "the files' times disagree with their steps, as after a restart or a copy"


def _around_the_listed(
    saves: Sequence[Evidence], by_number: list[int], listed: list[int], slack: float
) -> tuple[list[int], list[int]]:
    """The finished saves in order, and those that TensorFlow has written but not yet listed."""
    # Captures are made in the order of their ids, even if a repair has named an earlier one.
    captures = iter(sorted((i for i in listed if saves[i].is_capture), key=by_number.index))
    made = [next(captures) if saves[i].is_capture else i for i in listed]
    latest = saves[made[-1]]
    earlier: list[int] = []
    later: list[int] = []
    for i in (i for i in by_number if saves[i].listed is None):
        save = saves[i]
        below = [j for j in made if saves[j].number < save.number]
        is_ours = save.is_capture or save.is_pinned  # which we keep off the list
        if save.number > latest.number and not (save.is_capture and latest.is_capture):
            is_newer = save.modified >= latest.modified and not save.is_pinned
            (later if is_newer else earlier).append(i)
        elif below and (is_ours or save.modified > saves[below[-1]].modified + slack):
            made.insert(made.index(below[-1]) + 1, i)
        else:
            earlier.append(i)

    # A killed process leaves one save unlisted. More are an earlier attempt's, in a copied folder.
    has_restarted = any(saves[listed[0]].number < saves[i].number < latest.number for i in earlier)
    if later[1:] or has_restarted:
        earlier += (i for i in later if saves[i].modified <= latest.modified + slack)
        later = [i for i in later if saves[i].modified > latest.modified + slack]
    others = sorted(earlier, key=lambda i: saves[i].number)
    made = _by_times(saves, others, slack)[0] + made + [i for i in later if saves[i].is_capture]
    return made, [i for i in later if not saves[i].is_capture]
