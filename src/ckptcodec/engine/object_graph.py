"""The tensor in which an object-based checkpoint describes its objects."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from ckptcodec.core import limits
from ckptcodec.errors import CheckpointError, CorruptCheckpointError
from ckptcodec.formats.common import messages
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.stored import HasDtypeAndShape

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def graph_of(tensors: TensorSet) -> TrackableObjectGraph | None:
    if OBJECT_GRAPH not in tensors:
        return None
    with tensors.reading(OBJECT_GRAPH):
        return parse(tensors[OBJECT_GRAPH], tensors[OBJECT_GRAPH].string)


def parse(tensor: HasDtypeAndShape, read: Callable[[], bytes]) -> TrackableObjectGraph:
    if tensor.shape or tensor.dtype.kind != "bytes":
        raise CorruptCheckpointError("the object graph is not a string scalar")
    data = read()
    graph = messages.parse(TrackableObjectGraph, data)
    # Every node but the root is some other's child or slot, and that takes bytes to say.
    limits.require_slices(len(graph.nodes), capacity=len(data) // 8)
    return graph


def own_names(tensors: TensorSet) -> dict[str, str]:
    """The variables' names by their keys, for a hint; none if they cannot be read."""
    with suppress(CheckpointError):
        if (graph := graph_of(tensors)) is None:
            return {key: each.name for key, each in tensors.variables.items() if each.name}
        listed = (attribute for node in graph.nodes for attribute in node.attributes)
        named = {each.checkpoint_key: each.full_name for each in listed if each.full_name}
        return {key: name for key, name in named.items() if key in tensors}
    return {}
