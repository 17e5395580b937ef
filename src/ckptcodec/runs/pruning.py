"""Choosing what to delete, so that a good snapshot always stays."""

from __future__ import annotations

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from ckptcodec.errors import CheckpointNotFoundError
from ckptcodec.runs.manifest import Snapshot
from ckptcodec.runs.retention import Retention
from ckptcodec.runs.survey import Survey, is_complete
from ckptcodec.storage.local.store import local_path
from ckptcodec.tools.verify import verify


class Pruning(NamedTuple):
    to_delete: list[Snapshot]
    #: Those found to be incomplete or corrupt. They are neither counted nor deleted.
    damaged: list[Snapshot]


class Pruner:
    """It remembers the result of each check for as long as the files stay as they were."""

    def __init__(self, retention: Retention) -> None:
        self._retention = retention
        self._is_complete = _Remembered(is_complete)
        self._is_intact = _Remembered(_passes_checksums)

    def plan(self, now: Survey, just_written: int | None = None) -> Pruning:
        def surplus(snapshots: list[Snapshot]) -> list[Snapshot]:
            return [s for s in self._retention.surplus(snapshots) if s.id != now.resume_id]

        committed = now.committed()
        if not surplus(committed):
            return Pruning([], [])
        counted = [snapshot for snapshot in committed if self._is_complete(snapshot)]
        # The newest always stays, so it is the one that has to be good.
        while surplus(counted) and counted[-1].id != just_written:
            if self._is_intact(counted[-1]):
                break
            counted.pop()
        ids = {snapshot.id for snapshot in counted}
        return Pruning(surplus(counted), [s for s in committed if s.id not in ids])

    def damaged_at_the_end(self, now: Survey) -> list[Snapshot]:
        """Those that fail their checksums, back to the newest that passes."""
        return list(takewhile(lambda each: not self._is_intact(each), reversed(now.oldest_first())))

    def forget_checksums(self) -> None:
        """Bytes can rot while a file's time and size stay the same."""
        self._is_intact = _Remembered(_passes_checksums)


class _Remembered:
    def __init__(self, check: Callable[[Snapshot], bool]) -> None:
        self._check = check
        self._passed: dict[int, object] = {}

    def __call__(self, snapshot: Snapshot) -> bool:
        version = [local_path(file).stat() for file in snapshot.files]
        if None in version:
            return False
        if self._passed.get(snapshot.id) != version and self._check(snapshot):
            self._passed[snapshot.id] = version
        return self._passed.get(snapshot.id) == version


def _passes_checksums(snapshot: Snapshot) -> bool:
    try:
        return verify(snapshot.path).ok
    except CheckpointNotFoundError:  # another process has deleted it meanwhile
        return False
