"""From whatever path the user has, an archive's included, to one checkpoint, without guessing."""

from __future__ import annotations

import os
import posixpath
import re

from ckptcodec.core import folding
from ckptcodec.discovery import names, state_file, unfinished
from ckptcodec.discovery.find import (
    find_by_prefix,
    format_of,
    indexed_at,
    list_checkpoints,
    list_exports,
    none_or_several,
    nothing_at,
    whole_checkpoints,
)
from ckptcodec.discovery.names import Location
from ckptcodec.errors import CheckpointNotFoundError, UnknownFormatError, some_of, warn
from ckptcodec.formats import foreign
from ckptcodec.storage import temporary
from ckptcodec.storage.paths import archive_at
from ckptcodec.storage.store import StorePath

_MAX_TAIL = 8  # folders of a stale path that are tried
_MAX_OPENED = 100  # files in each folder


def locate(path: StorePath, *, as_tensorflow: bool = False, whole: bool = True) -> Location:
    """Find the checkpoint that a path means, and if ``whole``, see that no shard is missing.

    Where a v3 file and a bundle share a name, that name is the file's, unless ``as_tensorflow``.
    """
    if not str(path):
        raise CheckpointNotFoundError("the path is empty")
    if found := _locate_exact(path, as_tensorflow) or _locate_glob(path):
        if whole:
            _require_all_shards(found)
        return found
    for asked in (path, *map(path.with_name, names.indexes_for(path.name))):
        if refusal := asked.refusal():
            raise refusal
    raise nothing_at(path)


def follow_state_file(path: StorePath, *, as_tensorflow: bool = False) -> Location:
    """The checkpoint that a state file names, or else the one that it must have meant.

    The state file in a copy of a training folder may name the original's checkpoint by its absolute
    path. The copy's is chosen, unless ``as_tensorflow``.
    """
    folder = path.parent
    readings = state_file.latest(path)
    nearby = next(filter(None, (_beside(folder, reading) for reading in readings)), None)
    # "." is what TensorFlow records for the prefix "folder/".
    places = [folder / ("" if reading == "." else reading) for reading in readings]
    named = places[0] if places else None
    if exact := next(filter(None, map(_by_prefix, places)), None):
        is_nearby = nearby and nearby.files[0].canonical() == exact.files[0].canonical()
        if is_nearby or _is_within(exact.path, folder) or not _has_kin_of(exact, folder, nearby):
            return exact
        if as_tensorflow:
            warn(f"{path} names {exact.path}, which is used though it is in another folder")
            return exact
        if not nearby:
            raise CheckpointNotFoundError(
                f"{path} names {exact.path} in another folder, so this seems to be a copy of that "
                f"folder, but it lacks {exact.path.name}",
                kind="missing",
                advice="copy that too, or give the path of the checkpoint to open",
            )
        warn(f"{path} names {exact.path}, in another folder; using {nearby.path}")
        return nearby

    cause = f"names {readings[0]!r}, which is not there" if readings else "names no checkpoint"
    found = [nearby] if nearby else list_checkpoints(folder)
    if not found and named and named.is_file() and named.canonical() != path.canonical():
        return Location(named, (named,))  # opening it will say what it is instead
    if len(found) != 1:
        raise none_or_several(f"{path} {cause}, and its folder", found, folder)
    warn(f"{path} {cause}; using {found[0].path}")
    return found[0]


def state_file_target(path: StorePath) -> StorePath:
    """For a check: the checkpoint in pieces that a state file names, which a read passes over."""
    state = path / state_file.NAME if path.is_folder() else path
    if state.name != state_file.NAME or not state.is_file() or find_by_prefix(state):
        return path
    if not (readings := state_file.latest(state)):
        return path
    named = state.with_name(names.prefix_of(state_file.base_name(readings[0])))
    has_remains = unfinished.saves_to(named, committing=True) or names.data_files(named)
    return named if has_remains and not find_by_prefix(named) else path


def _is_within(path: StorePath, folder: StorePath) -> bool:
    inner, outer = (os.path.join(str(each.canonical()), "") for each in (path.parent, folder))
    return not folder.store.is_local or inner.startswith(outer)


def _has_kin_of(named: Location, folder: StorePath, nearby: Location | None) -> bool:
    """Whether the folder has files of a checkpoint with that name, but for its numbers."""
    wanted = folding.outline(names.prefix_of(named.path.name))
    below = (folder / named.path.parent.name).names()
    others = (name for name in (*folder.names(), *below) if name != state_file.NAME)
    return bool(nearby) or any(folding.outline(names.prefix_of(n)) == wanted for n in others)


def _require_all_shards(location: Location) -> None:
    missing = [str(path) for path in location.files if not path.exists()]
    if missing and len(location.files) > 1:
        raise CheckpointNotFoundError(
            f"missing {len(missing)} of {len(location.files)} shards: {some_of(missing, 100)}",
            file=str(location.path),
            kind="missing",
            advice="put them beside the others",
        )


def _locate_exact(path: StorePath, as_tensorflow: bool) -> Location | None:
    if path.is_folder():
        chosen = _in_folder(path, as_tensorflow)
        for rival in indexed_at(path):
            if path.name and rival.files[0] not in chosen.files:
                index = rival.files[0]
                warn(f"using the folder {path}; for the {_kind(rival)} beside it, open {index}")
        return chosen
    if found := _target_of_leftover(path):
        warn(f"{path} is left over from an unfinished save; using {found.path}")
        return found

    candidates = find_by_prefix(path)
    if len(candidates) == 2 and path in candidates[1].files and not as_tensorflow:
        rival = candidates[0]
        warn(f"using the file {path}; for the {_kind(rival)} of that name, open {rival.files[0]}")
        return candidates[1]
    if found := _choose(path, candidates):
        return found

    if path.name in names.SAVED_MODEL_FILES and path.is_file():
        return _saved_model(path.parent)
    is_data = names.owner_of_data(path.name) and not names.is_os_metadata(path.name)
    if is_data or path.name.endswith(names.GRAPH):
        return None
    if folder := folder_in(path):
        return _in_folder(folder, as_tensorflow)
    if state_file.is_state_file(path):
        return follow_state_file(path, as_tensorflow=as_tensorflow)
    if path.is_file() or path.is_pipe():
        return Location(path, (path,))  # opening it will say what it is
    return None


def _target_of_leftover(path: StorePath) -> Location | None:
    """The whole checkpoint that a leftover was to replace. Those of a commit open themselves."""
    finished, leftover = temporary.finished_name(path.name), temporary.parse(path.name)
    if finished == path.name or (leftover and leftover.is_of_a_commit):
        return None
    found = _by_prefix(path.with_name(finished))
    return found if found and all(file.exists() for file in found.files) else None


def _in_folder(folder: StorePath, as_tensorflow: bool) -> Location:
    if unfinished.is_temp_folder(folder):
        raise CheckpointNotFoundError("this is an unfinished save; name one part", file=str(folder))
    state = folder / state_file.NAME
    if state.is_file() and not format_of(state):
        return follow_state_file(state, as_tensorflow=as_tensorflow)
    is_saved_model = names.has_saved_model(folder)
    if is_saved_model and find_by_prefix(names.saved_model_prefix(folder)):
        return _saved_model(folder)
    found = list_checkpoints(folder) or find_by_prefix(folder)  # the name may be a prefix as well
    if not found and is_saved_model:
        return _saved_model(folder)
    if not found and not names.lacking_indexes(folder):
        found = list_exports(folder)
    if len(found) == 1:
        return found[0]
    raise none_or_several(f"the folder {folder}", found, folder)


def _saved_model(folder: StorePath) -> Location:
    prefix = names.saved_model_prefix(folder)
    if found := _by_prefix(prefix):
        return found
    if format_of(graph := folder / names.SAVED_MODEL_GRAPHS[0]):  # its weights are frozen into it
        return Location(graph, (graph,))
    raise CheckpointNotFoundError(
        f"this SavedModel has no {prefix}.index",
        kind="missing" if prefix.parent.is_folder() else "absent",
        advice="copy its variables folder too",
    )


def _beside(folder: StorePath, named: str) -> Location | None:
    """Look in ``folder`` for the base name, and then for longer tails of the path."""
    parts = [part for part in re.split(r"[/\\]", named) if part not in ("", ".", "..")]
    for length in range(1, min(len(parts), _MAX_TAIL) + 1):
        if found := _by_prefix(folder / folder.store.syntax.join(*parts[-length:])):
            return found
    return None


def _locate_glob(pattern: StorePath) -> Location | None:
    """Take a path that is not there for a glob."""
    if pattern.exists() or not {"*", "?"} & set(pattern.key) or "\0" in pattern.key:
        return None
    paths = map(pattern.with_key, pattern.store.glob(pattern.key))
    finished = (path for path in paths if not names.is_ignored(path.name))
    matching = (location for path in finished for location in find_by_prefix(path))
    found = whole_checkpoints(list(dict.fromkeys(matching)))
    if len(found) > 1:
        raise none_or_several(f"the pattern {pattern}", found, pattern.parent, "matches")
    return found[0] if found else None


def _kind(location: Location) -> str:
    return names.format_of_index(location.files[0].name).name


def _by_prefix(path: StorePath) -> Location | None:
    return _choose(path, find_by_prefix(path))


def _choose(path: StorePath, candidates: list[Location]) -> Location | None:
    """Pick among what ``find_by_prefix`` found. Between sets of shards, nothing decides."""
    if len(candidates) > 1 and candidates[0].path != path:
        raise none_or_several(f"the name {path}", candidates, path.parent, "matches")
    return candidates[0] if candidates else None


def folder_in(path: StorePath, *, may_be_above: bool = False) -> StorePath | None:
    """The folder that has a zip or tar archive's checkpoints; None if it is no such archive.

    If they are in several, that is an error, unless it ``may_be_above`` them all.
    """
    if not path.is_file() or format_of(path):
        return None
    with path.open() as source:
        content = foreign.identify(source, faint=False)
    if content is None or (kind := content.archive) is None:
        return None
    folders = [archive_at(path, kind)]
    try:
        for folder in folders:
            folders += (each for each in folder.children() if each.is_folder())
    except UnknownFormatError:
        if content.is_surely_an_archive:
            raise
        return None

    # A SavedModel's own folder stands for its variables.
    folders = [f for f in folders if not names.is_saved_model_prefix(f / names.VARIABLES)]
    for listing in (list_checkpoints, list_exports):
        if found := {folder: each for folder in folders if (each := listing(folder, _MAX_OPENED))}:
            return _chosen(found, path, may_be_above)
    if partial := next(filter(names.lacking_indexes, folders), None):
        return partial
    raise UnknownFormatError(
        f"this {kind} archive holds no checkpoint that we read",
        file=str(path),
        advice=f"`{'unzip -l' if kind == 'zip' else 'tar -tf'}` lists what it does hold",
    )


def _chosen(
    found: dict[StorePath, list[Location]], archive: StorePath, may_be_above: bool
) -> StorePath:
    """``found`` has the shallowest folder first."""
    first = next(iter(found))
    distinct = list(dict.fromkeys(each for listed in found.values() for each in listed))
    if len(found) == 1 or len(distinct) == 1:
        return first
    top = first.with_key(posixpath.commonpath([folder.key for folder in found]))
    if may_be_above or (top == first and (top / state_file.NAME).is_file()):
        return top
    raise none_or_several(f"the archive {archive}", distinct, top)
