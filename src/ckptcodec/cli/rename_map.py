"""What ``--rename`` takes: REGEX=NEW, or a file of old and new names as people really write it."""

from __future__ import annotations

import codecs
import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ckptcodec.errors import InvalidArgumentError, warn
from ckptcodec.storage.address import parse
from ckptcodec.tools.renaming import EitherWay, Rule

# A file has the one that is on most lines; of equals the first, so a name may hold a later one.
_SEPARATORS = ("\t", "->", "=>", "\N{RIGHTWARDS ARROW}", ",", ";", "=", "|", ": ", " ")
_OF_SPREADSHEETS = ("\t", ",", ";")
# The titles of the two columns, the surest first. No tensor is likely to be called so.
_NAME = "(?: .+|[_-]?(?:tensor_|variable_)?(?:name|key)s?)?"
_OLD = (
    f"(?:old|from|source|src|before|original|current){_NAME}",
    "(?:tensor |variable )?(?:name|key)",
    "tensor|variable",
)
_NEW = (f"(?:new|to|target|destination|dst|after|becomes|renamed?){_NAME}",)
# Two such titles do not say which is the old side.
_FRAMEWORK = f"(?:tf[12]?|tensorflow|keras|(?:py)?torch|pt|jax|flax|onnx|hf|hugging ?face){_NAME}"
# A title such as "New shape" is not that of names.
_OTHER_FACT = re.compile(r"\b(?:shape|d?type|size|dim|rank|note|comment)s?\b")
_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?:[^"]|"")*"')  # a note may have line breaks
_MAX_TITLE = 10  # lines above a header
_QUOTES = "\"'\u201c\u201d\u2018\u2019"


def parse_argument(text: str) -> dict[str, str] | Rule:
    if parse(text):
        raise InvalidArgumentError("--rename takes REGEX=NEW or a local file, and not a URL")
    if os.path.exists(text) and not os.path.isdir(text):
        return read(text)
    pattern, equals, replacement = text.rpartition("=")
    if not equals or not pattern:
        raise InvalidArgumentError(f"--rename {text}: this is neither a file nor REGEX=NEW")
    return pattern, replacement


def read(path: str) -> dict[str, str]:
    """A JSON object, or a line for each pair."""
    with open(path, "rb") as file:
        data = file.read()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
        return _collect(_json_pairs(text)) if text.lstrip().startswith("{") else _of_lines(text)
    except UnicodeDecodeError:
        raise InvalidArgumentError("this is not UTF-8 text; save it as that", file=path) from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise InvalidArgumentError(
            f"this is no list of old and new names: {error}", file=path
        ) from None


def _collect(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    names: dict[str, str] = {}
    for old, new in pairs:
        if names.setdefault(old, new) != new:
            raise ValueError(f"it renames {old!r} both to {names[old]!r} and to {new!r}")
    if not names:
        raise ValueError("it is empty")
    return names


def _json_pairs(text: str) -> Iterator[tuple[str, str]]:
    for old, new in json.loads(text, object_pairs_hook=list):
        if not isinstance(new, str):
            raise ValueError(f"the new name of {old!r} is not text")
        yield old, new


class _Header(NamedTuple):
    line: int
    separator: str
    old: int  # the position of the column
    new: int
    titles: int  # how many it has
    is_either_way: bool = False


def _of_lines(text: str) -> dict[str, str]:
    text = re.sub(r"(?im)^#(?=[,;].*\b(old|from))", "row", text)  # a header, and no comment
    text = _QUOTED_CELL.sub(lambda cell: " ".join(cell[0].splitlines()), text)
    # Comments go, and so does the "sep=" line with which Excel may start.
    bare = (re.sub(r"(^|\s)#.*|^sep=.?$", "", line) for line in text.splitlines())
    lines = {number: line for number, line in enumerate(bare, 1) if line.strip()}
    header = _find_header(lines)
    names = _collect(_pairs_under(header, lines) if header else _pairs_without_header(lines))
    return EitherWay(names) if header and header.is_either_way else names


def _find_header(lines: dict[int, str]) -> _Header | None:
    """One that goes either way may be only a title, as "TF -> PyTorch" often is."""

    def has_columns_under(header: _Header) -> bool:
        below = (line for number, line in lines.items() if number > header.line)
        widths = (sum(map(bool, _cells(line, header.separator))) for line in below)
        return next(filter(None, widths), None) != 1

    found = sorted(_possible_headers(lines), key=lambda header: header.is_either_way)
    return next((h for h in found if not h.is_either_way or has_columns_under(h)), None)


def _possible_headers(lines: dict[int, str]) -> Iterator[_Header]:
    """Above one there may be a title, but nothing that looks like a pair of names."""
    first_lines = list(lines.items())[:_MAX_TITLE]
    for separator in _SEPARATORS:
        for number, line in first_lines:
            cells = _cells(line, separator)
            filled = list(filter(None, cells))
            is_a_sentence = separator == " " and len(filled) > 2
            if not is_a_sentence and (header := _as_header(number, separator, cells)):
                yield header
            elif len(filled) == 2 and not re.search(r" |:$", filled[0]):
                break


def _as_header(line: int, separator: str, cells: list[str]) -> _Header | None:
    titles = ["" if _OTHER_FACT.search(cell) else cell for cell in map(str.lower, cells)]
    old, new, width = _positions(_OLD, titles), _positions(_NEW, titles), sum(map(bool, cells))
    if old and new:
        return _Header(line, separator, old[0], new[0], width)
    sides = set(_positions([_OLD[0], *_NEW], titles)[:1])
    for patterns in ([_FRAMEWORK], [*_OLD[1:], ".+ names?"]):  # the surer first
        sides.update(_positions(patterns, titles))
        if len(sides) == 2:
            return _Header(line, separator, min(sides), max(sides), width, is_either_way=True)
    return None


def _positions(patterns: Sequence[str], titles: list[str]) -> list[int]:
    return [i for each in patterns for i, title in enumerate(titles) if re.fullmatch(each, title)]


def _pairs_under(header: _Header, lines: dict[int, str]) -> Iterator[tuple[str, str]]:
    for number, line in lines.items():
        cells = _cells(line, header.separator)
        filled = list(filter(None, cells))
        if number <= header.line or not filled:
            continue
        old, new = (cells[i] if i < len(cells) else "" for i in (header.old, header.new))
        if header.titles == len(filled) == 2:  # it may have been lined up with several tabs
            old, new = filled if header.old < header.new else filled[::-1]
        is_overlong = len(filled) > header.titles and header.separator not in _OF_SPREADSHEETS
        if is_overlong or not (old and new):
            raise _bad_line(number, line)
        yield old, new


def _pairs_without_header(lines: dict[int, str]) -> Iterator[tuple[str, str]]:
    unquoted = [re.sub(r'"[^"]*"', "", line.strip()) for line in lines.values()]
    counted = unquoted[1:] if len(unquoted) > 2 else unquoted  # the first may be a title
    separator = max(_SEPARATORS, key=lambda each: sum(each in line for line in counted))
    split = ((n, list(filter(None, _cells(line, separator)))) for n, line in lines.items())
    rows = {number: cells for number, cells in split if cells}

    if len(rows) > 1 and _is_title(rows[first := min(rows)], separator):
        warn(f"line {first} of the rename map is taken for a title: {lines[first]!r}")
        del rows[first]
    if separator in _OF_SPREADSHEETS and any(len(cells) > 2 for cells in rows.values()):
        body = {number: lines[number] for number in rows}
        yield from _pairs_under(_assumed_header(body, separator), body)
        return
    for number, cells in rows.items():
        if len(cells) != 2:
            raise _bad_line(number, lines[number])
        yield cells[0], cells[1]


def _assumed_header(lines: dict[int, str], separator: str) -> _Header:
    """The names are in the first two columns that have more than numbers."""
    columns = list(zip_longest(*(_cells(line, separator) for line in lines.values()), fillvalue=""))
    of_text = [i for i, cells in enumerate(columns) if not all(c.isdecimal() for c in cells if c)]
    if len(of_text) < 2:
        raise ValueError("it has no two columns of names; put a header such as old,new above them")
    old, new = of_text[:2]
    warn(
        f"the rename map has no header, so column {old + 1} is taken for the old names and "
        f"column {new + 1} for the new"
    )
    return _Header(0, separator, old, new, len(columns))


def _is_title(cells: list[str], separator: str) -> bool:
    """One with a slash is more likely a name whose partner was forgotten."""
    is_no_pair = len(cells) == 1 or (separator == " " and len(cells) > 2)
    return is_no_pair and "/" not in "".join(cells)


def _cells(line: str, separator: str) -> list[str]:
    if separator not in _OF_SPREADSHEETS:  # where an empty cell keeps the others in their columns
        line = line.strip()
    if len(separator) == 1:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    else:
        cells = line.split(separator)
    return [cell.strip().strip(_QUOTES) for cell in cells]


def _bad_line(number: int, line: str) -> ValueError:
    return ValueError(f"line {number} should have an old name and a new one, but is {line!r}")
