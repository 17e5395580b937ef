"""Walking a Keras 3 model and an object graph together, attribute by attribute."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from ckptcodec.errors import InvalidArgumentError, some_of
from ckptcodec.object_graph.places import Places
from ckptcodec.object_graph.roles import Objects

#: Keras 2's names for the variables that Keras 3 calls something else.
_OLDER_NAMES = {"kernel": "depthwise_kernel"}
_MAX_DEPTH = 3  # at which the model is looked for, as in Checkpoint(model=...)


class GraphWalk:
    """With ``trusts_names``, a layer that its author named goes by that, and not by position."""

    def __init__(self, objects: Objects, keras: Any, *, trusts_names: bool) -> None:
        assert objects.graph is not None
        self._objects, self._keras, self._trusts_names = objects, keras, trusts_names
        self._places = Places(objects.graph)
        self._children = {
            number: {child.local_name: child.node_id for child in node.children}
            for number, node in enumerate(objects.graph.nodes)
        }
        self._keys = {
            number: attribute.checkpoint_key
            for number, node in enumerate(objects.graph.nodes)
            for attribute in node.attributes
            if attribute.name == "VARIABLE_VALUE" and attribute.checkpoint_key in objects.tensors
        }
        self._weights_under = cache(self._find_weights_under)

    def keys_of(self, model: Any) -> tuple[dict[int, str], bool]:
        """The key for each variable's ``id``, and whether the model is the graph's root."""
        nodes = [0]
        for _ in range(_MAX_DEPTH + 1):
            found = {node: keys for node in nodes if (keys := self._walk(model, node))}
            if found:
                best = self._best(model, found)
                return found[best], best == 0
            nodes = [edge.child for edge in self._places.edges.values() if edge.parent in nodes]
        return {}, True

    def _best(self, model: Any, found: Mapping[int, dict[int, str]]) -> int:
        def fit(keys: dict[int, str]) -> int:
            shapes = {variable: self._objects.tensors[key].shape for variable, key in keys.items()}
            return sum(shapes.get(id(each)) == tuple(each.shape) for each in model.weights)

        fits = {node: fit(keys) for node, keys in found.items()}
        best = [node for node in found if fits[node] == max(fits.values())]
        if any(found[node] != found[best[0]] for node in best):
            paths = [self._places.path(node) for node in best]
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
            elif (id(value), node) not in seen and node in self._children:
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
                names = [name.lstrip("_"), _OLDER_NAMES.get(name.lstrip("_"))]
                names += [part.name] if isinstance(part, self._keras.Variable) else []
                yield from [(part, public[each]) for each in names if each in public][:1]

    def _layers(self, model: Any, children: Mapping[str, int]) -> Iterator[tuple[Any, int]]:
        """Keras 2 numbers the layers of a functional or a sequential model."""
        numbered = {
            int(match[1]): node
            for name, node in children.items()
            if (match := re.fullmatch(r"layer_with_weights-([0-9]{1,9})", name))
        }
        layers = [layer for layer in model.layers if layer.weights]
        # A gap keeps its position. A layer with only a table has weights in Keras 2, but not in 3.
        positions = map(numbered.get, range(len(layers) + len(numbered)))
        nodes = [node for node in positions if node is None or not self._is_only_state(node)]
        scopes = (
            {node: self._scopes(node) for node in numbered.values()} if self._trusts_names else {}
        )
        unnamed = []
        for layer in layers:
            named = [node for node in nodes if node and layer.name in scopes.get(node, ())]
            if len(named) == 1 and not _has_default_name(layer):
                nodes.remove(named[0])
                yield layer, named[0]
            else:
                unnamed.append(layer)
        yield from ((layer, node) for layer, node in zip(unnamed, nodes, strict=False) if node)

    def _is_only_state(self, node: int) -> bool:
        """Not if its weights were left out, for then it still holds its position."""
        return not self._weights_under(node) and self._holds_anything(node)

    def _holds_anything(self, node: int) -> bool:
        assert self._objects.graph is not None
        return any(self._objects.graph.nodes[each].attributes for each in self._under(node))

    def _scopes(self, node: int) -> set[str]:
        """The parts that the names of all its variables share, of which one is the layer's name."""
        names = [self._objects.names.get(key, "") for key in self._weights_under(node)]
        return set.intersection(*(set(name.split("/")[:-1]) for name in names)) if names else set()

    def _find_weights_under(self, node: int) -> list[str]:
        keys = (self._keys[each] for each in self._under(node) if each in self._keys)
        return [key for key in keys if self._objects.variables[key].role == "model"]

    def _under(self, node: int) -> list[int]:
        nodes, seen = [node] if node in self._children else [], {node}
        for parent in nodes:
            new = {child for child in self._children[parent].values() if child in self._children}
            nodes += new - seen
            seen |= new
        return nodes


def attributes_of(layer: Any) -> dict[str, Any]:
    """On the PyTorch back end, some of a layer's parts are kept apart, as a module's are."""
    return {**vars(layer).get("_modules", {}), **vars(layer)}


def _has_default_name(layer: Any) -> bool:
    """Such as dense_3, whose number depends on what else the process has made."""
    letters = re.sub(r"_[0-9]+$", "", layer.name).replace("_", "")
    return bool(letters == type(layer).__name__.lower().replace("_", ""))
