"""The step that a checkpoint holds, for where the number in its name only counts the saves."""

from __future__ import annotations

from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.object_graph.keys import VALUE

_SAVES = f"save_counter{VALUE}"
_STEPS = ("global_step", "step", "iter", "iterations", "_iterations")  # the surest first


def stored_step(tensors: StoredSet, number: int) -> int | None:
    """None unless ``number`` is the save counter's, as it is for a ``CheckpointManager``."""
    if _whole_number(tensors, _SAVES) != number:
        return None
    keys = (key for name in _STEPS for key in tensors if f"/{key}".endswith(f"/{name}{VALUE}"))
    steps = (_whole_number(tensors, key) for key in keys)
    return next(filter(None, steps), None)  # a 0 is of a counter that is not in use


def _whole_number(tensors: StoredSet, key: str) -> int | None:
    is_one = key in tensors and not tensors[key].shape and tensors[key].dtype.kind == "int"
    return int(tensors.read(key)) if is_one else None
