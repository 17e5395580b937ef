"""Keeping the state file true, without giving TensorFlow leave to delete more than it had."""

from __future__ import annotations

import os
from collections.abc import Collection

from ckptcodec.discovery import state_file
from ckptcodec.discovery.find import find_by_prefix
from ckptcodec.discovery.state_file import State
from ckptcodec.engine import guard
from ckptcodec.runs.manifest import Snapshot
from ckptcodec.runs.names import files_by_name, name_of, recorded_name
from ckptcodec.runs.survey import Survey, is_complete
from ckptcodec.storage.local import leftovers
from ckptcodec.storage.store import StorePath


def update(
    folder: StorePath,
    now: Survey,
    *,
    deleted: Collection[Snapshot] = (),
    added: Snapshot | None = None,
    resume_from: Snapshot | None = None,
) -> None:
    """``now`` no longer has the ``deleted``. Only the ``added`` joins the list of the managed."""
    path = folder / state_file.NAME
    old = state_file.read(path)  # only now, as TensorFlow takes no lock and may have written it
    snapshots = {name_of(each.path): each for each in now.snapshots.values()}
    present = files_by_name(folder).keys()
    gone = {name_of(each.path) for each in deleted}

    def carried_over(recorded: str | None) -> str | None:
        """A snapshot's path becomes relative. Anything else stays as it is, if it exists."""
        if recorded is None or (name := recorded_name(recorded)) in gone:
            return None
        if name in snapshots:
            return _relative(snapshots[name])
        may_exist = name in present or os.path.dirname(recorded)
        return recorded if may_exist and find_by_prefix(folder / recorded) else None

    managed = {new: time for each, time in old.managed.items() if (new := carried_over(each))}
    if added and added.id in now.snapshots:
        managed[_relative(added)] = added.time
    for each in snapshots.values():
        if each.pinned:
            managed.pop(_relative(each), None)

    latest = _relative(resume_from) if resume_from else carried_over(old.latest)
    if latest is None and (newest := next(filter(is_complete, reversed(now.committed())), None)):
        latest = _relative(newest)
    if latest in managed:  # TensorFlow expects it last
        managed[latest] = managed.pop(latest)
    state = State(latest, managed, old.last_preserved)
    guard.require_state_file(path)
    if latest is None:
        leftovers.remove(path.key)
    elif state != old or resume_from:
        state_file.write(path, state)


def best_to_resume_from(now: Survey, damaged: Collection[Snapshot] = ()) -> Snapshot | None:
    """The newest that opens, committed or not, and that is not known to be ``damaged``."""
    candidates = (each for each in reversed(now.oldest_first()) if each not in damaged)
    return next(filter(is_complete, candidates), None)


def is_stale(folder: StorePath, newest: Snapshot | None) -> bool:
    """Whether TensorFlow, which takes the state file at its word, would miss ``newest``."""
    if newest is None:
        return False
    latest = state_file.read(folder / state_file.NAME).latest
    return latest is None or (folder / latest).canonical() != os.path.realpath(newest.path)


def _relative(snapshot: Snapshot) -> str:
    return os.path.basename(snapshot.path)
