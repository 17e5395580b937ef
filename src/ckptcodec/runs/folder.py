"""Changing a snapshot folder, in steps that a crash may come between.

The manifest changes only under the folder's lock. Files come before their entry and go after it,
outside that lock. Meanwhile there is a claim on their name: an empty file, which a writer holds
locked to keep the id from others. A claim that nobody holds marks files as unwanted.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ckptcodec.discovery import state_file
from ckptcodec.discovery.find import find_by_prefix
from ckptcodec.discovery.names import prefix_of
from ckptcodec.engine import guard
from ckptcodec.errors import CheckpointNotFoundError, some_of, warn
from ckptcodec.runs import manifest, pins, series
from ckptcodec.runs.health import Health
from ckptcodec.runs.manifest import Manifest, Snapshot
from ckptcodec.runs.retention import Pruning, Retention
from ckptcodec.runs.scan import CLAIM, Run, Save, name_of, scan
from ckptcodec.storage import temporary
from ckptcodec.storage.local import atomic, lock
from ckptcodec.storage.store import StorePath

_LOCK = f"snapshots{temporary.LOCK}"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NoSuchSnapshotError(CheckpointNotFoundError, KeyError):
    """Known to users only as its two bases."""


class Folder:
    def __init__(self, path: StorePath, pattern: str | None, retention: Retention) -> None:
        self.path, self.health = path, Health()
        self._pattern, self._retention = pattern, retention
        self._explained: set[int] = set()

    def scan(self, added: Snapshot | None = None) -> Run:
        """The run, without files that only have a snapshot's name. ``added`` counts as recorded."""
        known = manifest.read(self.path)
        known.snapshots |= {added.id: added} if added else {}
        run = scan(self.path, self._pattern, known)
        ours = (
            s
            for s in run.saves
            if s.location or s.record or s.listed_time is not None or s.is_tensorflows
        )
        return replace(run, saves=list(ours))

    def find(self, id: int, run: Run) -> Save:
        if (save := next((save for save in run.saves if save.id == id), None)) is None:
            raise NoSuchSnapshotError(f"there is no snapshot {id!r}", file=str(self.path))
        return save

    @contextmanager
    def claim_next(self) -> Iterator[tuple[int, StorePath]]:
        """An id that nobody has had, and the path for it. On an error, what is there is removed."""
        os.makedirs(self.path.key, exist_ok=True)
        guard.require_state_file(self.path / state_file.NAME)
        with ExitStack() as claim:
            with self._locked() as run:
                kin = [s for s in run.saves if s.is_capture or (s.is_tensorflows and not run.doubt)]
                start, end = (kin and series.next_name(kin[-1].name)) or ("ckpt-", "")
                id = max([run.next_id, *(_id_in(name) + 1 for name in self._claims())])
                taken = set(map(prefix_of, self.path.names()))
                while (name := f"{start}{id}{end}") in taken:
                    id += 1  # they are someone else's
                claim.enter_context(lock.exclusive(self._claim_on(name)))
            try:
                yield id, self.path / name
            except BaseException:
                with suppress(OSError), self._locked() as run:
                    self._write_manifest(run, abandoned=[name])
                raise

    def add(self, snapshot: Snapshot) -> None:
        with self._locked(snapshot) as run:
            added = self.find(snapshot.id, run)
            self._write_manifest(run)
            # Another capture may have overtaken this one.
            newest = max((save for save in run.saves if save.is_capture), key=lambda save: save.id)
            self._update_state_file(run, added=added, resume_from=newest)
            run = self.scan()
            pruning = self._retention.plan(run, self.health, just_written=snapshot.id)
            self._unlist(run, pruning.to_delete)
        self._finish(pruning)

    def pin(self, id: int, pinned: bool) -> None:
        with self._locked() as run:
            save = self.find(id, run)
            in_folder = tuple(dict.fromkeys(map(self._top_name, save.files)))
            record = save.record or replace(save.snapshot(), files=in_folder)
            changed = replace(save, record=replace(record, pinned=pinned))
            run = replace(run, saves=[changed if each is save else each for each in run.saves])
            self._write_manifest(run)
            self._update_state_file(run)
            if not pinned and not self._is_displaced(save):
                pins.remove(self.path, id)

    def delete(self, id: int) -> None:
        with self._locked() as run:
            self._unlist(run, to_delete := [self.find(id, run)])
        self._remove(to_delete)

    def prune(self, *, dry_run: bool) -> Pruning:
        self.health = Health()  # bytes can rot while a file's time and size stay the same
        (run := self.scan()).require_certain()
        pruning = self._retention.plan(run, self.health)  # so that no slow check holds the lock
        if (pruning.to_delete or self.bare_pins(run)) and not dry_run:
            with self._locked() as run:
                run.require_certain()
                if self.bare_pins(run):
                    self._write_manifest(run)
                pruning = self._retention.plan(run, self.health)
                self._unlist(run, pruning.to_delete)
        self._finish(pruning._replace(to_delete=[]) if dry_run else pruning)
        return pruning

    def bare_pins(self, run: Run) -> list[Save]:
        """Those that the manifest calls pinned, but that have no files of their own yet."""
        pinned = (save for save in run.saves if save.record and save.record.pinned)
        return [save for save in pinned if not pins.folder_of(self.path, save.id).is_folder()]

    def misses(self, save: Save | None) -> bool:
        """Whether TensorFlow, which takes the state file at its word, would not resume from it."""
        if save is None or not save.is_tensorflows:
            return False
        latest = state_file.read(self.path / state_file.NAME).latest
        return latest is None or (self.path / latest).canonical() != save.path.canonical()

    def resume_from(self, save: Save) -> None:
        with self._locked() as run:
            self._update_state_file(run, resume_from=save)

    def _finish(self, pruning: Pruning) -> None:
        self._remove(pruning.to_delete)
        if new := [save for save in pruning.spared if save.id not in self._explained]:
            self._explained.update(save.id for save in new)
            warn(
                f"{some_of([save.name for save in new])} stays, as the newest checkpoint from "
                "before the weights went NaN or Inf"
            )

    def _write_manifest(
        self, run: Run, abandoned: Sequence[str] = (), deleted: Collection[Save] = ()
    ) -> None:
        """It also pins what is to be pinned, and sweeps up after writers that have died."""
        stale = [name for name in self._claims() if lock.is_free(self._claim_on(name))]
        self._sweep(run, [*stale, *abandoned])
        next_id = max([run.next_id, *(_id_in(name) + 1 for name in (*stale, *abandoned))])
        old = manifest.read(self.path).snapshots
        # With a pattern, the scan has not looked at the other snapshots.
        records = {s.record.id: s.record for s in run.others if s.record}
        for save in (save for save in run.saves if save.record and save not in deleted):
            assert save.record is not None
            has_pin = pins.folder_of(self.path, save.id).is_folder() and save.id in old
            if save.record.pinned and not has_pin:
                pins.make(self.path, save.id, save.files, may_link=save.is_tensorflows)
            records[save.id] = save.record
        manifest.write(self.path, Manifest(next_id, records))
        atomic.remove(*map(self._claim_on, stale))

    def _update_state_file(
        self,
        run: Run,
        *,
        deleted: Collection[Save] = (),
        added: Save | None = None,
        resume_from: Save | None = None,
    ) -> None:
        """Keep it true, without giving TensorFlow leave to delete more than it had.

        TensorFlow deletes from the list of the managed, so only an ``added`` capture joins that.
        """
        path = self.path / state_file.NAME
        old = state_file.read(path)  # only now, as TensorFlow takes no lock and may have written it
        in_place = [save for save in run.saves if not self._is_displaced(save)]
        gone = {save.name for save in deleted if not self._is_displaced(save)}
        saves = {save.name: save for save in in_place}
        present = set(map(prefix_of, self.path.names()))

        def relative(save: Save) -> str:
            return os.path.relpath(save.path.key, self.path.key)

        def carried_over(recorded: str | None) -> str | None:
            """A snapshot's path becomes relative. Anything else stays as it is, if it exists."""
            if recorded is None or recorded in map(relative, deleted) or name_of(recorded) in gone:
                return None
            if (name := name_of(recorded)) in saves and not recorded.startswith(pins.NAME):
                return relative(saves[name])
            may_exist = name in present or os.path.dirname(recorded)
            return recorded if may_exist and find_by_prefix(self.path / recorded) else None

        managed = {new: time for each, time in old.managed.items() if (new := carried_over(each))}
        if added and added.record:
            managed[relative(added)] = added.record.time
        for save in in_place:
            if save.record and save.record.pinned:
                managed.pop(relative(save), None)
        latest = relative(resume_from) if resume_from else carried_over(old.latest)
        if latest is None:
            ranked = sorted(
                (s for s in run.saves if s.status != "unfinished"),
                key=lambda s: s.status == "alive",
            )
            left = (
                s
                for s in reversed(ranked)
                if s not in deleted and s.is_tensorflows and s.is_complete()
            )
            latest = next(map(relative, left), None)
        if latest in managed:  # TensorFlow expects it last
            managed[latest] = managed.pop(latest)

        state = state_file.State(latest, managed, old.last_preserved)
        if state != old or resume_from:
            guard.require_state_file(path)
            if latest is None:
                atomic.remove(path.key)
            else:
                state_file.write(path, state)

    def _unlist(self, run: Run, to_delete: Sequence[Save]) -> None:
        """Take snapshots off the records. On a full disk, their files go first, to make room."""
        if not to_delete:
            return
        try:
            self._write_manifest(run)  # so that the ids stay taken, whatever happens next
            self._update_state_file(run, deleted=to_delete)
            for save in to_delete:
                if not self._is_displaced(save):
                    Path(self._claim_on(save.name)).touch()
            records = {s.record.id: s.record for s in run.saves + run.others if s.record}
            for save in to_delete:
                records.pop(save.id, None)
            manifest.write(self.path, Manifest(manifest.read(self.path).next_id, records))
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            self._remove(to_delete)
            self._record_after_making_room(run, to_delete)

    def _record_after_making_room(self, run: Run, deleted: Sequence[Save]) -> None:
        try:
            self._update_state_file(run, deleted=deleted)
            self._write_manifest(run, deleted=deleted)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            warn(
                "the disk is still full, so the state file may name what was deleted; "
                "`ckpt-inspect snapshots --repair` mends that"
            )

    def _remove(self, saves: Sequence[Save]) -> None:
        for save in saves:
            is_folder = save.path.is_folder()
            for file in save.files:
                Path(file.key).unlink(missing_ok=True)
            for folder, _, _ in os.walk(save.path.key, topdown=False) if is_folder else ():
                with suppress(OSError):  # whatever else is in it stays
                    os.rmdir(folder)
            if save.record:
                pins.remove(self.path, save.id)
            if not self._is_displaced(save):
                atomic.remove(self._claim_on(save.name))
            self.health.forget(save)

    def _sweep(self, run: Run, names: Sequence[str]) -> None:
        """Remove what a capture or a deletion that did not end has left."""
        unwanted = set(names) - {save.name for save in run.saves + run.others}
        if unwanted:
            files = (name for name in self.path.names() if prefix_of(name) in unwanted)
            atomic.remove(*((self.path / name).key for name in files))
        atomic.remove_all(self.path.key, [*names, manifest.NAME, state_file.NAME])

    def _is_displaced(self, save: Save) -> bool:
        """Whether only its pin is left, and its own name may be another checkpoint's."""
        return save.path.key.startswith(os.path.join(self.path.key, pins.NAME, ""))

    def _top_name(self, file: StorePath) -> str:
        return Path(os.path.relpath(file.key, self.path.key)).parts[0]

    def _claims(self) -> list[str]:
        return [name.removesuffix(CLAIM) for name in self.path.names() if name.endswith(CLAIM)]

    def _claim_on(self, name: str) -> str:
        return os.path.join(self.path.key, name + CLAIM)

    @contextmanager
    def _locked(self, added: Snapshot | None = None) -> Iterator[Run]:
        with ExitStack() as held:
            try:
                held.enter_context(lock.exclusive(os.path.join(self.path.key, _LOCK)))
            except OSError as error:  # if its file can't be made, nobody else holds it either
                if error.errno not in _NO_ROOM:
                    raise
            yield self.scan(added)


def _id_in(name: str) -> int:
    around = series.next_name(name)
    return int(name.removeprefix(around[0]).removesuffix(around[1])) if around else 0
