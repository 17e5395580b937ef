"""Each of our tools beside the few lines of TensorFlow, NumPy or safetensors that it replaces."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
import tensorflow as tf

import ckptcodec as cc
from ckptcodec import compat
from scripts import oracle
from scripts.bench.speed import require_same
from scripts.bench.timing import Job, clearing, medians
from scripts.bench.workloads import WORKLOADS, Arrays, trained_further

#: A label, how many times faster we mean to be, our job, and the script.
Contest = tuple[str, float, Job, Job]


def rows(
    folder: Path, workloads: Collection[str], rounds: int
) -> Iterator[tuple[str, float, dict[str, float]]]:
    for workload, contests in (("many", _on_many), ("dense", _on_dense)):
        if workload not in workloads:
            continue
        arrays = WORKLOADS[workload]()
        old, new = str(folder / f"{workload}-old"), str(folder / f"{workload}-new")
        for path, values in ((old, arrays), (new, trained_further(arrays))):
            oracle.save(path, {name: (a, a.dtype.name) for name, a in values.items()}, "bundle")
        _require_same_figures(old, new)
        for label, least, ours, theirs in contests(old, new, folder / "out", arrays):
            times = medians({"ours": ours, "theirs": theirs}, rounds, clearing(folder))
            yield f"{workload} {label}", least, times


def _on_many(old: str, new: str, out: Path, arrays: Arrays) -> Iterator[Contest]:
    names = list(arrays)

    def each_name(open: Callable[[str], Callable[[str], object]]) -> Job:
        return lambda: list(map(open(old), names))

    theirs = each_name(lambda path: tf.train.load_checkpoint(path).get_tensor)
    yield "`ckpt[name]` for each name", 2, each_name(lambda path: cc.open(path).__getitem__), theirs
    ours = each_name(lambda path: compat.load_checkpoint(path).get_tensor)
    yield "`get_tensor` for each name", 2, ours, theirs

    file, target = out.with_name("many.safetensors"), out.with_suffix(".safetensors")
    safetensors.numpy.save_file(arrays, file)
    require_same(cc.load(file), arrays)
    yield "safetensors load", 1, lambda: cc.load(file), lambda: safetensors.numpy.load_file(file)
    yield (
        "safetensors save",
        1,
        lambda: cc.save(target, arrays, durable=False),
        lambda: safetensors.numpy.save_file(arrays, target),
    )

    wanted = {
        "tensor_names": tf.constant(names),
        "shape_and_slices": tf.constant([""] * len(names)),
        "dtypes": [tf.float32] * len(names),
    }
    assert cc.verify(old).intact == names
    yield "`verify`", 3, lambda: cc.verify(old), lambda: tf.raw_ops.RestoreV2(prefix=old, **wanted)
    yield "`stats`", 5, lambda: cc.stats(old), lambda: _stats(old)
    yield "`diff`", 4, lambda: cc.diff(old, new), lambda: _diff(old, new)

    require_same(safetensors.numpy.load_file(cc.convert(old, target).path), arrays)
    yield "`convert`", 2, lambda: cc.convert(old, target), lambda: _convert(old, target)

    _average(old, new, out)
    require_same(cc.load(cc.average([old, new], out.with_name("out-ours"))), cc.load(out))
    yield "`average`", 1.5, lambda: cc.average([old, new], out), lambda: _average(old, new, out)


def _on_dense(old: str, new: str, out: Path, arrays: Arrays) -> Iterator[Contest]:
    yield "`stats`", 4, lambda: cc.stats(old), lambda: _stats(old)
    yield "`diff`", 3, lambda: cc.diff(old, new), lambda: _diff(old, new)

    target = out.with_suffix(".safetensors")
    cc.convert(old, target, cast="float16")
    halves = {name: array.astype(np.float16) for name, array in arrays.items()}
    require_same(safetensors.numpy.load_file(target), halves)
    yield (
        "`convert --cast float16`",
        1.5,
        lambda: cc.convert(old, target, cast="float16"),
        lambda: _convert(old, target, np.float16),
    )


def _require_same_figures(old: str, new: str) -> None:
    ours = cc.stats(old)
    for name, theirs in _stats(old).items():
        s = ours[name]
        zeros = s.zero_fraction * np.prod(s.shape)
        np.testing.assert_allclose((s.min, s.max, s.mean, s.std, s.nan_count, zeros), theirs, 1e-9)
    diffs = {tensor.name: tensor for tensor in cc.diff(old, new).tensors}
    for name, (largest, mean, count, apart, norm) in _diff(old, new).items():
        d = diffs[name]
        found = d.max_abs_diff, d.mean_abs_diff, d.changed_elements, d.relative_l2
        np.testing.assert_allclose(found, (largest, mean, count, apart / norm), 1e-2)  # in float32


# ---- The scripts ----


def _tensors(*paths: str) -> Iterator[tuple[str, list[np.ndarray]]]:
    readers = list(map(tf.train.load_checkpoint, paths))
    for name in sorted(readers[0].get_variable_to_shape_map()):
        yield name, [reader.get_tensor(name) for reader in readers]


def _stats(path: str) -> dict[str, tuple[float, ...]]:
    return {
        name: (
            *(a.min(), a.max(), a.mean(dtype=np.float64), a.std(dtype=np.float64)),
            *(np.count_nonzero(np.isnan(a)), np.count_nonzero(a == 0)),
        )
        for name, (a,) in _tensors(path)
    }


def _diff(old: str, new: str) -> dict[str, tuple[float, ...]]:
    found = {}
    for name, (a, b) in _tensors(old, new):
        apart = np.abs(b - a)
        norms = np.linalg.norm(apart), np.linalg.norm(a)
        found[name] = apart.max(), apart.mean(), np.count_nonzero(apart), *norms
    return found


def _convert(source: str, target: Path, dtype: type | None = None) -> None:
    arrays = {name: a.astype(dtype) if dtype else a for name, (a,) in _tensors(source)}
    safetensors.numpy.save_file(arrays, target)
    _sync(target)


def _average(old: str, new: str, target: Path) -> None:
    means = {
        name: ((a.astype(np.float64) + b) / 2).astype(a.dtype)
        for name, (a, b) in _tensors(old, new)
    }
    tf.raw_ops.SaveV2(
        prefix=str(target),
        tensor_names=list(means),
        shape_and_slices=[""] * len(means),
        tensors=list(means.values()),
    )
    _sync(*target.parent.glob(f"{target.name}.*"))


def _sync(*files: Path) -> None:
    for path in files:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
