"""The tools: diff's speed on `dense`, and each one's memory on a checkpoint of 4 GB."""

from __future__ import annotations

import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import ckptcodec as cc
from ckptcodec.metrics import hooks
from scripts.bench.timing import medians
from scripts.bench.workloads import WORKLOADS

COMMANDS = (
    "verify a",
    "stats a",
    "diff a b",
    "convert a out.safetensors",
    "convert a out --format v3 --cast float16",
    "average a b out",
    "merge a b out --on-conflict last",
)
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


def cost_of_profiling(folder: Path, rounds: int) -> dict[str, float]:
    """A load of `dense` with a profile and without, and the part of the latter that is hooks."""
    path = cc.save(folder / "profiled", WORKLOADS["dense"]())

    def on() -> object:
        with cc.profile():
            return cc.load(path)

    with cc.profile() as counted, mock.patch.object(hooks, "transfer", wraps=hooks.transfer) as t:
        cc.load(path)
    # The cost when off is far below the noise, so it is worked out: calls times the cost of one.
    calls = t.call_count + 2 * len(counted.operations)  # each has a lookup in the cache too
    each = timeit.timeit("with hook('read', tensor=1): pass", globals={"hook": hooks.operation})
    found = medians({"off": lambda: cc.load(path), "on": on}, 20 * rounds, warm=0)
    return found | {"hooks": calls * each / 1e6}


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
    for line in COMMANDS:
        yield line, *run_command(folder, line)


def run_command(folder: Path, line: str) -> tuple[float, float]:
    """The seconds and the peak MiB. The words a, b and out are files in ``folder``."""
    words = [str(folder / w) if w.split(".")[0] in ("a", "b", "out") else w for w in line.split()]
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", MEASURED, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    seconds = time.perf_counter() - start
    assert done.returncode == line.startswith("diff"), done.stderr
    for file in folder.glob("out*"):
        file.unlink()
    return seconds, float(done.stderr.splitlines()[-1])
