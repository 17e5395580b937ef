"""Changing a snapshot folder, in steps that a crash may come between.

The manifest is the truth, and changes only under the folder's lock. Files come before their entry
and go after it, outside that lock. Meanwhile their writer holds a claim on their name: a locked
file, which keeps the id from others, and once its holder has died, shows whose the remains are.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from ckptcodec.formats import state_file
from ckptcodec.snapshots import manifest
from ckptcodec.snapshots.manifest import Manifest, Snapshot
from ckptcodec.snapshots.survey import CLAIM, family_of, files_called, id_of, name_of, survey
from ckptcodec.storage import leftovers, lock
from ckptcodec.storage.files import list_folder

_LOCK = f"snapshots{leftovers.LOCK}"


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path

    @contextmanager
    def claim_next(self) -> Iterator[tuple[int, str]]:
        """An id that nobody has had, and the path for it. On an error, what is there is removed."""
        os.makedirs(self.path, exist_ok=True)
        state_file.require_writable(os.path.join(self.path, state_file.NAME))
        with ExitStack() as claim:
            with self._locked():
                now = survey(self.path)
                latest = next(reversed(now.snapshots.values()), None)
                start, end = (latest and family_of(name_of(latest.path))) or ("ckpt-", "")
                id = max([now.next_id, *((id_of(name) or 0) + 1 for name in self._claims())])
                while files_called(self.path, name := f"{start}{id}{end}"):
                    id += 1  # they are someone else's
                claim.enter_context(lock.exclusive(self._claim_on(name)))
            try:
                yield id, os.path.join(self.path, name)
            except BaseException:
                with suppress(OSError):
                    self.change(lambda now: (), abandoned=[name])
                raise

    def change(
        self, edit: Callable[[Manifest], Sequence[Snapshot]], abandoned: Sequence[str] = ()
    ) -> list[Snapshot]:
        """``edit`` may change the manifest, and returns the snapshots that are to be deleted."""
        with ExitStack() as claims:
            with self._locked():
                now = survey(self.path)
                doomed = list(edit(now))
                stale = [name for name in self._claims() if lock.is_free(self._claim_on(name))]
                self._sweep(now, [*stale, *abandoned])
                now.next_id = max([now.next_id, *(id + 1 for id in now.snapshots)])
                manifest.write(self.path, now)
                leftovers.remove(*map(self._claim_on, stale))

                # The state file lets go of a snapshot first, or it would pass for a newcomer.
                for each in doomed:
                    del now.snapshots[each.id]
                self._write_state_file(now)
                # One that was overtaken may be doomed while its own writer still has the claim.
                for name in {name_of(each.path) for each in doomed}.difference(self._claims()):
                    claims.enter_context(lock.exclusive(self._claim_on(name)))
                if doomed:
                    manifest.write(self.path, now)
            leftovers.remove(*(file for each in doomed for file in each.files))
        return doomed

    def repair(self) -> None:
        with self._locked():
            self._write_state_file(survey(self.path))

    def _sweep(self, now: Manifest, names: Sequence[str]) -> None:
        """Remove what a capture or a deletion that did not end has left."""
        listed = {name_of(each.path) for each in now.snapshots.values()}
        for name in names:
            now.next_id = max(now.next_id, (id_of(name) or 0) + 1)
            leftovers.remove_all(os.path.join(self.path, name))
            if name not in listed:
                leftovers.remove(*files_called(self.path, name))
        for name in (manifest.NAME, state_file.NAME):
            leftovers.remove_all(os.path.join(self.path, name))

    def _write_state_file(self, now: Manifest) -> None:
        times = {
            os.path.basename(now.snapshots[i].path): now.snapshots[i].time
            for i in sorted(now.snapshots)
        }
        state_file.write(os.path.join(self.path, state_file.NAME), times)

    def _claims(self) -> list[str]:
        return [name.removesuffix(CLAIM) for name in list_folder(self.path) if name.endswith(CLAIM)]

    def _claim_on(self, name: str) -> str:
        return os.path.join(self.path, name + CLAIM)

    def _locked(self) -> AbstractContextManager[bool]:
        return lock.exclusive(os.path.join(self.path, _LOCK))
