"""Printing that every command shares."""

from __future__ import annotations

import json
import os
import sys
import unicodedata
from collections.abc import Container, Sequence

import click

from ckptcodec.discovery.names import prefix_of
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.storage.local.atomic import require_replaceable
from ckptcodec.storage.store import StorePath

FOUND_SOMETHING = 1  # the exit status of a check


def require_report_path(path: str | None, *suffixes: str) -> None:
    """Fail before the work, not after it; and a slip of the hand must not cost a checkpoint."""
    if path is not None:
        require_replaceable(path)
        if os.path.isfile(path) and not path.lower().endswith(suffixes):
            message = f"this exists, and is replaced only if its name ends in {suffixes[0]}"
            raise InvalidArgumentError(message, file=path)


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey, or would not show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def is_a_choice(given: StorePath, found: StorePath) -> bool:
    """Whether a path did not itself name the checkpoint, as a folder or a state file does not."""
    return given.with_name(prefix_of(given.name)) != found.with_name(prefix_of(found.name))


def note_choice(given: StorePath, found: StorePath) -> None:
    """For a command whose JSON has no place for it."""
    if is_a_choice(given, found):
        note(f"note: this is of {found}")


def print_json(document: object) -> None:
    print(json.dumps(document, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]], right: Container[int], header: bool = True) -> None:
    """Align ``rows``, the columns in ``right`` to the right. Nothing is wrapped or cut short."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = []
        for column, cell in enumerate(row):
            padding = " " * (widths[column] - _width(cell))
            padded.append(padding + cell if column in right else cell + padding)
        lines.append("  ".join(padded).rstrip())
    if header and sys.stdout.isatty():
        lines[0] = click.style(lines[0], bold=True)
    print("\n".join(lines))


def size(nbytes: int) -> str:
    if nbytes < 1024:
        return f"{nbytes} B"
    for power, unit in enumerate(("KiB", "MiB", "GiB", "TiB", "PiB"), 1):
        if nbytes < 1024**power * 20479 // 20:  # from 1023.95 it would round to 1024.0
            return f"{nbytes / 1024**power:.1f} {unit}"
    return f"{nbytes >> 60} EiB"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.category(c) in ("Mn", "Me") for c in text)
