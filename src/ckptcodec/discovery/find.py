"""Which checkpoints go by a name, and which a folder holds."""

from __future__ import annotations

import os
from itertools import islice
from typing import NamedTuple

from ckptcodec.formats import naming
from ckptcodec.formats.detect import format_of
from ckptcodec.storage.files import (
    can_list,
    is_file,
    list_folder,
)

_MAX_GUESSED = 16  # shards in a set, where its folder cannot be listed


class Location(NamedTuple):
    """A checkpoint that has been found, but not opened."""

    path: str  # what TensorFlow would be given: a file, a shard pattern or a prefix
    files: tuple[str, ...]  # a v3 file, all the shards of a set, or a bundle's index


def find_by_prefix(name: str) -> list[Location]:
    """The checkpoints of which ``name`` is the prefix, the shard pattern or one of the files.

    A bundle comes before a v3 file, as in TensorFlow. Shard sets count only if there is neither.
    """
    prefix = naming.bundle_of_data_file(name)
    if prefix is not None and (found := _bundle(prefix)):
        return found  # unread, since values can look like anything
    if found := _bundle(name) + (_file(name) if format_of(name) else []):
        return found
    if name.endswith(naming.INDEX) and (found := _bundle(name.removesuffix(naming.INDEX))):
        return found  # though it is not an index: opening it will say what it is
    stem = name.removesuffix(naming.GRAPH)
    if not stem.endswith(naming.GRAPH) and stem != name and (found := find_by_prefix(stem)):
        return found
    prefix, count = naming.split_pattern(name) or naming.split_shard(name) or (name, None)
    return shard_sets(name, None) or shard_sets(prefix, count)


def list_checkpoints(folder: str, limit: int | None = None) -> list[Location]:
    """The checkpoints in ``folder``, a SavedModel's included, less unfinished files.

    Only the first ``limit`` files are opened to see whether they are v3.
    """
    found = _bundle(os.path.join(folder, naming.SAVED_MODEL_PREFIX))
    if not found:  # the first SavedModels were v3
        found = shard_sets(os.path.join(folder, naming.SAVED_MODEL_PREFIX), None)
    names = list_folder(folder)
    with_data = {naming.bundle_of_data_file(name) for name in names}
    for number, name in enumerate(names):
        if naming.without_leftover_suffix(name) != name or naming.is_companion(name):
            continue
        if naming.bundle_of_data_file(name) is not None:
            continue
        path = os.path.join(folder, name)
        if name.endswith(naming.INDEX):
            # Other programs have ".index" files too; one with data files is ours even if damaged.
            if name.removesuffix(naming.INDEX) in with_data or format_of(path):
                found += _bundle(path.removesuffix(naming.INDEX))
        elif (limit is None or number < limit) and format_of(path) in ("v3", "v3-stream"):
            found += _file(path)
    return list(dict.fromkeys(found))


def exports_in(folder: str) -> list[Location]:
    """The safetensors and .npz files. A folder stands for one only if it has nothing else."""
    paths = (os.path.join(folder, name) for name in list_folder(folder))
    finished = (path for path in paths if naming.without_leftover_suffix(path) == path)
    data = (path for path in finished if naming.bundle_of_data_file(path) is None)
    return [Location(path, (path,)) for path in data if format_of(path) in ("safetensors", "npz")]


def _bundle(prefix: str) -> list[Location]:
    index = prefix + naming.INDEX
    return [Location(prefix, (index,))] if is_file(index) else []


def _file(path: str) -> list[Location]:
    """The checkpoint that a recognised file is, or is a part of."""
    if shard := naming.split_shard(path):
        return [_shard_set(*shard)]
    if path.endswith(naming.INDEX) and format_of(path) == "bundle":
        return _bundle(path.removesuffix(naming.INDEX))
    return [Location(path, (path,))]


def shard_sets(prefix: str, count: int | None) -> list[Location]:
    if prefix.endswith(naming.DATA):
        return []
    counts = set(naming.existing_shards(prefix).values())
    if not can_list() and "?" not in prefix and not naming.split_shard(prefix):
        guesses = [count] if count else range(1, _MAX_GUESSED + 1)
        counts = set(islice((n for n in guesses if is_file(naming.shards(prefix, n)[0])), 1))
    return [_shard_set(prefix, found) for found in sorted(counts) if count in (None, found)]


def _shard_set(prefix: str, count: int) -> Location:
    return Location(naming.shard_pattern(prefix, count), naming.shards(prefix, count))
