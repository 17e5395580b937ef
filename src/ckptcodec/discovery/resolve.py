"""From whatever path the user has to one checkpoint, without guessing."""

from __future__ import annotations

import fnmatch
import glob
import os
import re

from ckptcodec.discovery import state_file, unfinished
from ckptcodec.discovery.find import Location, exports_in, find_by_prefix, list_checkpoints
from ckptcodec.discovery.not_found import not_one, nothing_at
from ckptcodec.errors import CheckpointNotFoundError, some_of, warn
from ckptcodec.formats import naming
from ckptcodec.formats.detect import format_of
from ckptcodec.storage import leftovers
from ckptcodec.storage.files import (
    exists,
    is_file,
    is_folder,
    is_pipe,
    list_folder,
    refusal,
    visited,
)
from ckptcodec.storage.paths import AnyPath, display_name, folder_of

_LONGEST_TAIL = 8


def locate(given: AnyPath, *, as_tensorflow: bool = False, whole: bool = True) -> Location:
    """Find the checkpoint that a path means, and if ``whole``, see that no shard is missing.

    Where a v3 file and a bundle share a name, that name is the file's, unless ``as_tensorflow``.
    """
    path = display_name(given)
    if not path:
        raise CheckpointNotFoundError("the path is empty")
    if found := _literal(path, as_tensorflow) or _matching(path):
        if whole:
            _require_all_shards(found)
        return found
    raise refusal(path) or refusal(path + naming.INDEX) or nothing_at(path)


def follow_state_file(path: str) -> Location:
    """The checkpoint that a state file names, or else the one that it must have meant."""
    folder = os.path.dirname(path)
    readings = state_file.latest(path)
    nearby = next(filter(None, (_beside(folder, reading) for reading in readings)), None)

    # "." is what TensorFlow records for the prefix "folder/".
    named = os.path.join(folder, "" if readings[0] == "." else readings[0]) if readings else None
    if named is not None and (exact := _choose(named, find_by_prefix(named))):
        if nearby and not _same_files(nearby, exact):
            warn(f"{path} names {exact.path}, which is used, and not {nearby.path} beside it")
        return exact

    fault = f"names {readings[0]!r}, which is not there" if readings else "names no checkpoint"
    found = [nearby] if nearby else list_checkpoints(folder)
    if (
        not found
        and named is not None
        and is_file(named)
        and os.path.realpath(named) != os.path.realpath(path)
    ):
        return Location(named, (named,))  # opening it will say what it is instead
    if len(found) != 1:
        raise not_one(f"{path} {fault}, and its folder", found, folder)
    warn(f"{path} {fault}; using {found[0].path}")
    return found[0]


def _require_all_shards(location: Location) -> None:
    missing = [path for path in location.files if not exists(path)]
    if missing and len(location.files) > 1:
        raise CheckpointNotFoundError(
            f"missing {len(missing)} of {len(location.files)} shards: {some_of(missing, 100)}",
            file=location.path,
            kind="missing",
            advice="put them beside the others",
        )


def _literal(path: str, as_tensorflow: bool) -> Location | None:
    if is_folder(path):
        chosen, index = _in_folder(path), path + naming.INDEX
        if os.path.basename(path) and is_file(index) and index not in chosen.files:
            warn(f"using the folder {path}; for the bundle beside it, open {index}")
        return chosen
    finished = naming.without_leftover_suffix(path)
    is_leftover = finished != path and not leftovers.is_of_a_commit(path)
    found = _choose(finished, find_by_prefix(finished)) if is_leftover else None
    if found and all(map(exists, found.files)):
        warn(f"{path} is left over from an unfinished save; using {found.path}")
        return found

    candidates = find_by_prefix(path)
    if len(candidates) == 2 and path in candidates[1].files and not as_tensorflow:
        warn(f"using the file {path}; for the bundle of that name, open {path}{naming.INDEX}")
        return candidates[1]
    if found := _choose(path, candidates):
        return found

    if os.path.basename(path) in naming.SAVED_MODEL_FILES and is_file(path):
        return _saved_model(os.path.dirname(path))
    if path.endswith(naming.GRAPH) or naming.bundle_of_data_file(path) is not None:
        return None
    if state_file.is_state_file(path):
        return follow_state_file(path)
    if is_file(path) or is_pipe(path):
        return Location(path, (path,))  # opening it will say what it is
    return None


def _in_folder(folder: str) -> Location:
    if unfinished.is_temp_folder(folder):
        raise CheckpointNotFoundError("this is an unfinished save; name one part", file=folder)
    state = os.path.join(folder, state_file.NAME)
    if is_file(state) and not format_of(state):
        return follow_state_file(state)
    if naming.has_saved_model(folder) and find_by_prefix(
        os.path.join(folder, naming.SAVED_MODEL_PREFIX)
    ):
        return _saved_model(folder)
    found = list_checkpoints(folder) or find_by_prefix(folder)  # the name may be a prefix as well
    if not found and naming.has_saved_model(folder):
        return _saved_model(folder)
    if not found and not naming.lacking_indexes(folder):
        found = exports_in(folder)
    if len(found) == 1:
        return found[0]
    raise not_one(f"the folder {folder}", found, folder)


def _saved_model(folder: str) -> Location:
    prefix = os.path.join(folder, naming.SAVED_MODEL_PREFIX)
    if found := _choose(prefix, find_by_prefix(prefix)):
        return found
    raise CheckpointNotFoundError(
        f"this SavedModel has no {prefix}{naming.INDEX}",
        advice="either that was not copied with it, or its weights are frozen into the graph",
        kind="missing" if is_folder(os.path.dirname(prefix)) else "absent",
    )


def _beside(folder: str, named: str) -> Location | None:
    """Look in ``folder`` for the base name, and then for longer tails of the path."""
    parts = [part for part in re.split(r"[/\\]", named) if part not in ("", ".", "..")]
    for length in range(1, min(len(parts), _LONGEST_TAIL) + 1):
        path = os.path.join(folder, *parts[-length:])
        if found := _choose(path, find_by_prefix(path)):
            return found
    return None


def _matching(pattern: str) -> Location | None:
    """Take a path that is not there for a glob. Brackets are too common in names to be wild."""
    folder, name = os.path.split(pattern)
    if exists(pattern) or not {"*", "?"} & set(pattern) or "\0" in pattern:
        return None
    name = name.replace("[", "[[]")
    if visited():
        paths = [f"{folder}/{found}" for found in fnmatch.filter(list_folder(folder), name)]
    else:
        where = glob.escape(folder) if is_folder(folder) else folder.replace("[", "[[]")
        paths = sorted(glob.glob(os.path.join(where, name)))
    finished = (path for path in paths if naming.without_leftover_suffix(path) == path)
    found = list(dict.fromkeys(location for path in finished for location in find_by_prefix(path)))
    if len(found) > 1:
        raise not_one(f"the pattern {pattern}", found, folder, "matches")
    return found[0] if found else None


def _choose(name: str, candidates: list[Location]) -> Location | None:
    """Pick among what ``find_by_prefix`` found. Between sets of shards, nothing decides."""
    if len(candidates) > 1 and candidates[0].path != name:
        raise not_one(f"the name {name}", candidates, folder_of(name), "matches")
    return candidates[0] if candidates else None


def _same_files(a: Location, b: Location) -> bool:
    return os.path.realpath(a.files[0]) == os.path.realpath(b.files[0])
