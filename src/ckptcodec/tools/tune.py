"""Finding the thread count and the read size that suit the storage that a checkpoint is on."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.core import parallel
from ckptcodec.core.lazy_numpy import np
from ckptcodec.core.regions import Region
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.metrics.profile import profile
from ckptcodec.metrics.records import PipelinePerformanceMetrics
from ckptcodec.storage.address import StorageOptions, addressed
from ckptcodec.storage.paths import AnyPath
from ckptcodec.storage.source import CHUNK
from ckptcodec.tensors.reader import RunReader
from ckptcodec.tensors.stored import StoredTensor

_ROUNDS = 2  # of which the faster counts
_AS_GOOD = 0.95  # a trial this close to the fastest wins if it asks for less


@dataclass(frozen=True)
class TuneTrial:
    threads: int
    read_size: int
    metrics: PipelinePerformanceMetrics


@dataclass(frozen=True)
class TuneReport:
    trials: list[TuneTrial]
    #: What a reader with the fewest threads spent most of its time on.
    bound: Literal["io", "cpu"]
    #: The best, for ``open(path, **options)``; and the same for CKPTCODEC_TUNING.
    options: dict[str, int]
    environment: str


def tune(
    path: AnyPath,
    threads: Iterable[int] = (1, 2, 4, 8, 16, 32),
    read_sizes: Iterable[int] = (256 << 10, CHUNK, 16 << 20),
    *,
    max_bytes: int = 256 << 20,
    cold: bool = True,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> TuneReport:
    """Read up to ``max_bytes`` with each count of threads, and then the best with each size.

    With ``cold``, the files are dropped from the page cache first, so that the storage is measured.
    """
    counts, sizes = sorted(set(threads)), sorted(set(read_sizes))
    if not counts or not sizes or max_bytes < 1:
        raise InvalidArgumentError("there is nothing to try")
    sizes.insert(0, sizes.pop(len(sizes) // 2))  # the middle one is the one to start with
    with Checkpoint(addressed(path, storage_options)) as checkpoint:
        sample = _sample(checkpoint, max_bytes)
        files, again = checkpoint.files, checkpoint._arguments[0]
    if not sample:
        raise InvalidArgumentError("it has no numbers to read", file=files[0])
    meter = Meter(progress, len(counts) + len(sizes) - 1)
    np.empty(0)  # or the first trial would pay for the import

    def trial(count: int, size: int) -> TuneTrial:
        with Checkpoint(again, True, count, read_size=size) as checkpoint:
            rounds = [_time(checkpoint, sample, files if cold else ()) for _ in range(_ROUNDS)]
        meter.advance(1)
        return TuneTrial(count, size, max(rounds, key=lambda metrics: metrics.throughput or 0))

    trials = [trial(count, sizes[0]) for count in counts]
    count = _best(trials).threads
    trials += [trial(count, size) for size in sizes[1:]]
    best, first = _best(trials), trials[0].metrics
    waiting = (first.io_wait_time or 0) / counts[0] * (first.throughput or 0) / first.data_size
    options = {"threads": best.threads, "read_size": best.read_size}
    environment = ",".join(f"{name}={value}" for name, value in options.items())
    return TuneReport(trials, "io" if waiting > 0.5 else "cpu", options, environment)


def _sample(checkpoint: Checkpoint, budget: int) -> dict[str, Region]:
    """The first tensors of numbers, the last of them in part."""
    sample = {}
    for name in checkpoint:
        tensor = checkpoint._stored(name)
        if tensor.nbytes and budget > 0:
            max_elements = max(1, budget // tensor.dtype.itemsize)
            sample[name] = next(Region.whole(tensor.shape).chunks(max_elements))
            budget -= tensor.nbytes
    return sample


def _time(
    checkpoint: Checkpoint, sample: dict[str, Region], evicted: Iterable[str]
) -> PipelinePerformanceMetrics:
    def read(tensor: StoredTensor, threads: int) -> None:
        RunReader(tensor, threads)(sample[tensor.name])

    tensors = list(map(checkpoint._stored, sample))
    sizes = [sample[tensor.name].size * tensor.dtype.itemsize for tensor in tensors]
    for file in evicted if hasattr(os, "posix_fadvise") else ():
        with suppress(OSError), open(file, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with profile(max_operations=0) as measured:
        parallel.parallel_map(read, tensors, sizes, checkpoint._threads)
    return measured.metrics


def _best(trials: list[TuneTrial]) -> TuneTrial:
    enough = _AS_GOOD * max(trial.metrics.throughput or 0 for trial in trials)
    return next(trial for trial in trials if (trial.metrics.throughput or 0) >= enough)
