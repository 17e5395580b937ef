"""What the tools that write a checkpoint have in common."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ckptcodec.checkpoint import OBJECT_GRAPH
from ckptcodec.core.dtypes import DType
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.target import Target, format_by_suffix
from ckptcodec.errors import CheckpointError, InvalidArgumentError, UnsupportedError, some_of, warn
from ckptcodec.formats import capacity
from ckptcodec.storage.paths import AnyPath, display_name
from ckptcodec.tensors.planned import PlannedSlice
from ckptcodec.tools.inputs import Input
from ckptcodec.writer import whole_set

_MAX_NAMED = 20
_OTHERS_SUFFIXES = (".h5", ".hdf5", ".keras", ".pt", ".pth", ".onnx", ".npy", ".gguf", ".tflite")


def choose_target(
    source: Input, path: AnyPath, format: str | None, shards: int, overwrite: bool
) -> Target:
    """With no ``format`` the suffix decides; else a bundle gives a bundle, and the rest v3."""
    checkpoint, format = source.checkpoint, format or format_by_suffix(display_name(path))
    if (
        format is None
        and (suffix := os.path.splitext(display_name(path))[1].lower()) in _OTHERS_SUFFIXES
    ):
        raise InvalidArgumentError(
            f"we do not write {suffix} files; name it .safetensors or .npz, or give a format"
        )
    if checkpoint is None:
        return Target.choose(path, format, None, shards, True, overwrite)
    format = format or ("bundle" if checkpoint.format == "bundle" else "v3")
    target = Target.choose(whole_set(path, checkpoint), format, None, shards, True, overwrite)
    return target.with_metadata(checkpoint._contents.metadata)


def writable(target: Target, dtypes: Mapping[str, DType], skip: bool) -> list[str]:
    """The names that the target can hold. Unless ``skip``, all must be, bar the object graph."""
    refused: dict[str, str] = {}
    for name, dtype in dtypes.items():
        try:
            target.check(name, dtype)
        except CheckpointError as error:
            refused[name] = error.args[0]
    others = [name for name in refused if name != OBJECT_GRAPH]
    listed = [f"{name!r} ({dtypes[name].name})" for name in others]
    message = f'format "{target.format}" cannot hold {some_of(listed, _MAX_NAMED)}'
    if listed and not skip:
        remedy = refused[others[0]].rpartition("; ")[2]
        raise UnsupportedError(
            f"{message}; nothing was written. Either {remedy}, or leave them out with "
            "--skip-unsupported (skip_unsupported=True)"
        )
    if listed:
        warn(f"{message}, so they are left out")
    if OBJECT_GRAPH in refused:
        warn(f'the object graph is left out, as format "{target.format}" has no use for it')
    names = sorted(dtypes.keys() - refused.keys())
    capacity.require_distinct(target.format, names)
    return names


def write(target: Target, tensors: Sequence[PlannedSlice], progress: Progress | None) -> str:
    meter = Meter(progress, sum(tensor.region.size * tensor.dtype.itemsize for tensor in tensors))
    return target.write([replace(meter.watch(tensor), prefetches=True) for tensor in tensors])
