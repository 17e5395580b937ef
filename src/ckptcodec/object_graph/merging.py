"""One object graph from several, in which the objects at the same place are one."""

from __future__ import annotations

from collections.abc import Iterable

from ckptcodec.object_graph.builder import GraphBuilder
from ckptcodec.object_graph.places import Places
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.variables import keys


class MergedGraph:
    """Short cuts are left out: a position in one source's list of weights means nothing here."""

    def __init__(self) -> None:
        self.graph = TrackableObjectGraph()
        self._builder = GraphBuilder(self.graph)
        self._keys: set[str] = set()

    def add(self, graph: TrackableObjectGraph) -> dict[str, str]:
        """What is there already stays. Returns the keys that this source's now go by, if others.

        One variable may have another key in each source, and one key may be another variable's.
        """
        places, changed = Places(graph), {}
        for old, new in self._paired_nodes(graph, places).items():
            source, node = graph.nodes[old], self.graph.nodes[new]
            present = {attribute.name: attribute.checkpoint_key for attribute in node.attributes}
            for attribute in source.attributes:
                key = attribute.checkpoint_key
                if attribute.name in present:
                    changed[key] = present[attribute.name]
                    continue
                if key in self._keys and key.endswith(keys.VALUE):
                    changed[key] = _key_by_place(key, old, places, changed)
                node.attributes.append(attribute)
                node.attributes[-1].checkpoint_key = changed.get(key, key)
                self._keys.add(changed.get(key, key))
            if source.registered_saver.name and not node.registered_saver.name:
                node.registered_saver.CopyFrom(source.registered_saver)
        return changed

    def add_variables(self, names: Iterable[str]) -> None:
        """Gives a place to each name that is a variable's key, and is in no graph."""
        for key in names:
            if key.endswith(keys.VALUE) and key not in self._keys and not keys.as_slot(key):
                node = self.graph.nodes[self._builder.along(keys.split(keys.path_of(key)))[-1]]
                if not node.attributes:
                    node.attributes.add(name="VARIABLE_VALUE", checkpoint_key=key)

    def _paired_nodes(self, graph: TrackableObjectGraph, places: Places) -> dict[int, int]:
        """Our nodes, by the numbers of that graph's. Slots come last."""
        builder = self._builder
        numbers = {0: 0} if graph.nodes else {}
        for parent, name, child in places.edges.values():
            numbers[child] = builder.child(numbers[parent], name)
        for parent, name, child in places.aliases():
            builder.link(numbers[parent], name, numbers[child])
        for optimizer in list(numbers):
            for slot in graph.nodes[optimizer].slot_variables:
                variable = numbers.get(slot.original_variable_node_id)
                if variable is not None and 0 < slot.slot_variable_node_id < len(graph.nodes):
                    new = builder.slot(numbers[optimizer], variable, slot.slot_name)
                    numbers[slot.slot_variable_node_id] = new
        return numbers


def _key_by_place(key: str, node: int, places: Places, changed: dict[str, str]) -> str:
    if slot := keys.as_slot(key):
        return slot._replace(variable=changed.get(slot.variable, slot.variable)).key
    return places.path(node) + keys.VALUE
