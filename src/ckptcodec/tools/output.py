"""What the tools that write a checkpoint have in common."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ckptcodec.core.dtypes import DType
from ckptcodec.discovery.find import format_of
from ckptcodec.engine import foreign_names, saving
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.target import (
    Target,
    choose_target,
    expand_shard,
    is_utf8,
    obstacle_to,
)
from ckptcodec.errors import InvalidArgumentError, UnsupportedError, some_of, warn
from ckptcodec.formats import registry
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet

_MAX_NAMED = 20


def target_for(
    source: TensorSet,
    path: StorePath,
    format: str | None,
    *,
    shards: int = 1,
    overwrite: bool,
    metadata: Mapping[str, str] | None = None,
) -> Target:
    """With no ``format`` the suffix decides, and else the source. ``metadata`` adds to its own."""
    if format is None and not registry.by_suffix(path.name):
        if (suffix := os.path.splitext(path.name)[1].lower()) in foreign_names.MODEL_SUFFIXES:
            raise InvalidArgumentError(
                f"we do not write {suffix} files; name it .safetensors or .npz, or give a format",
                file=str(path),
            )
        format = source.default_target
    target = choose_target(expand_shard(path, source), format, shards=shards, overwrite=overwrite)
    is_in_place = any(file.canonical() == path.canonical() for file in source.files)
    if is_in_place and (old := format_of(path)) and old.is_last_resort:
        message = f"we cannot write {old.name}, so the source would be lost; give another target"
        raise InvalidArgumentError(message, file=str(path))
    if metadata:
        if not isinstance(metadata, Mapping):
            raise TypeError(f"metadata must be a mapping, not a {type(metadata).__name__}")
        if not all(
            isinstance(text, str) and is_utf8(text) for text in (*metadata, *metadata.values())
        ):
            raise InvalidArgumentError(f"metadata must be all text, unlike {metadata!r:.200}")
        if not target.writer.has_metadata:
            raise InvalidArgumentError(
                f'format "{target.format.name}" holds no metadata; name the target .safetensors'
            )
    return target.with_metadata({**source.metadata, **(metadata or {})})


def writable(target: Target, dtypes: Mapping[str, DType], skip: bool) -> list[str]:
    """The names that the target can hold. Unless ``skip``, all must be, bar the object graph."""
    remedies: dict[str, str] = {}
    for name, dtype in dtypes.items():
        if obstacle := obstacle_to(target.format, name, dtype):
            remedies[name] = obstacle.remedy
    others = [name for name in remedies if name != OBJECT_GRAPH]
    listed = [f"{name!r} ({dtypes[name].name})" for name in others]
    message = f'format "{target.format.name}" cannot hold {some_of(listed, _MAX_NAMED)}'
    if others and not skip:
        raise UnsupportedError(
            f"{message}; nothing was written. Either {remedies[others[0]]}, or leave them out with "
            "--skip-unsupported (skip_unsupported=True)"
        )
    if others:
        warn(f"{message}, so they are left out")
    if OBJECT_GRAPH in remedies:
        warn(f'the object graph is left out, as format "{target.format.name}" has no use for it')
    names = dtypes.keys() - remedies.keys()
    target.writer.require_distinct(names)
    return sorted(names)


def write(target: Target, tensors: Mapping[str, LazyTensor], progress: Progress | None) -> str:
    """Reads on one thread while it writes on another."""
    meter = Meter(progress, sum(tensor.nbytes for tensor in tensors.values()))
    watched = {name: meter.watch(tensor, prefetch=True) for name, tensor in tensors.items()}
    return saving.save(target, watched)
