"""Walking a Keras 3 model and an object graph together, attribute by attribute.

The functions that go by layers' names return nodes by the positions of the layers. Their
``scopes`` has, for each node, the names that its layer may have had.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ckptcodec.core import folding
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.variables.table import Variables

#: Keras 2's names for the variables that Keras 3 calls something else.
OLDER_NAMES = {"kernel": "depthwise_kernel"}
_MAX_DEPTH = 3  # at which the model is looked for, as in Checkpoint(model=...)
_NUMBERED = re.compile(r"(?P<kind>.*?)(?:_(?P<number>[0-9]{1,9}))?", re.DOTALL)


class GraphWalk:
    """With ``trusts_names``, a layer that its author named goes by that, and not by position."""

    def __init__(self, table: Variables, keras: Any, *, trusts_names: bool) -> None:
        assert table.graph is not None
        self._table, self._keras, self._trusts_names = table, keras, trusts_names
        self._graph = table.graph
        self._children = table.graph.children
        self._keys = {n: key for n, key in table.graph.keys.items() if key in table.tensors}
        #: The keys of the variables of the metrics that the walk has met.
        self.of_metrics: set[str] = set()

    def keys_of(self, model: Any) -> tuple[dict[int, str], bool]:
        """The key for each variable's ``id``, and whether the model is the graph's root."""
        nodes = [0]
        for _ in range(_MAX_DEPTH + 1):
            found = {node: keys for node in nodes if (keys := self._walk(model, node))}
            if found:
                best = self._best(model, found)
                return found[best], best == 0
            nodes = [edge.child for edge in self._graph.edges.values() if edge.parent in nodes]
        return {}, True

    def _best(self, model: Any, found: Mapping[int, dict[int, str]]) -> int:
        def fit(keys: dict[int, str]) -> int:
            shapes = {variable: self._table.tensors[key].shape for variable, key in keys.items()}
            return sum(shapes.get(id(each)) == tuple(each.shape) for each in model.weights)

        fits = {node: fit(keys) for node, keys in found.items()}
        best = [node for node in found if fits[node] == max(fits.values())]
        if any(found[node] != found[best[0]] for node in best):
            paths = [self._graph.path(node) for node in best]
            rule = {"from": paths[0] + "/{rest}", "to": "{rest}"}
            raise InvalidArgumentError(
                f"the model fits {some_of(list(map(repr, paths)))} alike; choose one with "
                f"rules={ {'unmatched': 'drop', 'rule': [rule]} }"
            )
        return best[0]

    def _walk(self, model: Any, root: int) -> dict[int, str]:
        keys: dict[int, str] = {}
        pairs, seen = [(model, root)], set()
        for value, node in pairs:
            if isinstance(value, self._keras.Variable):
                if node in self._keys:
                    keys.setdefault(id(value), self._keys[node])
            elif isinstance(value, self._keras.Metric):
                self.of_metrics.update(self._keys_under(node))
            elif (id(value), node) not in seen and node < len(self._children):
                seen.add((id(value), node))
                pairs += self._parts(value, self._children[node])
        return keys

    def _parts(self, value: Any, children: Mapping[str, int]) -> Iterator[tuple[Any, int]]:
        if isinstance(value, list | tuple | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((item, children[str(key)]) for key, item in items if str(key) in children)
        if not isinstance(value, self._keras.Layer):
            return
        if isinstance(value, self._keras.Model):
            yield from self._layers(value, children)
        # The releases differ in which attributes start with an underscore.
        public = {name.lstrip("_"): node for name, node in children.items()}
        for name, part in attributes_of(value).items():
            if name in children:
                yield part, children[name]
            elif isinstance(part, self._keras.Layer | self._keras.Variable):
                names = [name.lstrip("_"), OLDER_NAMES.get(name.lstrip("_"))]
                names += [part.name] if isinstance(part, self._keras.Variable) else []
                yield from [(part, public[each]) for each in names if each in public][:1]

    def _layers(self, model: Any, children: Mapping[str, int]) -> list[tuple[Any, int]]:
        """Keras 2 numbers the layers of a functional or a sequential model."""
        numbered = {
            int(match[1]): node
            for name, node in children.items()
            if (match := re.fullmatch(r"layer_with_weights-([0-9]{1,9})", name))
        }
        layers = [layer for layer in model.layers if layer.weights]
        # A gap keeps its position. A layer with only a table has weights in Keras 2, but not in 3.
        positions = map(numbered.get, range(len(layers) + len(numbered)))
        nodes = [node for node in positions if node is None or not self._is_only_a_table(node)]

        chosen: dict[int, int] = {}  # nodes, by the positions of the layers
        if self._trusts_names:
            scopes = {node: self._scopes(node) for node in nodes if node}
            chosen = by_own_name(layers, scopes)
            operations = sum(name.startswith("layer-") for name in children)
            if operations != len(getattr(model, "operations", range(operations))):
                chosen |= by_creation(layers, scopes, nodes)
        taken = set(chosen.values())
        others = (position for position in range(len(layers)) if position not in chosen)
        pairs = chosen | dict(zip(others, (n for n in nodes if n not in taken), strict=False))
        return [(layers[position], node) for position, node in pairs.items() if node]

    def _is_only_a_table(self, node: int) -> bool:
        nodes = self._graph.nodes
        kinds = {
            each.name
            for number in self._graph.reachable([node])
            for each in nodes[number].attributes
        }
        return bool(kinds - {"OBJECT_CONFIG_JSON"}) and "VARIABLE_VALUE" not in kinds

    def _scopes(self, node: int) -> set[str]:
        """The parts that the names of all its variables share, of which one is the layer's name."""
        names = [self._table.names.get(key, "") for key in self._keys_under(node)]
        return set.intersection(*(set(name.split("/")[:-1]) for name in names)) if names else set()

    def _keys_under(self, node: int) -> list[str]:
        return [self._keys[each] for each in self._graph.reachable([node]) if each in self._keys]


def attributes_of(layer: Any) -> dict[str, Any]:
    """On the PyTorch back end, some of a layer's parts are kept apart, as a module's are."""
    return {**vars(layer).get("_modules", {}), **vars(layer)}


def by_own_name(layers: Sequence[Any], scopes: Mapping[int, set[str]]) -> dict[int, int]:
    """Not by a name such as dense_3, whose number depends on what else the process has made."""
    holders = defaultdict(list)
    for node, names in scopes.items():
        for name in names:
            holders[name].append(node)
    return {
        position: holders[layer.name][0]
        for position, layer in enumerate(layers)
        if len(holders[layer.name]) == 1 and not _has_default_name(layer)
    }


def by_creation(
    layers: Sequence[Any], scopes: Mapping[int, set[str]], in_order: Sequence[int | None]
) -> dict[int, int]:
    """Those numbers do tell the order in which the layers of one class were made.

    That outlasts a rewrite of the operations between them, which changes their depths, and so the
    order in which Keras lists parallel branches.
    """
    ours, theirs = defaultdict(list), defaultdict(list)
    for position, layer in enumerate(layers):
        if _has_default_name(layer):
            kind, number = _parsed(layer.name)
            ours[kind].append((number, position))
    for node, names in scopes.items():
        for kind, number in map(_parsed, names):
            theirs[kind].append((number, node))
    found = {
        position: node
        for kind in ours
        if len(ours[kind]) == len(dict(theirs[kind])) == len(theirs[kind])
        for (_, position), (_, node) in zip(sorted(ours[kind]), sorted(theirs[kind]), strict=True)
    }
    if moved := [layers[i].name for i, node in found.items() if in_order[i : i + 1] != [node]]:
        warn(
            f"{folding.listed(moved)} are paired by the order in which they were made, as the two "
            "models' graphs differ; check the outputs"
        )
    return found


def _parsed(name: str) -> tuple[str, int]:
    match = _NUMBERED.fullmatch(name)
    assert match is not None
    return match["kind"].replace("_", ""), int(match["number"] or 0)


def _has_default_name(layer: Any) -> bool:
    return _parsed(layer.name)[0] == type(layer).__name__.lower().replace("_", "")
