"""The MiB that one job takes at its peak, beyond its arrays. It needs Linux's /proc.

Each figure comes from a process of its own.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import ckptcodec as cc
from scripts.bench.timing import Job
from scripts.bench.workloads import WORKLOADS


def in_new_process(module: str, *arguments: object) -> str:
    words = [sys.executable, "-m", f"scripts.bench.{module}", *map(str, arguments)]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def peak(job: Callable[[], object]) -> float:
    """How far resident memory rises while ``job`` runs, in MiB."""
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = status("VmRSS")
    job()
    return (status("VmHWM") - before) / 1024


def status(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _ours(job: str, workload: str, format: str, path: str) -> Job:
    if job == "load":
        return lambda: cc.load(path)
    arrays = WORKLOADS[workload]()
    return lambda: cc.save(path, arrays, format, durable=False)


def _theirs(job: str, workload: str, format: str, path: str) -> Job:
    import tensorflow as tf

    tf.add(1, 1)  # start its runtime
    if job == "load":
        with cc.open(path) as checkpoint:
            names, dtypes = list(checkpoint), [checkpoint.info(name).dtype for name in checkpoint]
        if workload == "many":
            return lambda: list(map(tf.train.load_checkpoint(path).get_tensor, names))
    else:
        arrays = WORKLOADS[workload]()
        names, tensors = sorted(arrays), [tf.constant(arrays[name]) for name in sorted(arrays)]
    whole = {"prefix": path, "tensor_names": names, "shape_and_slices": [""] * len(names)}
    if job == "load":
        return lambda: tf.raw_ops.RestoreV2(**whole, dtypes=dtypes)
    if format == "v3":
        return lambda: tf.raw_ops.Save(filename=path, tensor_names=names, data=tensors)
    return lambda: tf.raw_ops.SaveV2(**whole, tensors=tensors)


def main(side: str, job: str, workload: str, format: str, path: str) -> None:
    found = peak((_ours if side == "ours" else _theirs)(job, workload, format, path))
    if job == "load":
        with cc.open(path) as checkpoint:
            found -= sum(checkpoint.info(name).nbytes for name in checkpoint) / 2**20
    print(max(0, found))


if __name__ == "__main__":
    main(*sys.argv[1:])
