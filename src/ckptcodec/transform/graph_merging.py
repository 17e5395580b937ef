"""One object graph from several, in which the objects at the same place are one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.transform.graph_editing import GraphBuilder, without_others
from ckptcodec.variables import keys
from ckptcodec.variables.object_graph import ObjectGraph


class MergedGraph:
    """Alias lists are left out: a position in one source's list of weights means nothing here."""

    def __init__(self) -> None:
        self.graph = TrackableObjectGraph()
        self._builder = GraphBuilder(self.graph)
        self._keys: set[str] = set()

    def add(self, graph: ObjectGraph, known: Mapping[str, str]) -> dict[str, str]:
        """Add a source's objects to those that are there. Returns its keys that have to change.

        ``known`` has the keys that earlier sources have for its variables. One key may be another
        variable's in each source.
        """
        changed = dict(known)
        for old, new in self._paired_nodes(graph).items():
            source, node = graph.nodes[old], self.graph.nodes[new]
            present = {attribute.name: attribute.checkpoint_key for attribute in node.attributes}
            for attribute in source.attributes:
                key = attribute.checkpoint_key
                if key in known:
                    continue
                if attribute.name in present:
                    changed[key] = present[attribute.name]
                    continue
                if key in self._keys and key.endswith(keys.VALUE):
                    changed[key] = _key_by_place(key, old, graph, changed)
                node.attributes.append(attribute)
                node.attributes[-1].checkpoint_key = changed.get(key, key)
                self._keys.add(changed.get(key, key))
            if source.registered_saver.name and not node.registered_saver.name:
                node.registered_saver.CopyFrom(source.registered_saver)
        return changed

    def finish(self, written: Iterable[str]) -> bytes:
        """The graph of just these keys. One that was in no graph gets the place that it spells."""
        names = {key: key for key in written}
        for key in names:
            if key.endswith(keys.VALUE) and key not in self._keys and not keys.as_slot(key):
                node = self.graph.nodes[self._builder.along(keys.split(keys.path_of(key)))[-1]]
                if not node.attributes:
                    node.attributes.add(name="VARIABLE_VALUE", checkpoint_key=key)
        known = names.keys() | {key for key in self._keys if key.endswith(keys.VALUE)}
        return without_others(self.graph, sorted(known), names).SerializeToString()

    def _paired_nodes(self, graph: ObjectGraph) -> dict[int, int]:
        """Our nodes, by the numbers of that graph's. Slots come last."""
        builder = self._builder
        numbers = {0: 0} if graph.nodes else {}
        for parent, name, child in graph.edges.values():
            numbers[child] = builder.child(numbers[parent], name)
        for parent, name, child in graph.aliases:
            builder.link(numbers[parent], name, numbers[child])
        for optimizer in list(numbers):
            for slot in graph.nodes[optimizer].slot_variables:
                variable = numbers.get(slot.original_variable_node_id)
                if variable is not None and 0 < slot.slot_variable_node_id < len(graph.nodes):
                    new = builder.slot(numbers[optimizer], variable, slot.slot_name)
                    numbers[slot.slot_variable_node_id] = new
        return numbers


def _key_by_place(key: str, node: int, graph: ObjectGraph, changed: dict[str, str]) -> str:
    if slot := keys.as_slot(key):
        return slot._replace(variable=changed.get(slot.variable, slot.variable)).key
    return graph.path(node) + keys.VALUE
