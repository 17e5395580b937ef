"""Walking a Keras 3 model and an object graph together, attribute by attribute."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ckptcodec.errors import InvalidArgumentError, some_of
from ckptcodec.porting.live.keras_lists import Listed, Lists
from ckptcodec.variables.table import Variables

#: Keras 2's names for the variables that Keras 3 calls something else.
OLDER_NAMES = {"kernel": "depthwise_kernel"}
_MAX_DEPTH = 3  # at which the model is looked for, as in Checkpoint(model=...)


class GraphWalk:
    def __init__(self, table: Variables, keras: Any, lists: Lists) -> None:
        assert table.graph is not None
        self._table, self._keras, self._lists = table, keras, lists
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

    def keys_among(self, layer: Any, keys: Sequence[str]) -> dict[int, str]:
        """For one layer, whose partner has these keys."""
        nodes = [node for node, key in self._keys.items() if key == keys[0]]
        walks = (self._walk(layer, e.child) for node in nodes for e in self._graph.route(node))
        found = ({k: key for k, key in each.items() if key in keys} for each in walks)
        return max(found, key=len, default={})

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
        while nodes and nodes[-1] is None:
            nodes.pop()
        return self._lists.pair(layers, [None if n is None else self._listed(n) for n in nodes])

    def _listed(self, node: int) -> Listed[int]:
        keys = [key for key in self._keys_under(node) if "/states/" not in key]
        weights = [key for key in keys if self._table[key].kind == "weight"]
        # One of the parts that the names of all its variables share is the layer's name.
        scopes = [set(self._table.names.get(key, "").split("/")[:-1]) for key in weights]
        shapes = [self._table.tensors[key].shape for key in weights]
        shared = set.intersection(*scopes) if scopes else set()
        return Listed(node, shared, shapes, frozenset().union(*scopes))

    def _is_only_a_table(self, node: int) -> bool:
        nodes = self._graph.nodes
        kinds = {
            each.name
            for number in self._graph.reachable([node])
            for each in nodes[number].attributes
        }
        return bool(kinds - {"OBJECT_CONFIG_JSON"}) and "VARIABLE_VALUE" not in kinds

    def _keys_under(self, node: int) -> list[str]:
        return [self._keys[each] for each in self._graph.reachable([node]) if each in self._keys]


def attributes_of(layer: Any) -> dict[str, Any]:
    """On the PyTorch back end, some of a layer's parts are kept apart, as a module's are."""
    return {**vars(layer).get("_modules", {}), **vars(layer)}
