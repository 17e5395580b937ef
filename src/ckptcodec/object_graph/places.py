"""Where each object of a graph is, as its author would say.

A key has the shortest path to a variable. In Keras 3 that may lead through the optimizer, and in a
SavedModel through a flat list of all the weights. A place is the shortest path that does neither.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.variables import keys

THROUGH_OPTIMIZER = "_trainable_variables"
_SHORT_CUTS = {
    *("variables", "trainable_variables", "non_trainable_variables", "_all_variables"),
    *("keras_api", THROUGH_OPTIMIZER),
}


class Edge(NamedTuple):
    parent: int
    name: str
    child: int


class Places:
    def __init__(self, graph: TrackableObjectGraph) -> None:
        self._graph = graph
        #: The one that leads to each node, a parent's before its children's.
        self.edges: dict[int, Edge] = {}
        nodes = graph.nodes
        waiting = deque(self._edges_from(0) if nodes else ())
        last_resorts: deque[Edge] = deque()
        while waiting or last_resorts:
            is_last_resort = not waiting
            edge = (waiting or last_resorts).popleft()
            if edge.name in _SHORT_CUTS and not is_last_resort:
                last_resorts.append(edge)
            elif 0 < edge.child < len(nodes) and edge.child not in self.edges:
                self.edges[edge.child] = edge
                waiting += self._edges_from(edge.child)

    def route(self, node: int) -> list[Edge]:
        """From the root. It is empty for the root itself, and for a slot, which no path reaches."""
        route = []
        while edge := self.edges.get(node):
            route.append(edge)
            node = edge.parent
        return route[::-1]

    def path(self, node: int) -> str:
        return keys.join(edge.name for edge in self.route(node))

    def aliases(self) -> Iterator[Edge]:
        """The other edges between objects, such as a tied weight has, but for the short cuts."""
        proper = {0}
        for edge in self.edges.values():
            if edge.parent in proper and edge.name not in _SHORT_CUTS:
                proper.add(edge.child)
        for parent in sorted(proper) if self._graph.nodes else ():
            for edge in self._edges_from(parent):
                if self.edges.get(edge.child, edge) != edge and edge.name not in _SHORT_CUTS:
                    yield edge

    def tied_paths(self) -> dict[str, list[str]]:
        """By key: the ways to a variable that lead through another parent than its place does."""
        ties = defaultdict(list)
        for edge in self.aliases():
            if edge.parent != self.edges[edge.child].parent:
                ties[edge.child].append([*self.route(edge.parent), edge])
        return {
            key: [
                keys.join(edge.name for edge in [*start, *route[depth + 1 :]])
                for depth, edge in enumerate(route)
                for start in ties[edge.child]
            ]
            for key, route in self._variables()
        }

    def paths_of_variables(self) -> dict[str, list[str]]:
        """By key: the place, and the same with each other name that a parent has for a child."""
        other_names = defaultdict(list)
        for edge in self.aliases():
            if edge.parent == self.edges[edge.child].parent:
                other_names[edge.child].append(edge.name)
        found = {}
        for key, route in self._variables():
            names = [edge.name for edge in route]
            found[key] = [keys.join(names)] + [
                keys.join([*names[:depth], other, *names[depth + 1 :]])
                for depth, edge in enumerate(route)
                for other in other_names[edge.child]
            ]
        return found

    def _variables(self) -> Iterator[tuple[str, list[Edge]]]:
        for node in self.edges:
            for attribute in self._graph.nodes[node].attributes:
                if attribute.name == "VARIABLE_VALUE":
                    yield attribute.checkpoint_key, self.route(node)

    def _edges_from(self, parent: int) -> list[Edge]:
        children = self._graph.nodes[parent].children
        return [Edge(parent, child.local_name, child.node_id) for child in children]
