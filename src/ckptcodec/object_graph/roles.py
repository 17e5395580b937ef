"""What each tensor of an object-based checkpoint is for, going by its object graph.

A key is only the shortest path to a variable, and in Keras 3 that path may lead to a model's
weight through its optimizer. So the graph decides: a variable is the model's if some path reaches
it without passing through an optimizer, and it does not belong to a metric.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property

from ckptcodec.core.variables import Role, Variable
from ckptcodec.engine.object_graph import OBJECT_GRAPH, graph_of, variable_names
from ckptcodec.errors import CheckpointError, warn
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.tensors.sets import TensorSet, as_tensor_set
from ckptcodec.tensors.stored import HasDtypeAndShape

_Nodes = Sequence[TrackableObjectGraph.TrackableObject]

# An optimizer without slots, as Keras's have been since 2.11, has one child from each of these.
# A user's own object may well have the first two.
_OPTIMIZER_SIGNS = (
    {"iter", "iterations", "_iterations"},
    {"learning_rate", "_learning_rate", "_current_learning_rate"},
    {"_variables", "decay"},
)


# A Keras 3 export lists the model's variables, and then those that its functions use.
_EXPORTED, _EXPORTED_AGAIN = "variables", "_all_variables"


class Objects:
    """What a set's object graph, or its format, says. Nothing is read before it is asked for."""

    def __init__(self, tensors: TensorSet) -> None:
        self.tensors = tensors

    @cached_property
    def graph(self) -> TrackableObjectGraph | None:
        return graph_of(self.tensors)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The name and role behind each key."""
        if self.graph is None:
            return dict(self.tensors.variables)
        return in_graph(self.graph, self.tensors)

    @cached_property
    def names(self) -> dict[str, str]:
        """The variables' own names, by key. A damaged graph is only warned of."""
        try:
            return variable_names(self.tensors, self.graph)
        except CheckpointError as error:
            warn(f"the variables' own names are not known: {error}")
            return {}


def describe(checkpoint: object) -> dict[str, Variable]:
    return Objects(as_tensor_set(checkpoint)).variables


def in_graph(
    graph: TrackableObjectGraph, tensors: Mapping[str, HasDtypeAndShape]
) -> dict[str, Variable]:
    described = dict.fromkeys(tensors, Variable(None, "bookkeeping"))
    roles = _node_roles(graph.nodes)
    for node_id, node in enumerate(graph.nodes):
        for attribute in node.attributes:
            key, name = attribute.checkpoint_key, attribute.full_name
            if key not in described:
                continue  # only a prefix, of a lookup table's keys or an iterator's
            role = roles.get(node_id, "model")
            is_weight = could_be_weights(tensors[key]) and not name.endswith("seed_generator_state")
            if attribute.name != "VARIABLE_VALUE" or (role == "model" and not is_weight):
                role = "bookkeeping"
            described[key] = Variable(name or None, role)
    for key in registered_saver_keys(graph, tensors):
        if could_be_weights(tensors[key]):
            described[key] = Variable(None, "model")
    for firsts, seconds in duplicate_groups(graph, described, tensors):
        for key in seconds[: len(firsts)]:
            described[key] = described[key]._replace(role="bookkeeping")
    return described


def registered_saver_keys(graph: TrackableObjectGraph, stored: Iterable[str]) -> set[str]:
    """The graph does not list what a registered saver wrote, so that is whatever else is stored."""
    if not any(node.registered_saver.name for node in graph.nodes):
        return set()
    listed = {attribute.checkpoint_key for node in graph.nodes for attribute in node.attributes}
    others = set(stored) - listed - {OBJECT_GRAPH}
    prefixes = tuple(listed - set(stored) - {""})  # of a lookup table's keys, or an iterator's
    return {key for key in others if not key.startswith(prefixes)}


def duplicate_groups(
    graph: TrackableObjectGraph,
    described: Mapping[str, Variable],
    tensors: Mapping[str, HasDtypeAndShape],
) -> list[tuple[list[str], list[str]]]:
    """The weights that a Keras 3 export may have stored twice, by their first and second keys.

    Those of a group have one name, type and shape. Each first key has at most one second.
    """
    nodes = graph.nodes
    lists = _children(nodes, {0} if nodes else set(), _EXPORTED_AGAIN)
    used = {child.node_id for i in lists for child in nodes[i].children}
    used_keys = {a.checkpoint_key for i in used if 0 <= i < len(nodes) for a in nodes[i].attributes}

    groups: defaultdict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for key, variable in described.items():
        if used_keys and variable.name:
            firsts, seconds = groups[variable.name, tensors[key].dtype, tensors[key].shape]
            if key.startswith(f"{_EXPORTED_AGAIN}/"):
                seconds.append(key)
            elif key.startswith(f"{_EXPORTED}/") and key not in used_keys:
                firsts.append(key)
    return [group for group in groups.values() if all(group)]


def has_moving_averages(graph: TrackableObjectGraph) -> bool:
    """Whether an optimizer keeps averages of the weights, as Keras's do with ``use_ema``."""
    nodes = graph.nodes
    lists = _children(nodes, set(range(len(nodes))), "_model_variables_moving_average")
    slots = (slot.slot_name for node in nodes for slot in node.slot_variables)
    return any(nodes[i].children for i in lists) or "average" in slots


def could_be_weights(tensor: HasDtypeAndShape) -> bool:
    """Integer and boolean scalars are steps, epochs, save counters and flags."""
    if tensor.dtype.kind in ("bytes", "unknown"):
        return False
    return bool(tensor.shape) or tensor.dtype.kind in ("float", "complex")


def _node_roles(nodes: _Nodes) -> dict[int, Role]:
    """The roles of the nodes that are not the model's."""
    everything = set(range(len(nodes)))
    children = [{child.local_name for child in node.children} for node in nodes]
    optimizers = _children(nodes, everything, "optimizer") | {
        i
        for i, names in enumerate(children)
        if nodes[i].slot_variables or (i and all(names & signs for signs in _OPTIMIZER_SIGNS))
    }
    metrics = _children(nodes, _children(nodes, everything, "keras_api"), "metrics") | {
        i for i, names in enumerate(children) if {"total", "count"} <= names
    }
    seeds = _children(nodes, everything, "_state_var")  # of tf.random.Generator
    trained = _children(nodes, optimizers, "_trainable_variables")
    model = _reachable(nodes, {0} | trained, avoid=optimizers)
    slots = {slot.slot_variable_node_id for node in nodes for slot in node.slot_variables}

    roles: dict[int, Role] = dict.fromkeys(_reachable(nodes, metrics | seeds), "bookkeeping")
    return roles | dict.fromkeys(slots | _reachable(nodes, optimizers, avoid=model), "optimizer")


def _children(nodes: _Nodes, parents: Set[int], name: str) -> set[int]:
    found = {c.node_id for i in parents for c in nodes[i].children if c.local_name == name}
    return {i for i in found if 0 <= i < len(nodes)}


def _reachable(nodes: _Nodes, start: Set[int], avoid: Set[int] = frozenset()) -> set[int]:
    seen: set[int] = set()
    waiting = list(start)
    while waiting:
        i = waiting.pop()
        if 0 <= i < len(nodes) and i not in seen and i not in avoid:
            seen.add(i)
            waiting += (child.node_id for child in nodes[i].children)
    return seen
