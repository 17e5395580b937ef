"""Names and sizes, as people are shown them."""

from __future__ import annotations

from functools import lru_cache


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey, or would not show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@lru_cache(maxsize=1024)
def size(nbytes: int) -> str:
    if nbytes < 1024:
        return f"{nbytes} B"
    for power, unit in enumerate(("KiB", "MiB", "GiB", "TiB", "PiB"), 1):
        if nbytes < 1024**power * 20479 // 20:  # from 1023.95 it would round to 1024.0
            return f"{nbytes / 1024**power:.1f} {unit}"
    return f"{nbytes >> 60} EiB"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
