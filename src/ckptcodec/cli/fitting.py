"""Printing a table within the terminal's width.

It gives up no more than it has to, in this order: the ending of TF2's keys, columns that say
nothing, the room for long names, and then the columns of least worth. A name that has become just
like another is given again under its row.

A row is kept as one string with tabs between its cells, as there may be a million.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter

from ckptcodec.cli import terminal
from ckptcodec.cli.column import Column
from ckptcodec.cli.terminal import width_of
from ckptcodec.core import folding
from ckptcodec.variables import keys
from ckptcodec.variables.variable import is_default_name

_GAP = "  "
_UNDER = "    "  # the indent of what goes under a row
# To recognise a name by. A wider column is narrowed before another is dropped.
_ENOUGH, _ENOUGH_UNDER_A_HEADING = 44, 28
_ENOUGH_FOR_SHAPES = 36
_LEAST = 8
INDENT = "  "  # of a name under a heading

_DIGIT = re.compile("[0-9]")
_NUMBER = re.compile(r"-?[0-9]+(?:[.,][0-9]+)*(?:e[-+]?[0-9]+)?")


def print_fitted(columns: Sequence[Column], rows: list[str], *, is_by_name: bool) -> None:
    room, remarks = terminal.width(), []
    if _total(_widths(columns, rows)) > room and any(keys.VALUE in row for row in rows):
        rows = [row.replace(keys.VALUE, "") for row in rows]
        remarks.append(f"Keys are shown without their ending, {keys.VALUE}.")
    has_variables = columns[-1].kind == "variable" and any(_cells(rows, -1))
    if has_variables and _total(_widths(columns, rows)) > room:
        by_key, rows = rows, _by_variable(rows)
        if list(_cells(rows, 0)) != list(_cells(by_key, 0)):
            remarks.append("A variable with a name of its own is shown by that.")
        else:
            remarks.append("There is no room for the variables' own names.")
    if is_by_name:
        rows.sort(key=lambda row: folding.natural_key(row.partition("\t")[0]))

    wanted = _widths(columns, rows)
    if _total(wanted) > room:  # a remark can go under its row, so it gives way at no loss
        wanted |= {i: len(columns[i].title) for i in wanted if columns[i].kind == "remark"}
    enough = _ENOUGH_UNDER_A_HEADING if is_by_name else _ENOUGH
    widths = _narrowed(columns, _kept(columns, rows, wanted, room, enough), room)
    if dropped := [i for i in wanted if i not in widths and any(_cells(rows, i))]:
        titles = ", ".join(columns[i].title.upper() for i in dropped)
        remarks.append(f"There is no room for {titles}.")
    if remarks or any(width < wanted[i] for i, width in widths.items()):
        remarks.append("Piped output is whole.")
    _print(columns, rows, widths, is_by_name)
    if remarks and columns[0].title:
        terminal.say(" ".join(remarks), "dim")


def _cells(rows: list[str], position: int) -> Iterator[str]:
    return (row.split("\t")[position] for row in rows)


def _widths(columns: Sequence[Column], rows: list[str]) -> dict[int, int]:
    """By position, of the columns that have a title or a cell."""
    of_cells = [0] * len(columns)
    for row in rows:
        of_cells = list(map(max, of_cells, map(terminal.width_of, row.split("\t"))))
    found = (max(w, len(column.heading(w))) for column, w in zip(columns, of_cells, strict=True))
    return {position: width for position, width in enumerate(found) if width}


def _total(widths: dict[int, int]) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1)


def _limited(columns: Sequence[Column], widths: dict[int, int], limit: int) -> dict[int, int]:
    return {
        i: min(width, max(limit, _ENOUGH_FOR_SHAPES) if columns[i].kind == "shape" else limit)
        for i, width in widths.items()
    }


def _by_variable(rows: list[str]) -> list[str]:
    """With the last cell emptied, and put in the place of the first if it tells the row apart."""
    uses = Counter(_cells(rows, -1))

    def relabelled(row: str) -> str:
        key, *cells, variable = row.split("\t")
        is_telling = variable and uses[variable] == 1 and not is_default_name(variable)
        return "\t".join([variable if is_telling else key, *cells, ""])

    return list(map(relabelled, rows))


def _kept(
    columns: Sequence[Column], rows: list[str], widths: dict[int, int], room: int, enough: int
) -> dict[int, int]:
    worths = {i: worth for i in widths if (worth := columns[i].worth) is not None}
    best_first = sorted(worths, key=worths.__getitem__, reverse=True)
    wanted = dict(widths)
    for i in reversed(best_first):
        if _total(wanted) > room and all(c in ("", columns[i].usual) for c in _cells(rows, i)):
            del wanted[i]
    kept = {i: width for i, width in wanted.items() if i not in worths}
    for i in best_first:
        if i in wanted and _total(_limited(columns, kept | {i: wanted[i]}, enough)) <= room:
            kept[i] = wanted[i]
    return dict(sorted(kept.items()))


def _narrowed(columns: Sequence[Column], widths: dict[int, int], room: int) -> dict[int, int]:
    """The widest columns give way."""
    ever_narrower = (_limited(columns, widths, limit) for limit in range(room, _LEAST, -1))
    fitting = (each for each in ever_narrower if _total(each) <= room)
    return next(fitting, _limited(columns, widths, _LEAST))


def _print(
    columns: Sequence[Column], rows: list[str], widths: dict[int, int], is_by_name: bool
) -> None:
    headings = [""] * len(rows)
    if is_by_name:
        headings = _headings(list(_cells(rows, 0)), widths[0])
    rows = [
        INDENT + row.removeprefix(heading) if heading else row
        for row, heading in zip(rows, headings, strict=True)
    ]
    unclear = {
        i: confusable(zip(headings, _cells(rows, i), strict=True), width)
        for i, width in widths.items()
    }

    if columns[0].title:
        _print_line(columns, [column.title.upper() for column in columns], widths, "bold")
    for row, heading, above in zip(rows, headings, ["", *headings], strict=False):
        if heading and heading != above:
            terminal.echo(shorten(heading, terminal.width()), "cyan")
        cells, beneath = row.split("\t"), []
        for i, width in widths.items():
            if columns[i].kind == "remark" and terminal.width_of(cells[i]) > width:
                beneath.append(cells[i])
                cells[i] = ""
            elif (heading, cells[i]) in unclear[i]:
                beneath.append(shorten(cells[i].strip(), terminal.width() - len(_UNDER)))
        _print_line(columns, cells, widths)
        for text in beneath:
            terminal.say(_UNDER + text, "dim")


def _print_line(
    columns: Sequence[Column], cells: list[str], widths: dict[int, int], style: str | None = None
) -> None:
    padded = []
    for i, width in widths.items():
        cell = shorten(cells[i], width)
        gap = " " * (width - terminal.width_of(cell))
        shown = terminal.styled(cell, style or columns[i].style(cells[i])) if cell else ""
        padded.append(gap + shown if columns[i].kind == "number" else shown + gap)
    terminal.echo(_GAP.join(padded).rstrip())


def _headings(names: list[str], width: int) -> list[str]:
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
    return next(
        count
        for count in range(max(room, 0), -1, -1)
        if width_of(text[:count]) <= room or not count
    )
