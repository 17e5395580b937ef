"""Where each object of a graph is, as its author would say.

A key has the shortest path to a variable. In Keras 3 that may lead through the optimizer, and in a
SavedModel through a flat list of all the weights. A place is the shortest path that does neither.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from ckptcodec.object_graph import keys
from ckptcodec.proto import TrackableObjectGraph

_SHORT_CUTS = {
    *("variables", "trainable_variables", "non_trainable_variables", "_all_variables"),
    *("_trainable_variables", "keras_api"),
}


class Edge(NamedTuple):
    parent: int
    name: str
    child: int


class Places:
    def __init__(self, graph: TrackableObjectGraph) -> None:
        self._graph = graph
        self._edges: dict[int, Edge] = {}  # the one that leads to each node
        nodes = graph.nodes
        waiting = deque(self._edges_from(0) if nodes else ())
        last_resorts: deque[Edge] = deque()
        while waiting or last_resorts:
            is_last_resort = not waiting
            edge = (waiting or last_resorts).popleft()
            if edge.name in _SHORT_CUTS and not is_last_resort:
                last_resorts.append(edge)
            elif 0 < edge.child < len(nodes) and edge.child not in self._edges:
                self._edges[edge.child] = edge
                waiting += self._edges_from(edge.child)

    def route(self, node: int) -> list[Edge]:
        """From the root. It is empty for the root itself, and for a slot, which no path reaches."""
        route = []
        while edge := self._edges.get(node):
            route.append(edge)
            node = edge.parent
        return route[::-1]

    def of_variables(self) -> dict[str, str]:
        """Each variable's path, by its key."""
        return {
            attribute.checkpoint_key: keys.join(edge.name for edge in self.route(number))
            for number in self._edges
            for attribute in self._graph.nodes[number].attributes
            if attribute.name == "VARIABLE_VALUE"
        }

    def _edges_from(self, parent: int) -> list[Edge]:
        children = self._graph.nodes[parent].children
        return [Edge(parent, child.local_name, child.node_id) for child in children]
