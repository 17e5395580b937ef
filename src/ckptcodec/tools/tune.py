"""Finding the thread count and the read size that suit the storage that a checkpoint is on."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Literal

from ckptcodec.core import parallel
from ckptcodec.core.lazy_numpy import np
from ckptcodec.core.regions import Region
from ckptcodec.engine.profile import profile
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.metrics.records import PipelinePerformanceMetrics
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.source import CHUNK
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.reader import TensorReader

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
    with closing(StoredSet(resolve(path, storage_options))) as given:
        sample = _sample(given, max_bytes)
    if not sample:
        raise InvalidArgumentError("it has no numbers to read", file=str(given.files[0]))
    meter = Meter(progress, len(counts) + len(sizes) - 1)
    np.empty(0)  # or the first trial would pay for the import

    def trial(count: int, size: int) -> TuneTrial:
        afresh = resolve(given.reopening_path.address())  # a remote store keeps what it has read
        with closing(StoredSet(afresh, threads=count, read_size=size)) as tensors:
            rounds = [_time(tensors, sample, cold) for _ in range(_ROUNDS)]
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


def _sample(tensors: StoredSet, budget: int) -> dict[str, Region]:
    """The first tensors of numbers, the last of them in part."""
    sample = {}
    for name in sorted(tensors):
        tensor = tensors[name]
        if tensor.nbytes and budget > 0:
            max_elements = max(1, budget // tensor.dtype.itemsize)
            sample[name] = next(Region.whole(tensor.shape).chunks(max_elements))
            budget -= tensor.nbytes
    return sample


def _time(tensors: StoredSet, sample: dict[str, Region], cold: bool) -> PipelinePerformanceMetrics:
    def read(name: str, threads: int) -> None:
        # The values are not used, so the checksum of a tensor that is read in part is left open.
        TensorReader(tensors.stored(name), threads)(sample[name])

    sizes = [region.size * tensors[name].dtype.itemsize for name, region in sample.items()]
    if cold:
        for file in tensors.opened.files.sources:
            _drop_from_the_page_cache(file)
    with profile(max_operations=0) as measured:
        parallel.parallel_map(read, list(sample), sizes, tensors.threads)
    return measured.metrics


def _drop_from_the_page_cache(file: StorePath) -> None:
    if file.store.is_local and hasattr(os, "posix_fadvise"):
        with suppress(OSError), open(file.key, "rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _best(trials: list[TuneTrial]) -> TuneTrial:
    enough = _AS_GOOD * max(trial.metrics.throughput or 0 for trial in trials)
    return next(trial for trial in trials if (trial.metrics.throughput or 0) >= enough)
