"""Keeping an object graph true when its tensors are dropped, renamed, moved or merged.

A rename changes a key and leaves its object where it is. A move gives the tensor the place that
its new key spells, so that it restores into another object.
"""

from __future__ import annotations

import copy
import itertools
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableSequence, Sequence
from typing import NamedTuple, TypeVar

from ckptcodec.errors import InvalidArgumentError, some_of
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.variables import keys
from ckptcodec.variables.object_graph import Edge, ObjectGraph

Item = TypeVar("Item")

_POSITION = re.compile(r"(?:layer-|layer_with_weights-)?[0-9]+")


class _Move(NamedTuple):
    node: int  # in the old graph
    attribute: TrackableObjectGraph.TrackableObject.SerializedTensor
    key: str


def edited(
    graph: ObjectGraph, stored: list[str], renamed: Mapping[str, str], moved: Mapping[str, str]
) -> TrackableObjectGraph:
    """The graph for a changed checkpoint. ``stored`` are the old keys, sorted.

    ``renamed`` has the new key of each tensor that keeps its place, by its old key. ``moved`` has
    the old key of each tensor that gets a new place, by its new key. All others are left out.
    """
    _require_registered_savers_whole(graph, stored, renamed)
    result = without_others(graph.message, stored, renamed)
    if not (moves := list(_moves(graph, stored, moved))):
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


def _require_registered_savers_whole(
    graph: ObjectGraph, stored: Iterable[str], names: Mapping[str, str]
) -> None:
    """Such a saver asks for its keys by name, whatever the graph says."""
    saved = graph.registered_saver_keys(stored)
    if changed := sorted(repr(key) for key in saved if names.get(key) != key):
        raise InvalidArgumentError(
            f"a registered saver restores {some_of(changed)} by name, and would fail if they were "
            "renamed or left out; keep them as they are, or exclude the object graph too"
        )


def without_others(
    graph: TrackableObjectGraph, stored: list[str], names: Mapping[str, str]
) -> TrackableObjectGraph:
    """The graph for when only the ``stored`` keys that are in ``names`` are left, so renamed.

    Nodes keep their numbers. One that has lost all that it had is unlinked, so that TensorFlow
    reports its object as not restored, instead of passing over it.
    """
    graph, gone = copy.deepcopy(graph), set()
    for number, node in enumerate(graph.nodes):
        lost = []
        for attribute in node.attributes:
            new = _new_key(attribute.checkpoint_key, stored, names)
            lost.append(new is None)
            attribute.checkpoint_key = new or ""
        _remove(node.attributes, lost)
        if lost and all(lost) and not node.children:
            gone.add(number)
    for node in graph.nodes:
        _remove(node.children, [child.node_id in gone for child in node.children])
        ends = [(s.original_variable_node_id, s.slot_variable_node_id) for s in node.slot_variables]
        _remove(node.slot_variables, [not gone.isdisjoint(pair) for pair in ends])
    return graph


def _new_key(key: str, stored: Sequence[str], names: Mapping[str, str]) -> str | None:
    """A key in the graph is a stored one, or else what several of them start with."""
    later = map(stored.__getitem__, range(bisect_left(stored, key), len(stored)))
    members = list(itertools.takewhile(lambda other: other.startswith(key), later)) if key else []
    if not members:
        return key
    if members[0] == key:
        return names.get(key)
    found = {names[m].removesuffix(m[len(key) :]) if m in names else None for m in members}
    if len(found) > 1:
        raise InvalidArgumentError(
            f"{some_of(list(map(repr, members)))} are one object's; keep, drop or rename them alike"
        )
    return found.pop()


def _remove(items: MutableSequence[Item], which: Sequence[bool]) -> None:
    for i in reversed(range(len(which))):
        if which[i]:
            del items[i]


def _moves(graph: ObjectGraph, stored: list[str], origins: Mapping[str, str]) -> Iterator[_Move]:
    new_keys = defaultdict(list)
    for new, old in origins.items():
        new_keys[old].append(new)
    firsts = {old: news[0] for old, news in new_keys.items()}
    for number, node in enumerate(graph.nodes):
        for attribute in node.attributes:
            old = attribute.checkpoint_key
            # A lookup table has one key in the graph, which its two stored ones start with.
            for new in new_keys.get(old) or [_new_key(old, stored, firsts) or old]:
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
        _remove(node.children, [child.node_id not in holding for child in node.children])
    return holding


class _Aliases:
    """Carries over the second paths to objects, such as tied weights have."""

    def __init__(self, old: ObjectGraph) -> None:
        self._old = old
        self._new_nodes: dict[int, int] = {}
        self._renamed: set[int] = set()  # the others moved along with their parents

    def note(self, old_node: int, names: list[str], new_nodes: list[int]) -> None:
        """Pairs the old route with the new one from their ends, for as long as the names agree."""
        self._new_nodes.setdefault(old_node, new_nodes[-1])
        route = self._old.route(old_node)
        while route and names and route[-1].name == names[-1]:
            names, new_nodes = names[:-1], new_nodes[:-1]
            self._new_nodes.setdefault(route.pop().parent, new_nodes[-1])
        self._renamed.update(edge.child for edge in route[-1:])

    def link(self, builder: GraphBuilder, survivors: set[int]) -> None:
        for edge in self._old.aliases:
            if edge.child in self._new_nodes and self._still_holds(edge):
                for parent in self._homes(edge.parent, builder, survivors):
                    builder.link(parent, edge.name, self._new_nodes[edge.child])
            elif edge.child in survivors and edge.parent in self._new_nodes:
                builder.link(self._new_nodes[edge.parent], edge.name, edge.child)

    def _still_holds(self, edge: Edge) -> bool:
        """A renamed object loses its positional and sibling aliases, which may be another's now."""
        is_sibling = edge.parent == self._old.edges[edge.child].parent
        is_position = bool(_POSITION.fullmatch(edge.name))
        return edge.child not in self._renamed or not (is_sibling or is_position)

    def _homes(self, node: int, builder: GraphBuilder, survivors: set[int]) -> list[int]:
        """Where an object is now. One that holds nothing of its own goes with its parent."""
        homes = [self._new_nodes[node]] if node in self._new_nodes else []
        if node in survivors or node == 0:
            homes.append(node)
        route = self._old.route(node)
        names: list[str] = []
        while not homes:
            parent, name, _ = route.pop()
            names.insert(0, name)
            if parent in self._new_nodes or parent in survivors or parent == 0:
                homes.append(builder.along(names, self._new_nodes.get(parent, parent))[-1])
        return homes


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
