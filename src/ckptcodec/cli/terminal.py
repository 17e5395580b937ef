"""Standard output as a terminal: its width, its colours and how wide text is on it."""

from __future__ import annotations

import os
import re
import sys
import unicodedata
from functools import cache

from ckptcodec.core import folding, patterns
from ckptcodec.core.text import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_OF_ONE_COLUMN = patterns.lazy("[ -~\N{LOWER ONE EIGHTH BLOCK}-\N{FULL BLOCK}]*")


def is_in_use() -> bool:
    return sys.stdout.isatty()


def width() -> int:
    import shutil  # which brings three compressors with it

    return shutil.get_terminal_size().columns


def has_unicode() -> bool:
    return (sys.stdout.encoding or "").lower().startswith("utf")


def name_order(name: str) -> str:
    """A key that sorts naturally for people, and as ever for programs."""
    return folding.natural_key(name) if is_in_use() else name


def styled(text: str, style: str | None) -> str:
    """``style`` is "bold", "dim" or a colour. Print the result with ``echo``."""
    is_plain = not is_in_use() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if is_plain or not style:
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def echo(text: str, style: str | None = None) -> None:
    if sys.platform == "win32":
        import click

        click.echo(styled(text, style), sys.stdout)  # which translates colours for the console
    else:
        print(styled(text, style), flush=True)


def say(sentence: str, style: str | None = None) -> None:
    """On a terminal it is wrapped between words, so that no number is broken."""
    echo(wrapped(printable(sentence)) if is_in_use() else printable(sentence), style)


def wrapped(text: str) -> str:
    """For a terminal. A command to copy, which ends a message, stays on one line."""
    words, *command = re.split(r"(?<=(?: run| try|with|read):) (?=[a-z])", text, maxsplit=1)
    return "\n  ".join([_wrapped(words, width()), *command])


def _wrapped(text: str, room: int) -> str:
    """textwrap would take a wide letter for one column."""
    indent = " " * (len(text) - len(text.lstrip(" ")))
    first, *words = text.lstrip(" ").split(" ")
    lines = [indent + first]
    for word in words:
        if width_of(f"{lines[-1]} {word}") <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(f"{indent}  {word}")
    return "\n".join(lines)


def is_one_column_a_letter(text: str) -> bool:
    """True for ASCII and for the bars of a histogram, which are all that a long table often has."""
    return text.isascii() or bool(_OF_ONE_COLUMN.fullmatch(text))


def width_of(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_width_of_letter, text))


@cache
def _width_of_letter(letter: str) -> int:
    is_wide = unicodedata.east_asian_width(letter) in "WF"
    return 1 + is_wide - (unicodedata.category(letter) in ("Mn", "Me"))
