"""The objects that a TF2 or Keras checkpoint was saved from: where each is, and what it is for.

A key is only the shortest path to a variable. In Keras 3 that path may lead through the optimizer,
and in a SavedModel through a flat list of all the weights. A *place* is the shortest path that
does neither, and so is where the model's author would look for the variable.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import NamedTuple

from ckptcodec import proto
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.tensors.stored import HasDtypeAndShape
from ckptcodec.variables import by_names, keys
from ckptcodec.variables.variable import OTHER, WEIGHT, Variable, could_be_weights, of_optimizer

THROUGH_OPTIMIZER = "_trainable_variables"
# A Keras 3 export lists the model's variables, and then those that its functions use.
_EXPORTED, _EXPORTED_AGAIN = "variables", "_all_variables"
#: Attributes that only list objects which have their places elsewhere.
_ALIAS_LISTS = {
    *(_EXPORTED, _EXPORTED_AGAIN, THROUGH_OPTIMIZER),
    *("trainable_variables", "non_trainable_variables", "keras_api"),
}
_AVERAGES = "_model_variables_moving_average"  # a list in Keras's optimizers
# An optimizer without slots, as Keras's have been since 2.11, has one child from each of these.
# A user's own object may well have the first two.
_OPTIMIZER_SIGNS = (
    {"iter", "iterations", "_iterations"},
    {"learning_rate", "_learning_rate", "_current_learning_rate"},
    {"_variables", "decay"},
)


class Edge(NamedTuple):
    parent: int
    name: str
    child: int


class ObjectGraph:
    """An index of the graph's message. Nodes go by their numbers, and the root is 0."""

    def __init__(self, message: proto.TrackableObjectGraph) -> None:
        self.message = message
        self.nodes = nodes = message.nodes
        #: For each node, its children by their names, less any that the graph does not have.
        self.children = [
            {c.local_name: c.node_id for c in node.children if 0 <= c.node_id < len(nodes)}
            for node in nodes
        ]
        #: The key of each node that is a variable.
        self.keys = {
            number: attribute.checkpoint_key
            for number, node in enumerate(nodes)
            for attribute in node.attributes
            if attribute.name == "VARIABLE_VALUE"
        }

    @cached_property
    def edges(self) -> dict[int, Edge]:
        """The last edge of each node's place, a parent's before its children's."""
        edges: dict[int, Edge] = {}
        waiting = deque(self._edges_from(0) if self.nodes else ())
        through_lists: deque[Edge] = deque()  # followed only when nothing else is left
        while waiting or through_lists:
            is_last_resort = not waiting
            edge = (waiting or through_lists).popleft()
            if edge.name in _ALIAS_LISTS and not is_last_resort:
                through_lists.append(edge)
            elif edge.child and edge.child not in edges:
                edges[edge.child] = edge
                waiting += self._edges_from(edge.child)
        return edges

    @cached_property
    def aliases(self) -> list[Edge]:
        """The other edges between objects, such as a tied weight has, less the alias lists."""
        proper = {0} if self.nodes else set()
        for edge in self.edges.values():
            if edge.parent in proper and edge.name not in _ALIAS_LISTS:
                proper.add(edge.child)
        return [
            edge
            for parent in sorted(proper)
            for edge in self._edges_from(parent)
            if self.edges.get(edge.child, edge) != edge and edge.name not in _ALIAS_LISTS
        ]

    def route(self, node: int) -> list[Edge]:
        """The edges of a node's place. The root has none, nor has a slot that no path reaches."""
        route = []
        while edge := self.edges.get(node):
            route.append(edge)
            node = edge.parent
        return route[::-1]

    def path(self, node: int) -> str:
        return keys.join(edge.name for edge in self.route(node))

    @cached_property
    def places(self) -> dict[str, list[str]]:
        """By key: the variable's place, and its spellings where a parent has two names for a child.

        Keras 2 calls one layer both layer_with_weights-0 and layer-1.
        """
        return self._paths(by_other_parents=False)

    @cached_property
    def tied_paths(self) -> dict[str, list[str]]:
        """By key: the paths to a variable that lead through another parent than its place does."""
        return {key: paths[1:] for key, paths in self._paths(by_other_parents=True).items()}

    def reachable(self, start: Iterable[int], avoid: Set[int] = frozenset()) -> set[int]:
        seen: set[int] = set()
        waiting = list(start)
        while waiting:
            if (node := waiting.pop()) not in seen and node not in avoid:
                seen.add(node)
                waiting += self.children[node].values()
        return seen

    def describe(self, tensors: Mapping[str, HasDtypeAndShape]) -> dict[str, Variable]:
        """A row for each of the tensors.

        A variable is a weight if some path reaches it without passing through an optimizer, and
        it does not belong to a metric.
        """
        rows = dict.fromkeys(tensors, OTHER)
        for key in self.registered_saver_keys(tensors):
            rows[key] = WEIGHT if could_be_weights(tensors[key]) else OTHER
        rows |= {key: Variable("table") for key in tensors if f"{keys.MARK}table-" in key}
        stored = {node: key for node, key in self.keys.items() if key in rows}
        names = {a.checkpoint_key: a.full_name for node in self.nodes for a in node.attributes}
        of_optimizers, bookkeeping = self._nodes_outside_the_model()
        for node, key in stored.items():
            is_weight = could_be_weights(tensors[key]) and node not in bookkeeping
            is_weight &= not names[key].endswith("seed_generator_state")
            rows[key] = Variable("weight" if is_weight else "other", names[key] or None)

        own = {key: names[key] for node, key in stored.items() if node not in of_optimizers}
        weights = by_names.Weights(own, tensors)
        rows |= weights.averages_among(own)
        slots = dict(self._slots(tensors))
        for node in of_optimizers.keys() & stored.keys():
            key, prefix = stored[node], of_optimizers[node]
            owners, slot = slots.get(node) or weights.owners_of_keras_slot(key, names[key])
            slot = slot and f"{prefix}/{slot}"
            rows[key] = of_optimizer(tensors[key], names[key] or None, owners, slot)
        for firsts, seconds in self.duplicate_groups(rows, tensors):
            rows |= {key: rows[key]._replace(kind="other") for key in seconds[: len(firsts)]}
        return rows

    def registered_saver_keys(self, stored: Iterable[str]) -> set[str]:
        """The graph does not list what a registered saver wrote: it is all the other keys."""
        if not any(node.registered_saver.name for node in self.nodes):
            return set()
        listed = {attribute.checkpoint_key for node in self.nodes for attribute in node.attributes}
        prefixes = tuple(listed - set(stored) - {""})  # of a lookup table's keys, or an iterator's
        others = set(stored) - listed - {OBJECT_GRAPH}
        return {key for key in others if not key.startswith(prefixes)}

    def duplicate_groups(
        self, rows: Mapping[str, Variable], tensors: Mapping[str, HasDtypeAndShape]
    ) -> list[tuple[list[str], list[str]]]:
        """The weights that a Keras 3 export may have stored twice, by their first and second keys.

        Those of a group have one name, type and shape. Each first key has at most one second.
        """
        lists = self._children_called(_EXPORTED_AGAIN, range(min(1, len(self.nodes))))
        used = {self.keys.get(node) for each in lists for node in self.children[each].values()}
        groups: defaultdict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for key, variable in rows.items() if used else ():
            firsts, seconds = groups[variable.name, tensors[key].dtype, tensors[key].shape]
            if variable.name and key.startswith(f"{_EXPORTED_AGAIN}/"):
                seconds.append(key)
            elif key.startswith(f"{_EXPORTED}/") and key not in used:
                firsts.append(key)
        return [group for group in groups.values() if all(group)]

    def _nodes_outside_the_model(self) -> tuple[dict[int, str], set[int]]:
        """The optimizers' nodes, each with its optimizer's path; and those of metrics and seeds."""
        every = range(len(self.nodes))
        optimizers = self._children_called("optimizer", every) | {
            node
            for node, names in enumerate(map(dict.keys, self.children))
            if self.nodes[node].slot_variables
            or (node and all(names & s for s in _OPTIMIZER_SIGNS))
        }
        metrics = self._children_called("metrics", self._children_called("keras_api", every))
        metrics |= {node for node in every if self.children[node].keys() >= {"total", "count"}}
        seeds = self._children_called("_state_var", every)  # of tf.random.Generator
        trained = self._children_called(THROUGH_OPTIMIZER, optimizers)
        model = self.reachable({*every[:1], *trained}, avoid=optimizers)

        of_optimizers: dict[int, str] = {}
        for optimizer in sorted(optimizers):
            slots = (slot.slot_variable_node_id for slot in self.nodes[optimizer].slot_variables)
            own = self.reachable([optimizer], avoid=model).union(slots)
            of_optimizers |= dict.fromkeys(own, self.path(optimizer))
        return of_optimizers, self.reachable(metrics | seeds)

    def _slots(
        self, tensors: Mapping[str, HasDtypeAndShape]
    ) -> Iterator[tuple[int, tuple[tuple[str, ...], str]]]:
        """Each slot's node, with its owner's key and its label, where the graph tells them."""
        shapes = {node: tensors[key].shape for node, key in self.keys.items() if key in tensors}
        for node, children in zip(self.nodes, self.children, strict=True):
            for slot in node.slot_variables:
                owner = slot.original_variable_node_id
                owners = (self.keys[owner],) if owner in shapes else ()
                yield slot.slot_variable_node_id, (owners, slot.slot_name)
            # Keras 3 has a list for each kind of slot, in the order of the list of weights.
            trained = (
                self.children[children[THROUGH_OPTIMIZER]] if THROUGH_OPTIMIZER in children else {}
            )
            for name, listed in children.items() if trained else ():
                slots, label = self.children[listed], "average" if name == _AVERAGES else name
                is_parallel = name not in ("_variables", THROUGH_OPTIMIZER)
                for position in slots.keys() & trained.keys() if is_parallel else ():
                    if shapes.get(slots[position], 0) == shapes.get(trained[position]):
                        yield slots[position], ((self.keys[trained[position]],), label)

    def _paths(self, *, by_other_parents: bool) -> dict[str, list[str]]:
        """By key: the place, and each path that takes one alias instead of an edge of the place."""
        detours = defaultdict(list)
        for edge in self.aliases:
            if (edge.parent != self.edges[edge.child].parent) == by_other_parents:
                detours[edge.child].append([*self.route(edge.parent), edge])
        found = {}
        for node in self.edges.keys() & self.keys.keys():
            route = self.route(node)
            others = [
                [*start, *route[depth + 1 :]]
                for depth, edge in enumerate(route)
                for start in detours[edge.child]
            ]
            found[self.keys[node]] = [keys.join(e.name for e in r) for r in (route, *others)]
        return found

    def _children_called(self, name: str, parents: Iterable[int]) -> set[int]:
        return {self.children[node][name] for node in parents if name in self.children[node]}

    def _edges_from(self, parent: int) -> list[Edge]:
        return [Edge(parent, name, child) for name, child in self.children[parent].items()]
