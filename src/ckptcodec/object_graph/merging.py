"""One object graph from several, in which the objects at the same path are one."""

from __future__ import annotations

from ckptcodec.object_graph.builder import GraphBuilder
from ckptcodec.proto import TrackableObjectGraph


def add(builder: GraphBuilder, graph: TrackableObjectGraph) -> dict[str, str]:
    """What is there already stays. Returns the keys that lost their places so, and to which."""
    nodes = dict(enumerate(graph.nodes))
    numbers = {0: 0} if nodes else {}  # in the builder's graph, by those in this one
    reached = list(numbers)
    for old in reached:  # breadth first, as TensorFlow chooses the path for a key
        for child in nodes[old].children:
            if child.node_id in numbers:
                builder.link(numbers[old], child.local_name, numbers[child.node_id])
            elif child.node_id in nodes:
                numbers[child.node_id] = builder.child(numbers[old], child.local_name)
                reached.append(child.node_id)
    for old in reached:
        for slot in nodes[old].slot_variables:
            variable = numbers.get(slot.original_variable_node_id)
            if variable is not None and slot.slot_variable_node_id in nodes:
                new = builder.slot(numbers[old], variable, slot.slot_name)
                numbers[slot.slot_variable_node_id] = new

    displaced = {}
    for old, new in numbers.items():
        node = builder.nodes[new]
        present = {attribute.name: attribute.checkpoint_key for attribute in node.attributes}
        for attribute in nodes[old].attributes:
            if attribute.name not in present:
                node.attributes.append(attribute)
            elif present[attribute.name] != attribute.checkpoint_key:
                displaced[attribute.checkpoint_key] = present[attribute.name]
        if nodes[old].registered_saver.name and not node.registered_saver.name:
            node.registered_saver.CopyFrom(nodes[old].registered_saver)
    return displaced
