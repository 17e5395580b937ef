"""The steps that checkpoints hold, for where the numbers in their names only count the saves."""

from __future__ import annotations

from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.variables.keys import VALUE

_SAVES = f"save_counter{VALUE}"
_STEPS = ("global_step", "step", "iter", "iterations", "_iterations")  # the surest first


def counters_in(tensors: StoredSet, number: int) -> dict[str, int]:
    """By key. Empty unless ``number`` is the save counter's, as for a ``CheckpointManager``."""
    if _whole_number(tensors, _SAVES) != number:
        return {}
    keys = (key for name in _STEPS for key in tensors if f"/{key}".endswith(f"/{name}{VALUE}"))
    return {key: count for key in keys if (count := _whole_number(tensors, key)) is not None}


def steps_by(counters: list[dict[str, int]]) -> list[int] | None:
    """The values of the counter that goes up most often through the run, and never down."""
    first, *later = counters
    rising = []
    for key in counters[-1]:
        if all(key in each for each in later):
            # An optimizer may have no counter until it has taken a step.
            steps = [first.get(key, 0), *(each[key] for each in later)]
            if steps == sorted(steps) and steps[-1] > (steps[0] if later else 0):
                rising.append(steps)
    return max(rising, key=lambda steps: len(set(steps)), default=None)


def _whole_number(tensors: StoredSet, key: str) -> int | None:
    is_one = key in tensors and not tensors[key].shape and tensors[key].dtype.kind == "int"
    return int(tensors.read(key)) if is_one else None
