"""What ``--rename`` takes: REGEX=NEW, or a file of old and new names as people really write it.

No word of a header is looked at. The column that holds the checkpoint's own names is the old one,
and whatever stands above the first of those is a title or a header.
"""

from __future__ import annotations

import csv
import difflib
import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from itertools import dropwhile

from ckptcodec.core.dtypes import BY_NAME
from ckptcodec.errors import InvalidArgumentError, warn
from ckptcodec.storage import text
from ckptcodec.storage.address import parse
from ckptcodec.storage.paths import resolve
from ckptcodec.transform.renaming import NameTable, Substitution

_ARROWS = ("->", "=>", "\N{RIGHTWARDS ARROW}")
_OF_SPREADSHEETS = ("\t", ",", ";")
# A file has the one that sets apart most known names; of equals, the first.
_SEPARATORS = (*_ARROWS, *_OF_SPREADSHEETS, "=", "|", ": ", " ")
_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?:[^"]|"")*"')  # a note may have line breaks
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_NUMBERS = re.compile(r"\W*\d+(?:\W+\d+|x\d+)*\W*|\W+")
_FRAMEWORK = re.compile(r"^(?:(?:torch|tf|np|numpy|jnp)\.(?:Size)?|<dtype: '|TensorShape)")
_WORD = re.compile(r"\w+")

_Rows = dict[int, list[str]]  # the cells of each line, by its number


def parse_argument(given: str) -> dict[str, str] | NameTable | Substitution:
    if parse(given):
        raise InvalidArgumentError("--rename takes REGEX=NEW or a local file, and not a URL")
    if os.path.exists(given) and not os.path.isdir(given):
        content = text.read(resolve(given))
        return (
            _of_json(content, given) if content.lstrip().startswith("{") else _Table(content, given)
        )
    pattern, equals, replacement = given.rpartition("=")
    if not equals or not pattern:
        raise InvalidArgumentError(f"--rename {given}: this is neither a file nor REGEX=NEW")
    return pattern, replacement


def _of_json(content: str, file: str) -> dict[str, str]:
    try:
        pairs = json.loads(content, object_pairs_hook=list)
    except (ValueError, RecursionError) as error:
        raise _bad(str(error), file) from None
    for old in (old for old, new in pairs if not isinstance(new, str)):
        raise _bad(f"the new name of {old!r} is not text", file)
    return _collect(pairs, file)


class _Table:
    def __init__(self, content: str, file: str) -> None:
        content = _QUOTED_CELL.sub(lambda cell: " ".join(cell[0].splitlines()), content)
        # Comments go, and so does the "sep=" line with which Excel may start.
        bare = (re.sub(r"(^|\s)#.*|^sep=.?$", "", line) for line in content.splitlines())
        self._lines = {number: line for number, line in enumerate(bare, 1) if line.strip()}
        self._file = file

    def pairs(self, is_known: Callable[[str], bool], names: Collection[str]) -> dict[str, str]:
        def score(separator: str) -> tuple[int, int]:
            rows = [row for row in self._rows(separator).values() if sum(map(bool, row)) > 1]
            return sum(any(map(is_known, row)) for row in rows), len(rows) * (separator != " ")

        separator = max(_SEPARATORS, key=score)
        rows = self._rows(separator)
        width = max(map(len, rows.values()), default=0)
        counts = [sum(is_known(_at(row, i)) for row in rows.values()) for i in range(width)]
        old = 0 if separator in _ARROWS or not counts else counts.index(max(counts))

        def is_heading(number: int) -> bool:
            """A name that is only mistyped is no heading, and has to be refused."""
            cell = _at(rows[number], old)
            is_like_a_name = _is_path(cell) or difflib.get_close_matches(cell, names, 1, 0.8)
            return not (is_known(cell) or is_like_a_name)

        body = {number: rows[number] for number in list(dropwhile(is_heading, rows)) or rows}
        new = self._column_of_new_names(body, old)
        above = {n: (_at(row, old), _at(row, new)) for n, row in rows.items() if n not in body}
        like_pairs = [n for n, (a, b) in above.items() if _WORD.fullmatch(a) and b]
        for number in like_pairs:  # only the first can be the header
            if number != like_pairs[0] or _is_path(above[number][1]):
                body[number] = rows[number]
            else:
                warn(
                    f"line {number} of the rename map is taken for a header: {self._lines[number]}"
                )
        for number, row in body.items():
            is_overlong = separator not in _OF_SPREADSHEETS and len(row) > 2 and separator != "|"
            if is_overlong or not (_at(row, old) and _at(row, new)):
                line = self._lines[number]
                raise _bad(
                    f"line {number} should have an old name and a new one, but is {line!r}",
                    self._file,
                )
        found = _collect(((row[old], row[new]) for row in body.values()), self._file)
        is_either_way = (
            separator not in _ARROWS and counts[old] == counts[new] > 0 and len(body) < len(rows)
        )
        if is_either_way and found != {b: a for a, b in found.items()}:
            advice = "remove the header, and put the old names first"
            raise _bad(f"both columns hold the checkpoint's names; {advice}", self._file)
        return found

    def _column_of_new_names(self, body: _Rows, old: int) -> int:
        """The one after the old names that could hold new ones, unless only one before them can."""
        width = max(map(len, body.values()), default=0)
        columns = {i: [_at(row, i) for row in body.values()] for i in range(width)}
        olds = columns.pop(old, [])

        def fitness(column: int) -> tuple[bool, ...]:
            cells = columns[column]
            is_of_layers = all(a.startswith(f"{b}/") for a, b in zip(olds, cells, strict=True))
            are_distinct = len(set(cells)) + cells.count("") >= len(set(olds))
            return are_distinct, not is_of_layers, not all(" " in cell for cell in cells)

        of_text = [i for i, cells in columns.items() if not any(cells) or any(map(_is_text, cells))]
        fit = [i for i in of_text if fitness(i) == max(map(fitness, of_text))]
        nearest = [i for i in fit if i > old][:1] + [i for i in fit if i < old][-1:]
        new = max(nearest, key=lambda i: all(columns[i]), default=old + 1)

        def likeness(column: int) -> tuple[int, int]:
            cells = columns[column]
            return sum(map(_is_path, cells)), sum(" " not in cell for cell in cells)

        whole = [i for i in fit if i != new and all(columns[i]) and all(columns[new])]
        rivals = [i for i in whole if likeness(i) >= likeness(new)]
        if any((i > old) == (new > old) or likeness(i)[0] > likeness(new)[0] for i in rivals):
            which = " or ".join(str(i + 1) for i in sorted([new, *rivals]))
            message = f"the new names may be in column {which}; keep only one of those"
            raise _bad(message, self._file)
        if rivals:
            warn(f"column {new + 1} of the rename map is taken for the new names")
        return new

    def _rows(self, separator: str) -> _Rows:
        try:
            rows = {number: _cells(line, separator) for number, line in self._lines.items()}
        except csv.Error as error:
            raise _bad(str(error), self._file) from None
        rows = {number: row for number, row in rows.items() if any(row)}
        is_lined_up = separator == "\t" and all(sum(map(bool, row)) <= 2 for row in rows.values())
        if is_lined_up or separator not in _OF_SPREADSHEETS:  # then an empty cell holds no place
            return {number: list(filter(None, row)) for number, row in rows.items()}
        return rows


def _cells(line: str, separator: str) -> list[str]:
    if len(separator) == 1:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    else:
        cells = line.split(separator)
    return [cell.strip().removesuffix(",").strip(_QUOTES) for cell in cells]


def _is_text(cell: str) -> bool:
    """Whether it could be a name, unlike a number, a shape, a flag or a type."""
    bare = _FRAMEWORK.sub("", cell).strip("'>")
    is_value = bare in BY_NAME or bare.lower() in ("true", "false") or _NUMBERS.fullmatch(bare)
    return bool(cell) and not is_value


def _is_path(cell: str) -> bool:
    return " " not in cell and bool(re.search(r"\w[/.]\w", cell))


def _at(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _collect(pairs: Iterable[tuple[str, str]], file: str) -> dict[str, str]:
    names: dict[str, str] = {}
    for old, new in pairs:
        if names.setdefault(old, new) != new:
            raise _bad(f"it renames {old!r} both to {names[old]!r} and to {new!r}", file)
    if not names:
        raise _bad("it is empty", file)
    return names


def _bad(reason: str, file: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"this is no list of old and new names: {reason}", file=file)
