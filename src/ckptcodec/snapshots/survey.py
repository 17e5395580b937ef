"""What a folder holds now: the manifest's snapshots, and those that TensorFlow has written."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from ckptcodec.discovery import state_file
from ckptcodec.discovery.find import Location, find_by_prefix, list_checkpoints
from ckptcodec.engine.opening import is_complete_at
from ckptcodec.snapshots import manifest
from ckptcodec.snapshots.manifest import Manifest, Snapshot
from ckptcodec.snapshots.names import CLAIM, family_of, files_by_name, id_of, name_of, recorded_name
from ckptcodec.storage import leftovers

_CLEARLY_EARLIER = 10  # seconds; the files of a copied folder differ by less, in any order


@dataclass
class Survey(Manifest):
    #: The id of the snapshot that the state file tells TensorFlow to resume from.
    resume_id: int | None = None
    #: The ids of TensorFlow's checkpoints that it may still be writing, or was killed in writing.
    uncommitted: frozenset[int] = frozenset()

    def committed(self) -> list[Snapshot]:
        """The oldest first."""
        return [self.snapshots[id] for id in sorted(self.snapshots.keys() - self.uncommitted)]


def survey(folder: str) -> Survey:
    """Writes nothing. A snapshot whose files have all gone is no longer listed."""
    known, recorded = manifest.read(folder), _recorded(folder)
    files = files_by_name(folder)
    listed = known.snapshots.values() if known else ()
    snapshots = {s.id: _refreshed(s, files) for s in listed if any(map(os.path.exists, s.files))}
    if known:  # then only the state file vouches for a newcomer
        names = (recorded.keys() & files.keys()) - {name_of(s.path) for s in snapshots.values()}
        newcomers = [
            each for name in sorted(names) for each in find_by_prefix(os.path.join(folder, name))
        ]
    else:
        newcomers = _of_the_run(folder, recorded)
    for location in newcomers:
        id = id_of(name := name_of(location.path))
        if id is not None and id not in snapshots:
            with suppress(FileNotFoundError):  # it is being deleted, or has lost a shard
                snapshots[id] = _adopted(id, location, files.get(name, []), recorded.get(name))

    snapshots = dict(sorted(snapshots.items()))
    next_id = max([known.next_id if known else 1, *(id + 1 for id in snapshots)])
    latest = next(reversed(recorded), None)
    resume_id = next((id for id, s in snapshots.items() if name_of(s.path) == latest), None)
    return Survey(next_id, snapshots, resume_id, _uncommitted(snapshots, recorded, resume_id))


def is_complete(snapshot: Snapshot) -> bool:
    """Whether it opens, with every file at its full length. No values are read."""
    return any(is_complete_at(location) for location in find_by_prefix(snapshot.path)[:1])


def _recorded(folder: str) -> dict[str, float]:
    """Each name in the state file, the latest last, with its time or 0."""
    state = state_file.read(os.path.join(folder, state_file.NAME))
    found = {recorded_name(path): time for path, time in state.managed.items()}
    if state.latest is not None:
        latest = recorded_name(state.latest)
        found[latest] = found.pop(latest, 0.0)
    return found


def _is_tensorflows(snapshot: Snapshot) -> bool:
    return snapshot.host is None


def _uncommitted(
    snapshots: dict[int, Snapshot], recorded: dict[str, float], resume_id: int | None
) -> frozenset[int]:
    """TensorFlow commits a save by naming it in the state file. Without one, the files must do."""
    found = set()
    for snapshot in reversed(snapshots.values()):
        if not _is_tensorflows(snapshot) or name_of(snapshot.path) in recorded:
            break
        if resume_id is None and is_complete(snapshot):
            break
        found.add(snapshot.id)
    return frozenset(found)


def _of_the_run(folder: str, recorded: dict[str, float]) -> list[Location]:
    """Those named like the latest. A folder may have others, such as a copy called "best-7"."""
    present = {name_of(location.path): location for location in list_checkpoints(folder)}
    numbered = [
        name
        for name in present
        if family_of(name)
        and (name in recorded or not os.path.exists(os.path.join(folder, name + CLAIM)))
    ]
    latest = next((name for name in reversed(recorded) if name in present), None)
    if latest is None:
        families = Counter(map(family_of, numbered))
        named = (family for family in map(family_of, reversed(recorded)) if family in families)
        family = next(named, None) or max(families, key=families.__getitem__, default=None)
        return [present[name] for name in numbered if family_of(name) == family]

    def is_abandoned(name: str) -> bool:
        """A run that was rolled back leaves older checkpoints with higher numbers."""
        mine, its = (leftovers.modified(present[each].files[0]) / 1e9 for each in (name, latest))
        is_higher = (id_of(name) or 0) > (id_of(latest) or 0)
        return is_higher and name not in recorded and mine < its - _CLEARLY_EARLIER

    kin = (name for name in numbered if family_of(name) == family_of(latest))
    return [present[name] for name in kin if not is_abandoned(name)]


def _adopted(id: int, location: Location, files: list[str], time: float | None) -> Snapshot:
    modified = max(map(os.path.getmtime, location.files))
    return _with_files(
        Snapshot(id, location.path, (), 0, time or modified), files or [*location.files]
    )


def _refreshed(snapshot: Snapshot, files: dict[str, list[str]]) -> Snapshot:
    """TensorFlow may have been in the middle of its save when the manifest was written."""
    present = files.get(name_of(snapshot.path), [])
    if _is_tensorflows(snapshot) and present:
        with suppress(FileNotFoundError):
            return _with_files(snapshot, present)
    return snapshot


def _with_files(snapshot: Snapshot, paths: list[str]) -> Snapshot:
    files = tuple(filter(os.path.isfile, paths)) or snapshot.files
    return replace(snapshot, files=files, size=sum(map(os.path.getsize, files)))
