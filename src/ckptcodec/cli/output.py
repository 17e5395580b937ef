"""Printing that every command shares."""

from __future__ import annotations

import os
import sys

from ckptcodec.cli.listings import JsonList, to_json
from ckptcodec.core.text import count as count
from ckptcodec.core.text import printable as printable
from ckptcodec.core.text import size as size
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
    """Among a dict's values there may be a ``JsonList``."""
    if not isinstance(document, dict):
        print(to_json(document))
        return
    print("{", end="")
    for number, (key, value) in enumerate(document.items()):
        print(", " if number else "", to_json(key), ": ", sep="", end="")
        if isinstance(value, JsonList):
            value.print()
        else:
            print(to_json(value), end="")
    print("}")
