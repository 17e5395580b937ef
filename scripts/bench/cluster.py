"""convert and diff of a checkpoint of 8 GB, on Dask workers that are limited to 1 GiB each."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

from distributed import Client, LocalCluster

import ckptcodec as cc
from scripts.bench.memory import status
from scripts.bench.tools import write_large


def jobs(folder: Path) -> Iterator[tuple[str, float, float]]:
    """Each job, with its seconds and the peak MiB of the largest worker so far."""
    source, target = write_large(folder / "source", 8, 0), folder / "target"
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GiB", "host": "127.0.0.1"}
    with LocalCluster(**options, dashboard_address=None) as cluster, Client(cluster) as client:
        workers = client.run(status, "VmHWM").keys()

        def measured(label: str, start: float) -> tuple[str, float, float]:
            peaks = client.run(status, "VmHWM")
            assert peaks.keys() == workers, "a worker was restarted"
            return label, time.perf_counter() - start, max(peaks.values()) / 1024

        start = time.perf_counter()
        path = cc.convert(source, target, "v3", shards=8, executor=client).path
        yield measured("convert to 8 shards of v3", start)
        start = time.perf_counter()
        assert not cc.diff(source, path, executor=client).summary.has_changes()
        yield measured("diff of the two", start)
