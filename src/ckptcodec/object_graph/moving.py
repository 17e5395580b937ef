"""Giving tensors new places in an object graph, so that they restore into other objects."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ckptcodec.errors import InvalidArgumentError
from ckptcodec.object_graph import rewrite
from ckptcodec.object_graph.builder import GraphBuilder
from ckptcodec.object_graph.places import Edge, Places
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.variables import keys

_POSITION = re.compile(r"(?:layer-|layer_with_weights-)?[0-9]+")


class _Move(NamedTuple):
    node: int  # in the old graph
    attribute: TrackableObjectGraph.TrackableObject.SerializedTensor
    key: str


def moved(
    graph: TrackableObjectGraph, stored: Iterable[str], origins: Mapping[str, str]
) -> TrackableObjectGraph:
    """The graph in which each new key is at the place that it spells.

    ``origins`` has the ``stored`` key that each new one comes from. The others are left out.
    """
    stored = sorted(stored)
    staying = {new: old for new, old in origins.items() if new == old}
    rewrite.require_registered_savers_whole(graph, stored, staying)
    result = rewrite.rewritten(graph, stored, staying)
    moves = list(_moves(graph, stored, origins))
    if not moves:
        return result

    # Keras names a layer twice, as layer_with_weights-0 and layer-1. Left in the graph, the second
    # name would hand the weights that move in to whichever layer is now at that position.
    survivors = _unlink_what_holds_nothing(result)
    builder, aliases = GraphBuilder(result), _Aliases(graph)
    for move in moves:
        if not keys.as_slot(move.key):
            names = keys.split(keys.path_of(move.key))
            nodes = builder.along(names)
            aliases.note(move.node, names, nodes)
            _put(builder, nodes[-1], move)
    aliases.link(builder, survivors)

    holders = {a.checkpoint_key: i for i, node in enumerate(result.nodes) for a in node.attributes}
    for move in moves:
        if (slot := keys.as_slot(move.key)) and slot.variable in holders:
            optimizer = builder.along(keys.split(slot.optimizer))[-1]
            name = "/".join(keys.split(slot.name))
            _put(builder, builder.slot(optimizer, holders[slot.variable], name), move)
    return result


def _moves(
    graph: TrackableObjectGraph, stored: list[str], origins: Mapping[str, str]
) -> Iterator[_Move]:
    new_keys = defaultdict(list)
    for new, old in origins.items():
        new_keys[old].append(new)
    firsts = {old: news[0] for old, news in new_keys.items()}
    for number, node in enumerate(graph.nodes):
        for attribute in node.attributes:
            old = attribute.checkpoint_key
            # A lookup table has one key in the graph, which its two stored ones start with.
            for new in new_keys.get(old) or [rewrite.new_key(old, stored, firsts) or old]:
                if new != old:
                    yield _Move(number, attribute, new)


def _put(builder: GraphBuilder, node: int, move: _Move) -> None:
    for present in builder.nodes[node].attributes:
        if present.name == move.attribute.name:
            raise InvalidArgumentError(
                f"the new names collide: {move.key!r} is another way to {present.checkpoint_key!r}"
            )
    attribute = builder.nodes[node].attributes.add()
    attribute.CopyFrom(move.attribute)
    attribute.checkpoint_key = move.key


def _unlink_what_holds_nothing(graph: TrackableObjectGraph) -> set[int]:
    """Returns the other nodes: those from which something that is stored can be reached."""
    parents = defaultdict(list)
    for number, node in enumerate(graph.nodes):
        for child in node.children:
            parents[child.node_id].append(number)
    waiting = [
        number
        for number, node in enumerate(graph.nodes)
        if node.attributes or node.slot_variables or node.registered_saver.name
    ]
    holding = set()
    while waiting:
        if (number := waiting.pop()) not in holding:
            holding.add(number)
            waiting += parents[number]
    for node in graph.nodes:
        rewrite.remove(node.children, [child.node_id not in holding for child in node.children])
    return holding


class _Aliases:
    """Carries over the second ways to objects, as tied weights have."""

    def __init__(self, old: TrackableObjectGraph) -> None:
        self._places = Places(old)
        self._new_nodes: dict[int, int] = {}
        self._renamed: set[int] = set()  # the others moved along with their parents

    def note(self, old_node: int, names: list[str], new_nodes: list[int]) -> None:
        """Pairs the old route with the new one from their ends, for as long as the names agree."""
        self._new_nodes.setdefault(old_node, new_nodes[-1])
        route = self._places.route(old_node)
        while route and names and route[-1].name == names[-1]:
            names, new_nodes = names[:-1], new_nodes[:-1]
            self._new_nodes.setdefault(route.pop().parent, new_nodes[-1])
        self._renamed.update(edge.child for edge in route[-1:])

    def link(self, builder: GraphBuilder, survivors: set[int]) -> None:
        for edge in self._places.aliases():
            if edge.child in self._new_nodes and self._still_holds(edge):
                for parent in self._homes(edge.parent, builder, survivors):
                    builder.link(parent, edge.name, self._new_nodes[edge.child])
            elif edge.child in survivors and edge.parent in self._new_nodes:
                builder.link(self._new_nodes[edge.parent], edge.name, edge.child)

    def _still_holds(self, edge: Edge) -> bool:
        """Of what was renamed, a position or its parent's other name may now be another's."""
        is_sibling = edge.parent == self._places.edges[edge.child].parent
        is_position = bool(_POSITION.fullmatch(edge.name))
        return edge.child not in self._renamed or not (is_sibling or is_position)

    def _homes(self, node: int, builder: GraphBuilder, survivors: set[int]) -> list[int]:
        """Where an object is now. One that holds nothing of its own goes with its parent."""
        homes = [self._new_nodes[node]] if node in self._new_nodes else []
        if node in survivors or node == 0:
            homes.append(node)
        route = self._places.route(node)
        names: list[str] = []
        while not homes:
            parent, name, _ = route.pop()
            names.insert(0, name)
            if parent in self._new_nodes or parent in survivors or parent == 0:
                homes.append(builder.along(names, self._new_nodes.get(parent, parent))[-1])
        return homes
