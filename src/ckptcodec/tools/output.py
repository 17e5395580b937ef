"""What the tools that write a checkpoint have in common."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ckptcodec.core import tuning
from ckptcodec.discovery.find import format_of
from ckptcodec.engine import foreign_names, saving
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.target import (
    Target,
    choose_target,
    expand_shard,
    is_utf8,
    obstacles_among,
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


def unsupported(target: Target, tensors: TensorSet, skip: bool) -> set[str]:
    """The names that the target can't hold. Unless ``skip``, only the object graph may be one."""
    names = sorted(tensors)
    obstacles = obstacles_among(target.format, names, tensors.layouts(names))
    others = [name for name in obstacles if name != OBJECT_GRAPH]
    listed = [f"{name!r} ({obstacles[name][0].name})" for name in others]
    message = f'format "{target.format.name}" cannot hold {some_of(listed, _MAX_NAMED)}'
    if others and not skip:
        raise UnsupportedError(
            f"{message}; nothing was written. Either {obstacles[others[0]][1].remedy}, or leave "
            "them out with --skip-unsupported (skip_unsupported=True)"
        )
    if others:
        warn(f"{message}, so they are left out")
    if OBJECT_GRAPH in obstacles:
        warn(f'the object graph is left out, as format "{target.format.name}" has no use for it')
    return set(obstacles)


def write(target: Target, tensors: Mapping[str, LazyTensor], progress: Progress | None) -> str:
    """Other threads read a large tensor while this one writes it."""
    given = tensors if isinstance(tensors, TensorSet) else TensorSet(tensors)
    meter = Meter(progress, given.nbytes() if progress else 0)
    return saving.save(target, meter.watch_all(given, threads=max(2, tuning.thread_count(None))))
