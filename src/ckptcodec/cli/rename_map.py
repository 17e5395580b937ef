"""What ``--rename`` takes: REGEX=NEW, or a file of old and new names as people really write it."""

from __future__ import annotations

import codecs
import csv
import json
import os
import re
from collections.abc import Iterable, Iterator

from ckptcodec.errors import InvalidArgumentError
from ckptcodec.tools.renaming import Rule

# A file has the one that is on most lines; of equals the first, so a name may hold a later one.
_SEPARATORS = ("\t", "->", "=>", "\N{RIGHTWARDS ARROW}", ",", ";", "=", "|", ": ", " ")
_HEADER = re.compile(r"(old|from|source|before|name|key)([ _-]?(name|key))?", re.IGNORECASE)
_QUOTES = "\"'\u201c\u201d\u2018\u2019"


def parse_argument(text: str) -> dict[str, str] | Rule:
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
        names = _collect(_json_pairs(text) if text.lstrip().startswith("{") else _line_pairs(text))
    except UnicodeDecodeError:
        raise InvalidArgumentError("this is not UTF-8 text; save it as that", file=path) from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise InvalidArgumentError(
            f"this is no list of old and new names: {error}", file=path
        ) from None
    return names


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


def _line_pairs(text: str) -> Iterator[tuple[str, str]]:
    is_first = True
    # Comments go, and so does the "sep=" line with which Excel may start.
    lines = [re.sub(r"(^|\s)#.*|^sep=.?$", "", line).strip() for line in text.splitlines()]
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines if line]
    separator = max(_SEPARATORS, key=lambda each: sum(each in line for line in bare))
    for number, line in enumerate(lines, 1):
        if not (cells := _cells(line, separator)):
            continue
        if len(cells) != 2:
            raise ValueError(f"line {number} should be OLD -> NEW, but is {line!r}")
        if not (is_first and _HEADER.fullmatch(cells[0]) and _is_title(cells[1])):
            yield cells[0], cells[1]
        is_first = False


def _cells(line: str, separator: str) -> list[str]:
    if len(separator) == 1:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    else:
        cells = line.split(separator)
    return list(filter(None, (cell.strip().strip(_QUOTES) for cell in cells)))


def _is_title(cell: str) -> bool:
    return bool(
        re.fullmatch(r"(new|to|target|after|becomes)([ _-]?(name|key))?", cell, re.IGNORECASE)
    )
