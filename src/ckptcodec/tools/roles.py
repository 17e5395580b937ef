"""Which of a checkpoint's tensors are a model's weights."""

from __future__ import annotations

from ckptcodec.object_graph.roles import Objects
from ckptcodec.tools import optimizer


def weights_of(objects: Objects) -> list[str]:
    """Sorted. Strings, and whole numbers that are scalars, such as steps, are never weights."""
    state, described = optimizer.state_of(objects), objects.variables

    def is_weight(key: str) -> bool:
        tensor = objects.tensors[key]
        if key in state or (key in described and described[key].role != "model"):
            return False
        is_number = tensor.dtype.kind not in ("bytes", "unknown")
        return is_number and (bool(tensor.shape) or tensor.dtype.kind in ("float", "complex"))

    return sorted(filter(is_weight, objects.tensors))
