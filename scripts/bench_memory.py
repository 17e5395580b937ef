"""Print the MiB that one load or save of `dense` takes at its peak, beyond the arrays.

The benchmark runs this in a new process for each figure. It needs Linux's /proc.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from scripts.workloads import WORKLOADS, bert_base_shapes


def status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def ours(job: str, format: str, path: str) -> Callable[[], object]:
    import ckptcodec as cc

    if job == "load":
        return lambda: cc.load(path)
    arrays = WORKLOADS["dense"]()
    return lambda: cc.save(path, arrays, format, durable=False)


def tensorflows(job: str, format: str, path: str) -> Callable[[], object]:
    import tensorflow as tf

    names = sorted(bert_base_shapes())
    whole = {"prefix": path, "tensor_names": names, "shape_and_slices": [""] * len(names)}
    tf.add(1, 1)  # start its runtime
    if job == "load":
        return lambda: tf.raw_ops.RestoreV2(**whole, dtypes=[tf.float32] * len(names))
    tensors = [tf.constant(array) for _, array in sorted(WORKLOADS["dense"]().items())]
    if format == "v3":
        return lambda: tf.raw_ops.Save(filename=path, tensor_names=names, data=tensors)
    return lambda: tf.raw_ops.SaveV2(**whole, tensors=tensors)


def main(side: str, job: str, format: str, path: str) -> None:
    run = (ours if side == "cc" else tensorflows)(job, format, path)
    loaded = sum(4 * np.prod(shape) for shape in bert_base_shapes().values()) * (job == "load")
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = status("VmRSS")
    run()
    print((status("VmHWM") - before - loaded) / 2**20)


if __name__ == "__main__":
    main(*sys.argv[1:])
