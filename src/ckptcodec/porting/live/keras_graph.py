"""Walking a Keras 3 model and an object graph together, attribute by attribute."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ckptcodec.errors import InvalidArgumentError, some_of
from ckptcodec.porting.live import layer_names
from ckptcodec.variables.table import Variables

#: Keras 2's names for the variables that Keras 3 calls something else.
OLDER_NAMES = {"kernel": "depthwise_kernel"}
_MAX_DEPTH = 3  # at which the model is looked for, as in Checkpoint(model=...)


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
            chosen = layer_names.by_own_name(layers, scopes)
            operations = sum(name.startswith("layer-") for name in children)
            if operations != len(getattr(model, "operations", range(operations))):
                chosen |= layer_names.by_creation(layers, scopes, nodes)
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
