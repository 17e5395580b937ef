"""Loading, saving and listing: ours, TensorFlow's, safetensors', ztensor's and the bare loop's."""

from __future__ import annotations

import compileall
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
import tensorflow as tf
import ztensor.numpy

import ckptcodec as cc
from scripts import oracle
from scripts.bench import bare
from scripts.bench.timing import Job, clearing, medians
from scripts.bench.workloads import WORKLOADS, Arrays

#: A job, a format, and the seconds under "ours", "theirs" and whichever others were timed.
Row = tuple[str, str, dict[str, float]]


def rows(folder: Path, workload: str, rounds: int) -> Iterator[Row]:
    arrays = WORKLOADS[workload]()
    safetensors.numpy.save_file(arrays, folder / "safetensors")
    ztensor.numpy.save_file(arrays, folder / "ztensor")
    for format in ("v3", "bundle") if workload in ("dense", "many") else ("v3",):
        path = folder / f"{workload}-{format}"
        oracle.save(path, {name: (a, a.dtype.name) for name, a in arrays.items()}, format)
        os.sync()
        loads = _loads(path, arrays, format, rounds, views=workload == "dense")
        yield "load", format, loads
        if "views" in loads:
            mapped = {"ours": loads["views"], "bare": loads["bare views"]}
            yield "load, copy=False", format, mapped | {"theirs": loads["theirs"]}
        saves = _saves(path, arrays, format, rounds, durable=workload == "dense")
        yield "save", format, saves
        if workload == "dense":
            durable = {"ours": saves["durable"], "theirs": saves["theirs"]}
            yield "save, with our fsync", format, durable
        if (workload, format) == ("dense", "v3"):
            yield "ls", format, _listings(path, min(rounds, 5))


def require_same(found: Arrays, wanted: Arrays) -> None:
    assert found.keys() == wanted.keys()
    for name, array in wanted.items():
        assert found[name].dtype == array.dtype, name
        assert np.array_equal(found[name], array), name


def _values_file(path: Path) -> Path:
    with cc.open(path) as checkpoint:
        return Path(checkpoint.files[-1])


def _checked_load(path: Path) -> object:
    """ztensor checks its hashes only when it is asked to."""
    ztensor.verify(str(path))
    return ztensor.numpy.load_file(path, copy=True)


def _loads(path: Path, arrays: Arrays, format: str, rounds: int, views: bool) -> dict[str, float]:
    names, file = list(arrays), _values_file(path)
    arguments = {
        "prefix": str(path),
        "tensor_names": tf.constant(names),
        "shape_and_slices": tf.constant([""] * len(names)),
        "dtypes": [tf.as_dtype(array.dtype) for array in arrays.values()],
    }

    def get_tensor() -> object:
        reader = tf.train.load_checkpoint(str(path))
        return [reader.get_tensor(name) for name in names]

    jobs: dict[str, Job] = {
        "ours": lambda: cc.load(path),
        "safetensors": lambda: safetensors.numpy.load_file(path.with_name("safetensors")),
        "ztensor": lambda: _checked_load(path.with_name("ztensor")),
        "bare": lambda: bare.read(file),
    }
    require_same(cc.load(path), arrays)
    if views:
        jobs |= {"views": lambda: cc.load(path, copy=False), "bare views": lambda: bare.view(file)}
        require_same(cc.load(path, copy=False), arrays)
    if format == "bundle" or len(names) < 1000:  # on v3 it is quadratic, and `many` takes minutes
        jobs["RestoreV2"] = lambda: tf.raw_ops.RestoreV2(**arguments)
    try:
        get_tensor()
        jobs["get_tensor"] = get_tensor
    except tf.errors.UnimplementedError:
        pass  # on v3 it knows only some of the types
    found = medians(jobs, rounds)
    return found | {
        "theirs": min(found[way] for way in ("RestoreV2", "get_tensor") if way in found)
    }


def _saves(
    model: Path, arrays: Arrays, format: str, rounds: int, durable: bool
) -> dict[str, float]:
    path, content = model.with_name("out"), memoryview(_values_file(model).read_bytes())
    names = tf.constant(sorted(arrays))
    specs = tf.constant([""] * len(arrays))
    tensors = [tf.constant(arrays[name]) for name in sorted(arrays)]

    def theirs() -> None:
        if format == "v3":
            tf.raw_ops.Save(filename=str(path), tensor_names=names, data=tensors)
        else:
            tf.raw_ops.SaveV2(
                prefix=str(path), tensor_names=names, shape_and_slices=specs, tensors=tensors
            )

    clear = clearing(path.parent)

    jobs: dict[str, Job] = {
        "ours": lambda: cc.save(path, arrays, format, durable=False),
        "theirs": theirs,
        "safetensors": lambda: safetensors.numpy.save_file(arrays, path),
        "ztensor": lambda: ztensor.numpy.save_file(arrays, path),
        "bare": lambda: bare.write(path, content),
    }
    if durable:
        jobs["durable"] = lambda: cc.save(path, arrays, format)
    jobs["ours"]()
    assert _values_file(path).read_bytes() == content, "we wrote other bytes than TensorFlow"
    found = medians(jobs, rounds, clear)
    clear()
    return found


def _listings(path: Path, rounds: int) -> dict[str, float]:
    for package in (cc, tf):  # an installed package has its bytecode; a checkout may not
        compileall.compile_dir(Path(package.__file__).parent, quiet=2)

    def command(*words: object) -> Job:
        return lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True)

    tool = "tensorflow.python.tools.inspect_checkpoint"
    jobs = {
        "ours": command(Path(sys.executable).with_name("ckpt-inspect"), "ls", path),
        "theirs": command(sys.executable, "-m", tool, f"--file_name={path}"),
    }
    return medians(jobs, rounds)
