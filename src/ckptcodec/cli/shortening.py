"""Making names narrower: by headings for what they share, and by leaving out their middles."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

from ckptcodec.cli import terminal
from ckptcodec.cli.terminal import width_of
from ckptcodec.core import folding

INDENT = "  "  # of a name under a heading

_DIGIT = re.compile("[0-9]")
_NUMBER = re.compile(r"-?[0-9]+(?:[.,][0-9]+)*(?:e[-+]?[0-9]+)?")


def headings(names: list[str], width: int) -> list[str]:
    """For each of the sorted names, the start that it shares with its neighbours, or "".

    Headings are as short as lets the rest fit, and those of siblings are equally deep.
    """
    separator = folding.separator("".join(names))
    found = [""] * len(names)
    waiting: list[tuple[str, Sequence[int]]] = [("", range(len(names)))]
    while waiting:
        heading, positions = waiting.pop()
        start, room = len(heading), width - (len(INDENT) if heading else 0)
        for i in positions:
            found[i] = heading
        if all(width_of(names[i][start:]) <= room for i in positions):
            continue
        longer = ((names[i][: names[i].find(separator, start) + 1], i) for i in positions)
        groups = [
            (shared, [i for _, i in pairs]) for shared, pairs in groupby(longer, itemgetter(0))
        ]
        # Where some names end here, as a variable's does beside its slots, a pair is too few.
        least = 2 if all(shared for shared, _ in groups) else 3
        waiting += ((shared, group) for shared, group in groups if shared and len(group) >= least)
    return found


def shorten(text: str, width: int) -> str:
    """Whole parts go first; but not the last two, nor those whose numbers tell layers apart."""
    if width_of(text) <= width:
        return text
    ellipsis = "\N{HORIZONTAL ELLIPSIS}" if terminal.has_unicode() else "..."
    separator = folding.separator(text)
    parts = text.split(separator)
    spare = [i for i, part in enumerate(parts[:-2]) if not _DIGIT.search(part)]
    for position in sorted(spare, key=lambda i: i == 0):
        parts[position] = ellipsis
        pairs = pairwise(["", *parts])
        short = separator.join(part for before, part in pairs if not before == part == ellipsis)
        if width_of(short) <= width:
            return short
    return _without_its_middle(text, width - len(ellipsis), ellipsis)


def confusable(names: Iterable[tuple[str, str]], width: int) -> set[tuple[str, str]]:
    """Of names with their headings, those that shorten to the same as another."""
    alike = defaultdict(set)
    for heading, name in names:
        if width_of(name) > width:
            alike[heading, shorten(name, width)].add((heading, name))
    return {each for group in alike.values() if len(group) > 1 for each in group}


def _without_its_middle(text: str, room: int, ellipsis: str) -> str:
    """A number stays or goes whole: a part of one would read as another."""
    start = _fitting(text, room // 3)
    stop = len(text) - _fitting(text[::-1], room - room // 3)
    for number in _NUMBER.finditer(text):
        if number.start() < start < number.end():
            start = number.start()
        if number.start() < stop < number.end():
            stop = number.end()
    return text[:start] + ellipsis + text[stop:]


def _fitting(text: str, room: int) -> int:
    """How many of its first letters fit."""
    return next(count for count in range(room, -1, -1) if width_of(text[:count]) <= room)
