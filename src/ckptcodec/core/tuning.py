"""How many threads read, and how much at a time: from arguments, the environment or the machine."""

from __future__ import annotations

import operator
import os

from ckptcodec.errors import InvalidArgumentError

VARIABLE = "CKPTCODEC_TUNING"

_MAX_THREADS = 8  # memory bandwidth runs out before cores do, and each thread has buffers
_MINIMUMS = {"threads": 1, "read_size": 4096}


def usable_cores() -> int:
    return (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ) or 1


def thread_count(wanted: int | None, *, is_remote: bool = False) -> int:
    """Threads that wait for a server need no cores."""
    default = _MAX_THREADS if is_remote else min(usable_cores(), _MAX_THREADS)
    return _option("threads", wanted) or default


def read_size(wanted: int | None) -> int | None:
    """None leaves it to the kind of storage."""
    return _option("read_size", wanted)


def _option(name: str, wanted: int | None) -> int | None:
    value = _from_environment().get(name) if wanted is None else operator.index(wanted)
    if value is not None and value < _MINIMUMS[name]:
        raise InvalidArgumentError(f"{name} must be at least {_MINIMUMS[name]}, not {value}")
    return value


def _from_environment() -> dict[str, int]:
    text = os.environ.get(VARIABLE, "")
    pairs = [item.partition("=")[::2] for item in text.replace(" ", "").split(",") if item]
    if not all(name in _MINIMUMS and value.isdecimal() for name, value in pairs):
        raise InvalidArgumentError(
            f"{VARIABLE} must be like threads=8,read_size=4194304, not {text!r}"
        )
    return {name: int(value) for name, value in pairs}
