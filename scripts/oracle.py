"""TensorFlow's own checkpoint ops, for the golden files, the live tests and the benchmark."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike

import numpy as np
import tensorflow as tf

Typed = Mapping[str, tuple[np.ndarray, str]]
Slices = Iterable[tuple[str, np.ndarray, tuple[slice, ...]]]


def tensor(array: np.ndarray, dtype: str) -> tf.Tensor:
    """The same bits, under TensorFlow's name for their type."""
    if dtype.startswith("q"):
        return tf.bitcast(tf.constant(array), tf.as_dtype(dtype))
    return tf.constant(array, tf.as_dtype(dtype))


def save(path: str | PathLike[str], tensors: Typed, format: str) -> None:
    names = sorted(tensors)
    values = [tensor(*tensors[name]) for name in names]
    if format == "v3":
        tf.raw_ops.Save(filename=str(path), tensor_names=names, data=values)
    else:
        specs = [""] * len(names)
        tf.raw_ops.SaveV2(
            prefix=str(path), tensor_names=names, shape_and_slices=specs, tensors=values
        )


def save_slices(path: str | PathLike[str], slices: Slices, format: str) -> None:
    names, specs, values = [], [], []
    for name, whole, index in slices:
        names.append(name)
        specs.append(slice_spec(whole.shape, index))
        values.append(tf.constant(whole[index]))
    if format == "v3":
        tf.raw_ops.SaveSlices(
            filename=str(path), tensor_names=names, shapes_and_slices=specs, data=values
        )
    else:
        tf.raw_ops.SaveV2(
            prefix=str(path), tensor_names=names, shape_and_slices=specs, tensors=values
        )


def slice_spec(shape: tuple[int, ...], index: tuple[slice, ...]) -> str:
    sides = ("-" if s.start is None else f"{s.start},{s.stop - s.start}" for s in index)
    return f"{' '.join(map(str, shape))} {':'.join(sides)}"


def restore(path: str | PathLike[str], dtypes: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Read through RestoreV2, which knows both formats and joins slices."""
    tensors = tf.raw_ops.RestoreV2(
        prefix=str(path),
        tensor_names=list(dtypes),
        shape_and_slices=[""] * len(dtypes),
        dtypes=[tf.as_dtype(dtype) for dtype in dtypes.values()],
    )
    return {
        name: np.asarray(value.numpy(), object if value.dtype == tf.string else None)
        for name, value in zip(dtypes, tensors, strict=True)
    }
