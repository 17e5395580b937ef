"""Timing jobs side by side on a noisy machine."""

from __future__ import annotations

import gc
import os
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

Job = Callable[[], object]


def medians(
    jobs: Mapping[str, Job],
    rounds: int,
    before: Job = gc.collect,
    warm: int = 1 << 30,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Run the jobs in turn, in rotating order, after one round that does not count.

    ``warm`` bytes are touched and freed before each. A hypervisor may take back memory that lies
    free for a second or two, and whoever touched it next would be charged several times over.
    """
    times: dict[str, list[float]] = {name: [] for name in jobs}
    names = list(jobs)
    for turn in range(rounds + 1):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            before()
            np.ones(warm, np.uint8)
            start = clock()
            result = jobs[name]()
            times[name].append(clock() - start)
            del result  # freeing it is not part of the time
    return {name: statistics.median(found[1:]) for name, found in times.items()}


def clearing(folder: Path) -> Job:
    """What goes before a job that writes files whose names start with "out"."""

    def clear() -> None:
        for file in folder.glob("out*"):
            file.unlink()
        os.sync()
        gc.collect()

    return clear


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e3:,.{int(seconds < 0.01)}f} ms"
