"""What it costs to do without the C module."""

from __future__ import annotations

from pathlib import Path
from unittest import mock

import ckptcodec as cc
from ckptcodec.wire import native
from scripts.bench.timing import Job, clearing, medians
from scripts.bench.workloads import WORKLOADS


def slowdowns(folder: Path, rounds: int) -> dict[str, float]:
    """For each job, its time without the C module over its time with it."""
    arrays, out = WORKLOADS["many"](), folder / "out"
    many = cc.save(folder / "many", arrays, "bundle")
    dense = cc.save(folder / "dense", WORKLOADS["dense"](), "bundle")
    half = cc.save(folder / "half", WORKLOADS["half"](), "v3")
    jobs: dict[str, Job] = {
        "dense load": lambda: cc.load(dense),
        "half v3 load": lambda: cc.load(half),
        "many load": lambda: cc.load(many),
        "many save": lambda: cc.save(out, arrays, "bundle", durable=False),
        "dense `stats`": lambda: cc.stats(dense),
        "many `stats`": lambda: cc.stats(many),
    }
    found = {}
    for label, job in jobs.items():
        sides = {"with": job, "without": mock.patch.object(native, "is_in_use", False)(job)}
        times = medians(sides, rounds, clearing(folder))
        found[label] = times["without"] / times["with"]
    return found
