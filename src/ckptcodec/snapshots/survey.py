"""What a folder holds now: the manifest's snapshots, and those that TensorFlow has written."""

from __future__ import annotations

import os
import re
from collections import Counter
from contextlib import suppress

from ckptcodec.formats import naming, state_file
from ckptcodec.formats.location import Location, called, inside
from ckptcodec.snapshots import manifest
from ckptcodec.snapshots.manifest import Manifest, Snapshot
from ckptcodec.storage import leftovers
from ckptcodec.storage.files import list_folder

#: NAME + this is held locked while a snapshot is being written or deleted.
CLAIM = f"{leftovers.MARK}-claim"

_NUMBERED = re.compile(
    r"(.*?[-_])([0-9]{1,18})((?:\.[^.0-9][^.]*)?)", re.DOTALL
)  # "cp-0005.ckpt" too
_CLEARLY_EARLIER = 10  # seconds; the files of a copied folder differ by less, in any order


def survey(folder: str) -> Manifest:
    """Writes nothing. A snapshot whose files have all gone is no longer listed."""
    known, recorded = manifest.read(folder), named_in_state_file(folder)
    found = known or Manifest()
    found.snapshots = {
        i: s for i, s in found.snapshots.items() if any(map(os.path.exists, s.files))
    }
    if known:  # then only the state file vouches for a newcomer
        names = recorded.keys() - {name_of(each.path) for each in found.snapshots.values()}
        locations = [each for name in sorted(names) for each in called(os.path.join(folder, name))]
    else:
        locations = _of_the_run(folder, recorded)
    for location in locations:
        id = id_of(name := name_of(location.path))
        if id is not None and id not in found.snapshots:
            with suppress(FileNotFoundError):  # it is being deleted, or has lost a shard
                found.snapshots[id] = _adopted(id, location, recorded.get(name))
    found.snapshots = dict(sorted(found.snapshots.items()))
    found.next_id = max([found.next_id, *(id + 1 for id in found.snapshots)])
    return found


def named_in_state_file(folder: str) -> dict[str, float | None]:
    """Each name, the latest last, with its time if that is recorded."""
    path = os.path.join(folder, state_file.NAME)
    found = state_file.history(path) if os.path.isfile(path) else {}
    return {name_of(re.split(r"[/\\]", written)[-1]): time for written, time in found.items()}


def name_of(path: str) -> str:
    return naming.prefix_of(os.path.basename(path))


def id_of(name: str) -> int | None:
    return int(match[2]) if (match := _NUMBERED.fullmatch(name)) else None


def family_of(name: str) -> tuple[str, str] | None:
    """What stands before and after the number."""
    return (match[1], match[3]) if (match := _NUMBERED.fullmatch(name)) else None


def files_called(folder: str, name: str) -> list[str]:
    """The files of the checkpoint ``name``, whole or not, with a Saver's graph."""
    names = (found for found in list_folder(folder) if found.startswith(name))
    return [os.path.join(folder, found) for found in names if naming.prefix_of(found) == name]


def _of_the_run(folder: str, recorded: dict[str, float | None]) -> list[Location]:
    """Those named like the latest. A folder may have others, such as a copy called "best-7"."""
    present = {name_of(location.path): location for location in inside(folder)}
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


def _adopted(id: int, location: Location, time: float | None) -> Snapshot:
    folder, name = os.path.dirname(location.path), name_of(location.path)
    modified = max(map(os.path.getmtime, location.files))
    files = tuple(filter(os.path.isfile, files_called(folder, name)))
    return Snapshot(id, location.path, files, sum(map(os.path.getsize, files)), time or modified)
