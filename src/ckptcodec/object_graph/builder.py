"""Adding objects to a graph."""

from __future__ import annotations

from collections.abc import Iterable

from ckptcodec.proto import TrackableObjectGraph


class GraphBuilder:
    """Nodes go by their numbers. The graph that it is given is changed in place."""

    def __init__(self, graph: TrackableObjectGraph) -> None:
        self.graph = graph
        self.nodes = graph.nodes
        if not self.nodes:
            self.add_node()
        self._children = {
            (number, child.local_name): child.node_id
            for number, node in enumerate(self.nodes)
            for child in node.children
        }
        self._slots = {
            (number, slot.original_variable_node_id, slot.slot_name): slot.slot_variable_node_id
            for number, node in enumerate(self.nodes)
            for slot in node.slot_variables
        }

    def add_node(self) -> int:
        self.nodes.add()
        return len(self.nodes) - 1

    def link(self, parent: int, name: str, child: int) -> None:
        """Unless the parent has a child of that name."""
        if (parent, name) not in self._children:
            self._children[parent, name] = child
            self.nodes[parent].children.add(local_name=name, node_id=child)

    def child(self, parent: int, name: str) -> int:
        """The one that is there, or else a new one."""
        if (parent, name) not in self._children:
            self.link(parent, name, self.add_node())
        return self._children[parent, name]

    def along(self, names: Iterable[str], start: int = 0) -> list[int]:
        """The root, or ``start``, and each node on the way from it."""
        numbers = [start]
        for name in names:
            numbers.append(self.child(numbers[-1], name))
        return numbers

    def slot(self, optimizer: int, variable: int, name: str) -> int:
        """The one that is there, or else a new one."""
        if (optimizer, variable, name) not in self._slots:
            node = self._slots[optimizer, variable, name] = self.add_node()
            self.nodes[optimizer].slot_variables.add(
                original_variable_node_id=variable, slot_name=name, slot_variable_node_id=node
            )
        return self._slots[optimizer, variable, name]
