"""What the tools that write a checkpoint have in common."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from ckptcodec.core import parallel
from ckptcodec.discovery import state_file as state_files
from ckptcodec.engine import guard, saving
from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.target import (
    MODEL_SUFFIXES,
    Target,
    choose_target,
    expand_shard,
    is_utf8,
    obstacles_among,
)
from ckptcodec.errors import InvalidArgumentError, UnsupportedError, some_of, warn
from ckptcodec.formats import shard_names
from ckptcodec.model import targets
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
    overwrite: Overwrite,
    metadata: Mapping[str, str] | None = None,
    state_file: bool = False,
) -> Target:
    """The target of a tool that reads ``source``. ``metadata`` adds to the source's own."""
    target = (
        None
        if format
        else targets.model_target(path, source, shards=shards, overwrite=overwrite, is_a_copy=True)
    )
    if target is None:
        suffix = os.path.splitext(path.name)[1].lower()
        if format is None and suffix in MODEL_SUFFIXES:
            raise _no_such_target(path, suffix)
        guard.require_source_kept([path], source.all_files, (), overwrite)
        path, default = expand_shard(path, source), source.default_target
        target = choose_target(
            path, format, shards=shards, overwrite=overwrite, default_format=default
        )
    if state_file:
        _require_state_file_can_name(target)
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


def _no_such_target(path: StorePath, suffix: str) -> InvalidArgumentError:
    message = f"we do not write {suffix} files; name it .safetensors or .npz, or give a format"
    if suffix in (".h5", ".hdf5", ".keras"):
        message = (
            f"a {suffix} file is written only from one of that kind; name it .safetensors or .npz "
            "for the weights alone, or rebuild a Keras model with `ckpt-inspect export`"
        )
    return InvalidArgumentError(message, file=str(path))


def unsupported(target: Target, tensors: TensorSet, skip: bool) -> set[str]:
    """The names that the target can't hold. Unless ``skip``, only the object graph may be one."""
    names = sorted(tensors)
    obstacles = obstacles_among(target.format, names, tensors.layouts(names))
    others = [name for name in obstacles if name != OBJECT_GRAPH]
    listed = [f"{name!r} ({obstacles[name][1].what})" for name in others]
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


def write(
    target: Target,
    tensors: Mapping[str, LazyTensor],
    progress: Progress | None,
    before_commit: Callable[[], None] = lambda: None,
) -> str:
    """Other threads read a large tensor while this one writes it."""
    given = tensors if isinstance(tensors, TensorSet) else TensorSet(tensors)
    meter = Meter(progress, given.nbytes() if progress else 0)
    watched = meter.watch_all(given, threads=max(2, parallel.thread_count(None)))
    return saving.save(target, watched, before_commit=before_commit)


def write_model(
    target: Target, source: TensorSet, tensors: TensorSet, progress: Progress | None
) -> str:
    """``write``, along with the rest of the model that ``source`` or the target has."""
    tensors = targets.fitted(target, tensors)
    return targets.write(target, source, tensors, lambda inner: write(inner, tensors, progress))


def _require_state_file_can_name(target: Target) -> None:
    path = target.path.with_name(state_files.NAME)
    if not target.format.tf_can_restore:
        message = (
            f'TensorFlow cannot restore format "{target.format.name}", so it has no state file'
        )
        raise InvalidArgumentError(message)
    if path in target.files or not is_utf8(target.path.name):
        message = "a state file cannot name this; give the checkpoint another name"
        raise InvalidArgumentError(message, file=str(target.path))
    guard.require_state_file(path)


def name_as_latest(target: Target) -> None:
    """It does not join a list that is there, since TensorFlow deletes from that in time."""
    path, name = target.path.with_name(state_files.NAME), target.path.name
    state = state_files.read(path)
    is_set = target.shards > 1 and not target.format.has_index
    latest = shard_names.pattern(name, target.shards) if is_set else name
    state_files.write(path, state._replace(latest=latest, managed=state.managed or {latest: 0.0}))
