"""Printing that every command shares: notes, JSON and the progress bar."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ckptcodec.cli import terminal
from ckptcodec.cli.listings import JsonList, to_json
from ckptcodec.core.text import count as count
from ckptcodec.core.text import printable as printable
from ckptcodec.core.text import size as size
from ckptcodec.discovery.names import prefix_of
from ckptcodec.storage.store import StorePath

FOUND_SOMETHING = 1  # the exit status of a check
FAILED = 2
#: Parts of the arguments that no message may repeat, whichever library words it.
SECRETS: list[str] = []


def note(message: str) -> None:
    """Print to standard error, without any secret that the command was given."""
    for secret in SECRETS:
        for spelling in (secret, repr(secret)[1:-1]):
            message = message.replace(spelling, "")
    text = printable(message)
    print(terminal.wrapped(text) if sys.stderr.isatty() else text, file=sys.stderr)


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


@contextmanager
def bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Gives what a tool takes as ``progress``. The bar vanishes when the job is done."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn(label),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, markup=False, highlight=False, emoji=False),
        transient=True,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(label, total=None)
        yield lambda done, total: display.update(task, completed=done, total=total)
