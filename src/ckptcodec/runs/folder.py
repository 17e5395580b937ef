"""Changing a snapshot folder, in steps that a crash may come between.

The manifest is the truth, and changes only under the folder's lock. Files come before their entry
and go after it, outside that lock. Meanwhile there is a claim on their name: an empty file, which
a writer holds locked to keep the id from others. One that nobody holds marks files as unwanted.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ckptcodec.discovery import state_file
from ckptcodec.engine import guard
from ckptcodec.errors import CheckpointNotFoundError, warn
from ckptcodec.runs import manifest, state
from ckptcodec.runs.manifest import Snapshot
from ckptcodec.runs.names import CLAIM, family_of, files_by_name, id_of, name_of
from ckptcodec.runs.pruning import Pruner, Pruning
from ckptcodec.runs.survey import Survey, survey
from ckptcodec.storage import temporary
from ckptcodec.storage.local import leftovers, lock
from ckptcodec.storage.store import StorePath

_LOCK = f"snapshots{temporary.LOCK}"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NoSuchSnapshotError(CheckpointNotFoundError, KeyError):
    """Known to users only as its two bases."""


class Folder:
    def __init__(self, path: StorePath) -> None:
        self.path = path

    def find(self, id: int, now: Survey) -> Snapshot:
        if (snapshot := now.snapshots.get(id)) is None:
            raise NoSuchSnapshotError(f"there is no snapshot {id!r}", file=str(self.path))
        return snapshot

    @contextmanager
    def claim_next(self) -> Iterator[tuple[int, StorePath]]:
        """An id that nobody has had, and the path for it. On an error, what is there is removed."""
        os.makedirs(self.path.key, exist_ok=True)
        guard.require_state_file(self.path / state_file.NAME)
        with ExitStack() as claim:
            with self._locked() as now:
                latest = next(reversed(now.snapshots.values()), None)
                start, end = (latest and family_of(name_of(latest.path))) or ("ckpt-", "")
                id = max([now.next_id, *((id_of(name) or 0) + 1 for name in self._claims())])
                taken = files_by_name(self.path)
                while (name := f"{start}{id}{end}") in taken:
                    id += 1  # they are someone else's
                claim.enter_context(lock.exclusive(self._claim_on(name)))
            try:
                yield id, self.path / name
            except BaseException:
                with suppress(OSError), self._locked() as now:
                    self._sweep(now, [name])
                    self._record(now)
                raise

    def add(self, snapshot: Snapshot, pruner: Pruner) -> None:
        with self._locked() as now:
            newest = now.add_capture(snapshot)
            to_delete = pruner.plan(now, just_written=snapshot.id).to_delete
            self._record(now, added=snapshot, resume_from=newest)
            self._unlist(now, to_delete)
        self._remove(to_delete)

    def pin(self, id: int, pinned: bool) -> None:
        with self._locked() as now:
            now.snapshots[id] = replace(self.find(id, now), pinned=pinned)
            self._record(now)

    def delete(self, id: int) -> None:
        with self._locked() as now:
            to_delete = [self.find(id, now)]
            self._unlist(now, to_delete)
        self._remove(to_delete)

    def prune(self, pruner: Pruner, *, dry_run: bool) -> Pruning:
        pruner.forget_checksums()
        pruning = pruner.plan(survey(self.path))  # so that the slow checks do not hold the lock
        if dry_run or not pruning.to_delete:
            return pruning
        with self._locked() as now:
            pruning = pruner.plan(now)
            self._unlist(now, pruning.to_delete)
        self._remove(pruning.to_delete)
        return pruning

    def repair(self, damaged: Collection[Snapshot]) -> None:
        with self._locked() as now:
            state.update(self.path, now, resume_from=state.best_to_resume_from(now, damaged))

    def _record(
        self, now: Survey, added: Snapshot | None = None, resume_from: Snapshot | None = None
    ) -> None:
        self._write_manifest(now)
        state.update(self.path, now, added=added, resume_from=resume_from)

    def _write_manifest(self, now: Survey) -> None:
        stale = [name for name in self._claims() if lock.is_free(self._claim_on(name))]
        self._sweep(now, stale)
        manifest.write(self.path, now)
        leftovers.remove(*map(self._claim_on, stale))

    def _unlist(self, now: Survey, to_delete: Sequence[Snapshot]) -> None:
        """Take snapshots off the records. On a full disk, their files go first, to make room."""
        if not to_delete:
            return
        rest = replace(now, snapshots=dict(now.snapshots))
        for each in to_delete:
            del rest.snapshots[each.id]

        try:
            self._write_manifest(now)  # so that the ids stay taken, whatever happens next
            # The state file lets go of a snapshot first, or it would pass for a newcomer.
            state.update(self.path, rest, deleted=to_delete)
            for each in to_delete:
                Path(self._claim_on(name_of(each.path))).touch()
            manifest.write(self.path, rest)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            self._remove(to_delete)
            self._record_after_making_room(rest, to_delete)

    def _record_after_making_room(self, now: Survey, deleted: Sequence[Snapshot]) -> None:
        try:
            state.update(self.path, now, deleted=deleted)
            self._write_manifest(now)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            warn(
                "the disk is still full, so the state file may name what was deleted; "
                "`ckpt-inspect snapshots --repair` mends that"
            )

    def _remove(self, snapshots: Sequence[Snapshot]) -> None:
        for each in snapshots:
            for file in each.files:
                Path(file).unlink(missing_ok=True)
            leftovers.remove(self._claim_on(name_of(each.path)))

    def _sweep(self, now: Survey, names: Sequence[str]) -> None:
        """Remove what a capture or a deletion that did not end has left."""
        listed = {name_of(each.path) for each in now.snapshots.values()}
        files = files_by_name(self.path) if names else {}
        for name in names:
            now.next_id = max(now.next_id, (id_of(name) or 0) + 1)
            if name not in listed:
                leftovers.remove(*files.get(name, ()))
        leftovers.remove_all(self.path.key, [*names, manifest.NAME, state_file.NAME])

    def _claims(self) -> list[str]:
        return [name.removesuffix(CLAIM) for name in self.path.names() if name.endswith(CLAIM)]

    def _claim_on(self, name: str) -> str:
        return os.path.join(self.path.key, name + CLAIM)

    @contextmanager
    def _locked(self) -> Iterator[Survey]:
        with ExitStack() as held:
            try:
                held.enter_context(lock.exclusive(os.path.join(self.path.key, _LOCK)))
            except OSError as error:  # if its file can't be made, nobody else holds it either
                if error.errno not in _NO_ROOM:
                    raise
            yield survey(self.path)
