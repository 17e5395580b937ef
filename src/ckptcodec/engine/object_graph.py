"""The tensor in which an object-based checkpoint describes its objects."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ckptcodec import proto
from ckptcodec.core import limits
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.formats.common import messages
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.stored import HasDtypeAndShape

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def graph_of(tensors: TensorSet) -> proto.TrackableObjectGraph | None:
    if OBJECT_GRAPH not in tensors:
        return None
    with tensors.reading(OBJECT_GRAPH):
        return parse(tensors[OBJECT_GRAPH], partial(tensors.read_string, OBJECT_GRAPH))


def parse(tensor: HasDtypeAndShape, read: Callable[[], bytes]) -> proto.TrackableObjectGraph:
    if tensor.shape or tensor.dtype.kind != "bytes":
        raise CorruptCheckpointError("the object graph is not a string scalar")
    data = read()
    graph = messages.parse(proto.TrackableObjectGraph, data)
    # Every node but the root is some other's child or slot, and that takes bytes to say.
    limits.require_slices(len(graph.nodes), capacity=len(data) // 8)
    return graph
