"""Checkpoints of awkward shapes: column slices, single rows, very many tensors, and strings."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ckptcodec as cc
from scripts.bench.timing import clearing, medians
from scripts.bench.tools import COMMANDS, run_command

ON_VERY_MANY = (
    *("ls a", "ls a --json", *COMMANDS),
    *("diff a b --sort max --json", "diff a b --html out.html", "stats a --html out.html"),
)
ON_STRINGS = (
    "verify a",
    "stats a",
    "diff a b",
    "convert a out --format v3",
    "convert b out --format bundle",
)


def _save_slices(path: Path, whole: np.ndarray, axis: int, count: int, format: str) -> str:
    with cc.Writer(path, format, durable=False) as writer:
        for number, part in enumerate(np.split(whole, count, axis)):
            start = [number * part.shape[axis] * (axis == each) for each in range(2)]
            writer.add_slice("w", part, whole.shape, start)
    return writer.close()


def column_slices(folder: Path, rounds: int) -> Iterator[tuple[str, float, float]]:
    """On a matrix of 96 MB: each job's CPU seconds, and how many times `load`'s that is."""
    whole = np.random.default_rng(0).standard_normal((2000, 12_000), np.float32)
    for format in ("bundle", "v3"):
        path, out = (
            _save_slices(folder / format, whole, 1, 3000, format),
            folder / "out.safetensors",
        )
        assert np.array_equal(cc.load(cc.convert(path, out).path)["w"], whole)
        jobs = {
            "load": lambda path=path: cc.load(path),
            "stats": lambda path=path: cc.stats(path),
            "convert": lambda path=path, out=out: cc.convert(path, out),
        }
        times = medians(jobs, rounds, clearing(folder), clock=time.process_time)
        for job, seconds in times.items():
            yield f"{format} `{job}`", seconds, seconds / times["load"]


def single_rows(folder: Path) -> Iterator[tuple[str, float, float]]:
    """The seconds for the first row of 512 MB, and the mean of 1,000 more, picked at random."""
    random = np.random.default_rng(0)
    whole = random.standard_normal((1_000_000, 128), np.float32)
    for format in ("bundle", "v3"):
        for count, words in ((1, "in one piece"), (10_000, "in 10,000 slices")):
            seconds = []
            with cc.open(
                _save_slices(folder / f"rows-{format}", whole, 0, count, format)
            ) as opened:
                for row in random.integers(0, len(whole), 1001).tolist():
                    start = time.perf_counter()
                    values = opened.read("w", row)
                    seconds.append(time.perf_counter() - start)
                    assert np.array_equal(values, whole[row])
            yield f"{format}, {words}", seconds[0], statistics.mean(seconds[1:])


def very_many(folder: Path) -> Iterator[tuple[str, float, float, float]]:
    """A command, its seconds at each size, and its peak MiB at the larger."""
    small, large = folder / "small", folder / "large"
    for place, count in ((small, 100_000), (large, 1_000_000)):
        place.mkdir()
        for seed, name in enumerate("ab"):
            rows = np.random.default_rng(seed).standard_normal((count, 8), np.float32)
            tensors = {f"model/layer_{i:07}/kernel": row for i, row in enumerate(rows)}
            cc.save(place / name, tensors, "bundle", durable=False)
    for line in ON_VERY_MANY:
        yield line, run_command(small, line)[0], *run_command(large, line)


def strings(folder: Path) -> Iterator[tuple[str, float, float]]:
    """Each command, with its seconds and peak MiB. Of 69 MB each, a is a bundle and b is v3."""
    words = [b"token-%07d" % i for i in range(5_000_000)]
    cc.save(folder / "a", {"words": words}, "bundle", durable=False)
    cc.save(folder / "b", {"words": [*words[:-1], b"another"]}, "v3", durable=False)
    for line in ON_STRINGS:
        yield line, *run_command(folder, line)
