"""Counting what turns up in tensors as they are read, such as overflows."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Hashable, ItemsView
from typing import Generic, TypeVar

from ckptcodec.core.regions import Occupancy, Region

Key = TypeVar("Key", bound=Hashable)

_lock = threading.Lock()  # one for all, as a tally with its own would not pickle


class Tally(Generic[Key]):
    """Each element counts once, though a writer go over it twice or a worker repeat its task.

    So a count is ignored if its region meets one that has been counted.
    """

    def __init__(self) -> None:
        self._counts: dict[tuple[Key, Region], int] = {}
        self._counted: defaultdict[Key, Occupancy] = defaultdict(Occupancy)

    def add(self, key: Key, region: Region, count: int) -> None:
        if not count:
            return
        with _lock:
            if not any(True for _ in self._counted[key].overlapping(region)):
                self._counted[key].add(region)
                self._counts[key, region] = count

    def update(self, other: Tally[Key]) -> None:
        for (key, region), count in list(other.counts()):
            self.add(key, region, count)

    def counts(self) -> ItemsView[tuple[Key, Region], int]:
        return self._counts.items()

    def totals(self) -> dict[Key, int]:
        totals: defaultdict[Key, int] = defaultdict(int)
        for (key, _), count in self.counts():
            totals[key] += count
        return dict(totals)
