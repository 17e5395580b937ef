"""ckptcodec beside TensorFlow, in one interleaved run. The method is in docs/performance.md."""

from __future__ import annotations

import argparse
import compileall
import gc
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import ckptcodec as cc
from scripts import oracle
from scripts.workloads import WORKLOADS

# How many times faster than TensorFlow we mean to be.
TARGETS = {
    "dense v3 load": 5,
    "dense v3 save": 4,
    "dense v3 ls": 15,
    "dense bundle load": 1.5,
    "dense bundle save": 1.4,
}
MEMORY_TARGET_MIB = 64


class Timing(NamedTuple):
    label: str
    ours: float
    theirs: float


def medians(
    jobs: Mapping[str, Callable[[], object]], rounds: int, before: Callable[[], None] = gc.collect
) -> dict[str, float]:
    """Run the jobs in turn, in rotating order, after one round that does not count."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    names = list(jobs)
    for turn in range(rounds + 1):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            before()
            start = time.perf_counter()
            result = jobs[name]()
            times[name].append(time.perf_counter() - start)
            del result  # freeing it is not part of the time
    return {name: statistics.median(found[1:]) for name, found in times.items()}


def time_load(
    path: Path, arrays: dict[str, np.ndarray], format: str, rounds: int
) -> tuple[float, float]:
    names = list(arrays)
    arguments = {
        "prefix": str(path),
        "tensor_names": tf.constant(names),
        "shape_and_slices": tf.constant([""] * len(names)),
        "dtypes": [tf.as_dtype(array.dtype) for array in arrays.values()],
    }

    def get_tensor() -> object:
        reader = tf.train.load_checkpoint(str(path))
        return [reader.get_tensor(name) for name in names]

    jobs: dict[str, Callable[[], object]] = {"ours": lambda: cc.load(path)}
    if format == "bundle" or len(names) < 1000:  # on v3 it is quadratic, and `many` takes minutes
        jobs["RestoreV2"] = lambda: tf.raw_ops.RestoreV2(**arguments)
    try:
        get_tensor()
        jobs["get_tensor"] = get_tensor
    except tf.errors.UnimplementedError:
        pass  # on v3 it knows only some of the types
    for name, array in cc.load(path).items():
        np.testing.assert_array_equal(array, arrays[name])
    found = medians(jobs, rounds)
    return found.pop("ours"), min(found.values())


def time_save(
    folder: Path, arrays: dict[str, np.ndarray], format: str, rounds: int
) -> dict[str, float]:
    path = str(folder / "out")
    names = tf.constant(sorted(arrays))
    specs = tf.constant([""] * len(arrays))
    tensors = [tf.constant(arrays[name]) for name in sorted(arrays)]

    def theirs() -> None:
        if format == "v3":
            tf.raw_ops.Save(filename=path, tensor_names=names, data=tensors)
        else:
            tf.raw_ops.SaveV2(
                prefix=path, tensor_names=names, shape_and_slices=specs, tensors=tensors
            )

    def clear() -> None:
        for file in folder.glob("out*"):
            file.unlink()
        os.sync()
        gc.collect()

    jobs = {
        "ours": lambda: cc.save(path, arrays, format, durable=False),
        "durable": lambda: cc.save(path, arrays, format),
        "theirs": theirs,
    }
    found = medians(jobs, rounds, clear)
    clear()
    return found


def time_ls(path: Path, rounds: int) -> tuple[float, float]:
    for package in (cc, tf):  # an installed package has its bytecode; a checkout may not
        compileall.compile_dir(Path(package.__file__).parent, quiet=2)

    def command(*words: object) -> Callable[[], object]:
        return lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True)

    tool = "tensorflow.python.tools.inspect_checkpoint"
    jobs = {
        "ours": command(Path(sys.executable).with_name("ckpt-inspect"), "ls", path),
        "theirs": command(sys.executable, "-m", tool, f"--file_name={path}"),
    }
    found = medians(jobs, rounds)
    return found["ours"], found["theirs"]


def timings(folder: Path, workload: str, rounds: int) -> Iterator[Timing]:
    arrays = WORKLOADS[workload]()
    for format in ("v3", "bundle") if workload in ("dense", "many") else ("v3",):
        label, path = f"{workload} {format}", folder / f"{workload}-{format}"
        oracle.save(path, {name: (a, a.dtype.name) for name, a in arrays.items()}, format)
        os.sync()
        yield Timing(f"{label} load", *time_load(path, arrays, format, rounds))
        saves = time_save(folder, arrays, format, rounds)
        yield Timing(f"{label} save", saves["ours"], saves["theirs"])
        if workload == "dense":
            yield Timing(f"{label} save, with our fsync", saves["durable"], saves["theirs"])
            yield Timing(f"{label} ls", *time_ls(path, rounds))


def extra_memory(side: str, job: str, format: str, folder: Path) -> float:
    path = folder / (f"dense-{format}" if job == "load" else f"memory-{side}-{job}-{format}")
    words = [sys.executable, "-m", "scripts.bench_memory", side, job, format, str(path)]
    return float(subprocess.run(words, check=True, capture_output=True, text=True).stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    options = parser.parse_args()

    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, NumPy {np.__version__}, "
        f"TensorFlow {tf.__version__}; medians of {options.rounds}\n"
    )
    missed = []
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        print("| Job | ckptcodec | TensorFlow | Ratio | Target |\n|---|--:|--:|--:|--:|")
        for workload in options.workloads:
            for label, ours, theirs in timings(folder, workload, options.rounds):
                target = TARGETS.get(label, "")
                times = f"{ours * 1e3:,.0f} ms | {theirs * 1e3:,.0f} ms"
                print(f"| {label} | {times} | {theirs / ours:.2f} | {target} |")
                if target and theirs / ours < target:
                    missed.append(label)

        if "dense" in options.workloads and sys.platform == "linux":
            print("\n| Extra memory | ckptcodec | TensorFlow |\n|---|--:|--:|")
            for format in ("v3", "bundle"):
                for job in ("load", "save"):
                    ours, theirs = (extra_memory(s, job, format, folder) for s in ("cc", "tf"))
                    print(f"| dense {format} {job} | {ours:.0f} MiB | {theirs:.0f} MiB |")
                    if ours >= MEMORY_TARGET_MIB:
                        missed.append(f"dense {format} {job} memory")
    print(f"\nMissed: {', '.join(missed)}" if missed else "\nEvery target was met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
