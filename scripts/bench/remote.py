"""The tools beside `load`, on a web server on loopback that takes 50 ms to start each reply."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

import ckptcodec as cc
from scripts.bench.timing import clearing, medians
from scripts.bench.workloads import WORKLOADS

DELAY = 0.05  # seconds


def rows(
    folder: Path, workloads: Collection[str], rounds: int
) -> Iterator[tuple[str, float, float]]:
    """A job, its seconds, and how many times `load`'s that is."""
    words = [sys.executable, "-m", "scripts.bench.remote", folder]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        root, out = server.stdout.readline().strip(), folder / "out.safetensors"
        for workload in (name for name in ("dense", "many") if name in workloads):
            cc.save(folder / workload, WORKLOADS[workload](), "bundle")
            url = f"{root}/{workload}"
            assert not cc.diff(url, folder / workload).summary.has_changes()
            jobs = {
                "load": lambda url=url: cc.load(url),
                "verify": lambda url=url: cc.verify(url),
                "stats": lambda url=url: cc.stats(url),
                "convert": lambda url=url: cc.convert(url, out),
            }
            times = medians(jobs, rounds, clearing(folder))
            for job, seconds in times.items():
                yield f"{workload} `{job}`", seconds, seconds / times["load"]


if __name__ == "__main__":  # the server, in a process of its own, until its input closes
    from tests.servers.web import serving_files

    with serving_files(Path(sys.argv[1]), DELAY) as serving:
        print(serving.url, flush=True)
        sys.stdin.read()
