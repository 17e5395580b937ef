"""The names of shards.

PREFIX-00000-of-00002               TensorFlow's, counted from 0
PREFIX-?????-of-00002               its pattern for the set
PREFIX-00001-of-00002.safetensors   transformers', which are usually counted from 1
"""

from __future__ import annotations

import re
from collections.abc import Callable

from ckptcodec.core import patterns

MAX_SHARDS = 99_999

_SHARD = patterns.lazy(r"(.*)-([0-9]{5})-of-([0-9]{5})", re.DOTALL)
_SUFFIXED = patterns.lazy(r"(.*)-([0-9]{5}|\?{5})-of-(?!00000)([0-9]{5})(\.safetensors)", re.DOTALL)
_PATTERN = patterns.lazy(r"(.*)-\?{5}-of-([0-9]{5}|\?{5})", re.DOTALL)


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


def suffixed_pattern(name: str) -> str | None:
    """The pattern of the set, if ``name`` is that or is the name of a shard of transformers'."""
    match = _SUFFIXED.fullmatch(name)
    return pattern(match[1], int(match[3])) + match[4] if match else None


def suffixed_shards(name: str, exists: Callable[[str], bool]) -> list[str]:
    """All the shards that a ``suffixed_pattern`` stands for, whether or not they are there."""
    match = _SUFFIXED.fullmatch(name)
    assert match is not None
    every = [f"{match[1]}-{n:05}-of-{match[3]}{match[4]}" for n in range(int(match[3]) + 1)]
    if not exists(every[0]):
        return every[1:]
    return every if exists(every[-1]) else every[:-1]
