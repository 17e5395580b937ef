"""The checkpoints in a folder, damaged ones included, in the order of their steps."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ckptcodec.core import folding
from ckptcodec.discovery import archives, names, state_file, unfinished
from ckptcodec.discovery.find import find_by_prefix, list_checkpoints, list_exports
from ckptcodec.discovery.not_found import none_or_several
from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, some_of, warn
from ckptcodec.runs import manifest, steps
from ckptcodec.runs.names import name_of, recorded_name
from ckptcodec.storage.store import StorePath

_MAX_OPENED = 100  # files in each subfolder


class Saved(NamedTuple):
    path: StorePath
    step: int


class Run(NamedTuple):
    folder: StorePath
    #: Those whose names differ only in their numbers, by step.
    series: list[Saved]
    #: The rest, such as "best" or "final".
    others: list[StorePath]
    #: The name of the one that the state file has TensorFlow resume from.
    latest: str | None


def find(folder: StorePath) -> Run:
    folder = archives.folder_in(folder, may_be_above=True) or folder
    if not folder.is_folder():
        raise folder.refusal() or CheckpointNotFoundError(
            "this is no folder; give the one that holds the run's checkpoints", file=str(folder)
        )
    state = state_file.read(folder / state_file.NAME)
    listed = set(map(recorded_name, state.managed))
    latest = recorded_name(state.latest) if state.latest else None
    paths = _checkpoints_in(folder, listed | {latest} if latest else listed)
    if not paths:
        raise none_or_several(f"the folder {folder}", [], folder)

    by_name, told = steps.series_among(paths, listed), _steps_by_manifest(folder)
    series = [Saved(paths[name], told.get(name, step)) for name, step in by_name.items()]
    if told.keys() >= by_name.keys():  # else the two kinds of number can't be compared
        series.sort(key=lambda saved: saved.step)
    others = sorted(paths.keys() - by_name.keys(), key=folding.natural_key)
    return Run(folder, series, [paths[name] for name in others], latest)


def series_of(run: Run) -> list[Saved]:
    """For a job that has no use for the others."""
    others = some_of([path.name for path in run.others])
    if not run.series:
        message = f"no checkpoint here has a step in its name, to order them by: {others}"
        raise CheckpointNotFoundError(message, file=str(run.folder))
    if others:
        warn(f"these are not named like {run.series[-1].path.name}, and are left out: {others}")
    return run.series


def warn_if_state_file_disagrees(run: Run) -> None:
    """For a job that takes the highest step for the newest."""
    in_series = [name_of(saved.path.name) for saved in run.series]
    if run.latest in in_series[:-1]:
        warn(
            f"the state file names {run.latest} as the latest, and not {in_series[-1]}; the higher "
            "steps may be left from before a restart"
        )
    elif run.latest and run.latest not in [*in_series, *(name_of(p.name) for p in run.others)]:
        warn(f"the state file names {run.latest} as the latest, which is not in this folder")


def _checkpoints_in(folder: StorePath, recorded: Collection[str]) -> dict[str, StorePath]:
    if not folder.store.can_list:
        return {name: folder / name for name in recorded if find_by_prefix(folder / name)}
    found = {each.name: each for each in folder.children() if _is_one_save(each)}
    for each in list_checkpoints(folder) or list_exports(folder):
        found[name_of(each.path.name)] = each.path

    # What is too damaged to be recognised is known by its name.
    outlines = set(map(steps.outline, [*found, *recorded]))
    for file in folder.names():
        name = name_of(file)
        is_kin = names.owner_of_data(file) or steps.outline(name) in outlines
        if is_kin and not names.is_ignored(file) and not file.endswith(names.GRAPH):
            found.setdefault(name, folder / name)
    return found


def _is_one_save(path: StorePath) -> bool:
    """Some trainers give each save a numbered folder."""
    if not folding.numbers(path.name) or not path.is_folder() or unfinished.is_temp_folder(path):
        return False
    return len(list_checkpoints(path, _MAX_OPENED) or list_exports(path, _MAX_OPENED)) == 1


def _steps_by_manifest(folder: StorePath) -> dict[str, int]:
    """A ``SnapshotManager`` numbers its snapshots from 1, and keeps their steps apart."""
    try:
        known = manifest.read(folder) if folder.store.is_local else None
    except CheckpointError as error:
        warn(f"the steps are taken from the names: {error}")
        return {}
    snapshots = known.snapshots.values() if known else ()
    return {name_of(each.path): each.step for each in snapshots if each.step is not None}
