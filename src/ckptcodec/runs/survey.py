"""What a folder holds now: the manifest's snapshots, and those that TensorFlow has written."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ckptcodec.discovery import contents, state_file
from ckptcodec.discovery.find import find_by_prefix, list_checkpoints
from ckptcodec.discovery.names import Location
from ckptcodec.runs import manifest
from ckptcodec.runs.manifest import Manifest, Snapshot
from ckptcodec.runs.names import CLAIM, family_of, files_by_name, id_of, name_of, recorded_name
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.store import StorePath

_CLEARLY_EARLIER = 10  # seconds; the files of a copied folder differ by less, in any order


@dataclass
class Survey(Manifest):
    #: The id of the snapshot that the state file tells TensorFlow to resume from.
    resume_id: int | None = None
    #: The ids of TensorFlow's checkpoints that it may still be writing, or was killed in writing.
    uncommitted: frozenset[int] = frozenset()

    #: The ids in the order in which they were saved. That is by id, unless a run was rolled back.
    history: list[int] = field(default_factory=list)

    def oldest_first(self) -> list[Snapshot]:
        return [self.snapshots[id] for id in self.history if id in self.snapshots]

    def committed(self) -> list[Snapshot]:
        return [each for each in self.oldest_first() if each.id not in self.uncommitted]

    def add_capture(self, snapshot: Snapshot) -> Snapshot:
        """Returns the newest: other captures may have overtaken this one."""
        self.snapshots[snapshot.id] = snapshot
        self.next_id = max(self.next_id, snapshot.id + 1)
        self.uncommitted -= {snapshot.id}

        captures = (id for id, each in self.snapshots.items() if not _written_by_tf(each))
        last = sorted(id for id in captures if id >= snapshot.id)
        self.history = [id for id in self.history if id not in last] + last
        self.resume_id = last[-1]
        return self.snapshots[self.resume_id]


def survey(folder: StorePath) -> Survey:
    """Writes nothing. A snapshot whose files have all gone is no longer listed."""
    known, recorded = manifest.read(folder), _recorded(folder)
    files = files_by_name(folder)
    listed = known.snapshots.values() if known else ()
    snapshots = {s.id: _refreshed(s, files) for s in listed if any(map(os.path.exists, s.files))}
    if known:  # then only the state file vouches for a newcomer
        names = (recorded.keys() & files.keys()) - {name_of(s.path) for s in snapshots.values()}
        newcomers = [each for name in sorted(names) for each in find_by_prefix(folder / name)]
    else:
        newcomers = _of_the_run(folder, recorded)
    for location in newcomers:
        id = id_of(name := name_of(location.path.name))
        if id is not None and id not in snapshots:
            with suppress(FileNotFoundError):  # it is being deleted, or has lost a shard
                snapshots[id] = _adopted(id, location, files.get(name, []), recorded.get(name))

    snapshots = dict(sorted(snapshots.items()))
    next_id = max([known.next_id if known else 1, *(id + 1 for id in snapshots)])
    latest = next(reversed(recorded), None)
    resume_id = next((id for id, s in snapshots.items() if name_of(s.path) == latest), None)
    uncommitted = _uncommitted(snapshots, recorded, resume_id)
    history = _history(snapshots, recorded, resume_id, uncommitted)
    return Survey(next_id, snapshots, resume_id, uncommitted, history)


def is_complete(snapshot: Snapshot) -> bool:
    """Whether it opens, with every file at its full length. No values are read."""
    return any(map(contents.is_complete, find_by_prefix(local_path(snapshot.path))[:1]))


def _recorded(folder: StorePath) -> dict[str, float]:
    """Each name in the state file, the latest last, with its time or 0."""
    state = state_file.read(folder / state_file.NAME)
    found = {recorded_name(path): time for path, time in state.managed.items()}
    if state.latest is not None:
        latest = recorded_name(state.latest)
        found[latest] = found.pop(latest, 0.0)
    return found


def _written_by_tf(snapshot: Snapshot) -> bool:
    return snapshot.host is None


def _uncommitted(
    snapshots: dict[int, Snapshot], recorded: dict[str, float], resume_id: int | None
) -> frozenset[int]:
    """TensorFlow commits a save by naming it in the state file. Without one, the files must do."""
    found = set()
    for snapshot in reversed(snapshots.values()):
        if not _written_by_tf(snapshot) or name_of(snapshot.path) in recorded:
            break
        if resume_id is None and is_complete(snapshot):
            break
        found.add(snapshot.id)
    return frozenset(found)


def _history(
    snapshots: dict[int, Snapshot],
    recorded: dict[str, float],
    resume_id: int | None,
    uncommitted: frozenset[int],
) -> list[int]:
    """Those of TensorFlow's that the state file names take each other's places, in its order."""
    theirs = {name_of(s.path): s.id for s in snapshots.values() if _written_by_tf(s)}
    as_recorded = [theirs[name] for name in recorded if name in theirs]
    swaps = dict(zip(sorted(as_recorded), as_recorded, strict=True))
    history = [swaps.get(id, id) for id in snapshots if id not in uncommitted]
    if resume_id in swaps:
        history.sort(key=lambda id: id == resume_id)
    return history + sorted(uncommitted)


def _of_the_run(folder: StorePath, recorded: dict[str, float]) -> list[Location]:
    """Those named like the latest. A folder may have others, such as a copy called "best-7"."""
    present = {name_of(location.path.name): location for location in list_checkpoints(folder)}
    numbered = [
        name
        for name in present
        if family_of(name) and (name in recorded or not (folder / f"{name}{CLAIM}").exists())
    ]
    latest = next((name for name in reversed(recorded) if name in present), None)
    if latest is None:
        families = Counter(map(family_of, numbered))
        named = (family for family in map(family_of, reversed(recorded)) if family in families)
        family = next(named, None) or max(families, key=families.__getitem__, default=None)
        return [present[name] for name in numbered if family_of(name) == family]

    def is_abandoned(name: str) -> bool:
        """A run that was rolled back leaves older checkpoints with higher numbers."""
        mine, its = (present[each].files[0].modified() / 1e9 for each in (name, latest))
        is_higher = (id_of(name) or 0) > (id_of(latest) or 0)
        return is_higher and name not in recorded and mine < its - _CLEARLY_EARLIER

    kin = (name for name in numbered if family_of(name) == family_of(latest))
    return [present[name] for name in kin if not is_abandoned(name)]


def _adopted(id: int, location: Location, files: list[str], time: float | None) -> Snapshot:
    own = [file.key for file in location.files]
    modified = max(map(os.path.getmtime, own))
    snapshot = Snapshot(id, location.path.key, (), 0, time or modified, step=id)
    return _with_files(snapshot, files or own)


def _refreshed(snapshot: Snapshot, files: dict[str, list[str]]) -> Snapshot:
    """TensorFlow may have been in the middle of its save when the manifest was written."""
    present = files.get(name_of(snapshot.path), [])
    if _written_by_tf(snapshot) and present:
        with suppress(FileNotFoundError):
            return _with_files(replace(snapshot, step=snapshot.id), present)
    return snapshot


def _with_files(snapshot: Snapshot, paths: list[str]) -> Snapshot:
    files = tuple(filter(os.path.isfile, paths)) or snapshot.files
    return replace(snapshot, files=files, size=sum(map(os.path.getsize, files)))
