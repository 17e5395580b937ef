"""TensorFlow's names for shards: PREFIX-00000-of-00002, and the pattern PREFIX-?????-of-00002."""

from __future__ import annotations

import re

MAX_SHARDS = 99_999

_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})", re.DOTALL)
_PATTERN = re.compile(r"(.*)-\?{5}-of-([0-9]{5}|\?{5})", re.DOTALL)


def shards(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}-{number:05}-of-{count:05}" for number in range(count))


def pattern(prefix: str, count: int) -> str:
    return f"{prefix}-?????-of-{count:05}"


def split_shard(name: str) -> tuple[str, int] | None:
    """The prefix and the size of the set, if ``name`` is like a shard's."""
    match = _SHARD.fullmatch(name)
    return (match[1], int(match[3])) if match and match[2] < match[3] else None


def split_pattern(name: str) -> tuple[str, int | None] | None:
    """The prefix and, if it is given, the size of the set that a pattern names."""
    match = _PATTERN.fullmatch(name)
    return (match[1], int(match[2]) if match[2].isdigit() else None) if match else None
