"""The tools: diff's speed on `dense`, and each one's memory on a checkpoint of 4 GB."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ckptcodec as cc
from scripts.bench.timing import medians
from scripts.bench.workloads import WORKLOADS

# The command, which then prints the most memory that it ever had resident.
MEASURED = """
import atexit, sys
from ckptcodec.cli import main
from scripts.bench.memory import status
atexit.register(lambda: print(status("VmHWM") / 1024, file=sys.stderr))
main()
"""


def diff_and_load(folder: Path, rounds: int) -> dict[str, float]:
    arrays = WORKLOADS["dense"]()
    paths = [cc.save(folder / name, arrays) for name in ("one", "other")]
    jobs = {"diff": lambda: cc.diff(*paths), "load both": lambda: list(map(cc.load, paths))}
    return medians(jobs, rounds)


def write_large(path: Path, gigabytes: int, seed: int) -> str:
    """One tensor of 1 GB, and the rest in tensors of 250 MB."""
    values = np.random.default_rng(seed).standard_normal(62_500_000, np.float32)
    tensors = {f"t{i:02}": values for i in range(4 * (gigabytes - 1))}
    largest = np.broadcast_to(values, (4, values.size))
    return cc.save(path, tensors | {"largest": largest}, "bundle", durable=False)


def commands(folder: Path) -> Iterator[tuple[str, float, float]]:
    """Each command, with its seconds and the peak MiB of its whole process."""
    for seed, name in enumerate("ab"):
        write_large(folder / name, 4, seed)
    for line in (
        "verify a",
        "stats a",
        "diff a b",
        "convert a out.safetensors",
        "convert a out --format v3 --cast float16",
        "average a b out",
    ):
        words = [
            str(folder / w) if w in ("a", "b") or w.startswith("out") else w for w in line.split()
        ]
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", MEASURED, *words], capture_output=True, text=True
        )
        assert done.returncode == line.startswith("diff"), done.stderr
        yield line, time.perf_counter() - start, float(done.stderr)
        for file in folder.glob("out*"):
            file.unlink()
