"""The steps that checkpoints hold, for where the numbers in their names only count the saves.

A ``CheckpointManager`` numbers its saves from 1, unless it is given a ``checkpoint_number``.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache

from ckptcodec.discovery import names
from ckptcodec.discovery.names import Location
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import CheckpointError
from ckptcodec.storage.store import StorePath
from ckptcodec.variables.keys import VALUE

_SAVES = f"save_counter{VALUE}"
_STEPS = ("global_step", "step", "iter", "iterations", "_iterations")  # the surest first


def stored_steps(saves: Sequence[tuple[Location, int, bool]]) -> list[int | None]:
    """Given each save's files, its number and whether it is alive. Empty if the numbers stand.

    The step is the counter that goes up most often through the live saves, and never down.
    """

    def counters_of(location: Location, number: int) -> dict[str, int] | None:
        index = location.files[0]
        found = _counters(index, index.stat()) if names.owner_of(index.name) else {}
        return found and (found if found.get(_SAVES) == number else {})

    newest = next((each for each in reversed(saves) if each[2]), None)
    if newest is None or counters_of(*newest[:2]) == {}:
        return []
    counters = [counters_of(location, number) for location, number, _ in saves]
    alive = [
        each for each, save in zip(counters, saves, strict=True) if save[2] and each is not None
    ]
    rising = {}
    for key in (key for key in (alive or [{}])[-1] if key != _SAVES):
        if all(key in each for each in alive[1:]):
            # An optimizer may have no counter until it has taken a step.
            steps = [each.get(key, 0) for each in alive]
            if steps == sorted(steps) and steps[-1] > (steps[0] if alive[1:] else 0):
                rising[key] = len(set(steps))
    best = max(rising, key=rising.__getitem__, default=None)
    return [None if each is None else each.get(best, 0) for each in counters] if best else []


@lru_cache(maxsize=4096)
def _counters(index: StorePath, version: object) -> dict[str, int] | None:
    """By key. None if the checkpoint is too damaged to tell. ``version`` is for the cache."""
    with suppress(CheckpointError), closing(StoredSet(index, whole=True)) as tensors:
        if _SAVES not in tensors:
            return {}
        keys = [key for name in _STEPS for key in tensors if f"/{key}".endswith(f"/{name}{VALUE}")]
        whole = (
            k for k in (_SAVES, *keys) if not tensors[k].shape and tensors[k].dtype.kind == "int"
        )
        return {key: int(tensors.read(key)) for key in whole}
    return None
