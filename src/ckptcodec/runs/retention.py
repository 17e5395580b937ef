"""Choosing which snapshots to delete."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ckptcodec.errors import InvalidArgumentError
from ckptcodec.runs.health import Health
from ckptcodec.runs.manifest import Snapshot
from ckptcodec.runs.scan import Run, Save
from ckptcodec.storage.store import StorePath


class Pruning(NamedTuple):
    to_delete: list[Save]
    #: Those found to be incomplete or corrupt. They are neither counted nor deleted.
    damaged: list[Save]
    #: Those that stay only because the later ones have diverged.
    spared: list[Save]


@dataclass(frozen=True)
class Retention:
    keep_last: int | None = None
    keep_best: int | None = None
    metric: str | None = None
    mode: str = "min"
    keep_every: int | None = None
    keep_interval: float | None = None
    max_bytes: int | None = None

    def __post_init__(self) -> None:
        for name in ("keep_last", "keep_best", "keep_every", "keep_interval", "max_bytes"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InvalidArgumentError(f"{name} must be over 0, not {value}")
        if self.keep_best and not self.metric:
            raise InvalidArgumentError("keep_best needs a metric to go by")
        _require_mode(self.mode)

    def plan(self, run: Run, health: Health, just_written: int | None = None) -> Pruning:
        """What to delete, such that a sound snapshot stays, and one from before any divergence."""
        # What nothing recorded, and only its files' times show to be abandoned, is left alone.
        saves = [
            save
            for save in run.saves
            if save.status == "alive"
            or (save.status == "abandoned" and (save.record or save.listed_time is not None))
        ]
        if run.doubt:
            saves = [save for save in saves if save.is_capture]
        saves.sort(key=lambda save: save.status == "alive")  # so that the live ones count as newer
        snapshots = {save.id: save.snapshot() for save in saves}
        links = (path for path in run.folder.children() if os.path.islink(path.key))
        linked = {os.path.realpath(path.key) for path in links}  # as by a link called "best"
        resumed = {
            save.id
            for save in saves
            if save.name == run.latest_name
            or any(_own_place(path) in linked for path in (save.path, *save.files) if linked)
        }

        def surplus(among: list[Save], also_kept: Collection[Save] = ()) -> list[Save]:
            protected = resumed | {save.id for save in also_kept}
            unwanted = self._surplus(among, snapshots, protected)
            return [save for save in among if save.id in unwanted]

        if not surplus(saves):
            return Pruning([], [], [])
        counted = list(filter(health.is_complete, saves))
        # The newest always stays, so it is the one that has to be sound.
        while (
            surplus(counted) and counted[-1].id != just_written and not health.is_sound(counted[-1])
        ):
            counted.pop()
        usual = {save.id for save in surplus(counted)}
        good = health.before_divergence(counted) if usual else []
        ids = {save.id for save in counted}
        damaged = [save for save in saves if save.id not in ids]
        return Pruning(surplus(counted, good), damaged, [s for s in good if s.id in usual])

    def _surplus(
        self, saves: list[Save], by_id: Mapping[int, Snapshot], also_kept: set[int]
    ) -> set[int]:
        snapshots = [by_id[save.id] for save in saves]
        protected = also_kept | {
            each.id for each in snapshots if each.pinned or each is snapshots[-1]
        }
        kept = protected | {each.id for each in self._wanted(snapshots)}

        size = sum(each.size for each in snapshots if each.id in kept)
        for each in snapshots:
            is_too_much = self.max_bytes is not None and size > self.max_bytes
            if is_too_much and each.id in kept and each.id not in protected:
                kept.remove(each.id)
                size -= each.size
        return {each.id for each in snapshots} - kept

    def _wanted(self, snapshots: Sequence[Snapshot]) -> Iterator[Snapshot]:
        if not (self.keep_last or self.keep_best or self.keep_every or self.keep_interval):
            yield from snapshots
        if self.keep_last:
            yield from snapshots[-self.keep_last :]
        if self.keep_best and self.metric:
            yield from ranked(snapshots, self.metric, self.mode)[: self.keep_best]
        if self.keep_every:
            yield from _every(snapshots, self.keep_every)
        if self.keep_interval:
            yield from _spaced(snapshots, self.keep_interval)


def _own_place(path: StorePath) -> str:
    """Where it really is; but for a link, where the link is."""
    return os.path.join(os.path.realpath(path.parent.key), path.name)


def ranked(snapshots: Sequence[Snapshot], metric: str, mode: str) -> list[Snapshot]:
    """The best first, and of equals the newer. Those without a number are left out."""
    _require_mode(mode)
    rated = [each for each in snapshots if not math.isnan(each.metrics.get(metric, math.nan))]
    sign = 1 if mode == "min" else -1
    return sorted(rated, key=lambda each: (sign * each.metrics[metric], -each.id))


def _require_mode(mode: str) -> None:
    if mode not in ("min", "max"):
        raise InvalidArgumentError(f'mode must be "min" or "max", not {mode!r}')


def _every(snapshots: Sequence[Snapshot], period: int) -> list[Snapshot]:
    return [
        each for each in snapshots if not (each.id if each.step is None else each.step) % period
    ]


def _spaced(snapshots: Sequence[Snapshot], seconds: float) -> Iterator[Snapshot]:
    last = -math.inf
    for each in snapshots:
        if each.time - last >= seconds:
            last = each.time
            yield each
