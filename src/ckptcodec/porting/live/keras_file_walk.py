"""Walking a Keras 3 model and one of Keras's own files together, where there is no configuration.

    .h5                   a group for each layer lists its weights: the trainable, then the others
    .weights.h5, .keras   each object has a scope, by its attribute or its class, with vars/0, ...

Each function gives keys by the ``id`` of their variables.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model.keras_config import snake_case
from ckptcodec.model.keras_weights import Scopes, normal
from ckptcodec.porting.live.keras_flow import variables_of
from ckptcodec.porting.live.keras_graph import OLDER_NAMES, attributes_of
from ckptcodec.porting.live.keras_lists import Listed, Lists
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.variables.table import Variables

_TOP = "top_level_model_weights"


class FileWalk:
    def __init__(self, source: TensorSet, keras: Any, lists: Lists) -> None:
        assert source.keras is not None
        self._source, self._facts, self._keras, self._lists = source, source.keras, keras, lists
        self._weights = set(Variables.of(source).weights())
        self.scopes = Scopes(source)
        self._names = {
            normal(group).removesuffix("vars/"): name
            for group, attributes in self._facts.attributes.items()
            if normal(group).endswith("/vars/") and isinstance(name := attributes.get("name"), str)
        }

    def keys_of(self, model: Any) -> dict[int, str]:
        if not self._facts.listed:
            return self.in_scope(model, "")
        groups = defaultdict(list)
        for key, (group, _) in self._facts.listed.items():
            if key in self._source and group != "optimizer_weights/":
                groups[group.removeprefix("model_weights/").rstrip("/")].append(key)
        layers = [layer for layer in getattr(model, "layers", [model]) if variables_of(layer)]
        inner = {id(each) for layer in layers for each in layer.weights}
        own = [each for each in variables_of(model) if id(each) not in inner]
        return self._in_order(own, groups.pop(_TOP, [])) | self._of_groups(layers, groups, True)

    def in_group(self, layer: Any, keys: Sequence[str]) -> dict[int, str]:
        """Of an .h5 file. In a nested model, each weight's name starts with its layer's."""
        if isinstance(layer, self._keras.Model):
            paths = [self._facts.listed[key][1].split("/")[:-1] for key in keys]
            layers = [each for each in layer.layers if variables_of(each)]
            for depth in range(min(map(len, paths), default=0)):
                groups = defaultdict(list)
                for key, path in zip(keys, paths, strict=True):
                    groups[path[depth]].append(key)
                if len(groups) > 1:
                    return self._of_groups(_unnested(layers, self._keras), groups, False)
        return self._in_order(variables_of(layer), keys)

    def in_scope(self, thing: Any, scope: str) -> dict[int, str]:
        found, seen, waiting = dict[int, str](), set(), [(thing, scope)]
        for value, at in waiting:
            if id(value) in seen or at not in self.scopes.under:
                continue
            seen.add(id(value))
            if not isinstance(value, self._keras.Layer):
                waiting += self._items(value, at)
                continue
            own = [*vars(value)["_trainable_variables"], *vars(value)["_non_trainable_variables"]]
            keys = self.scopes.keys.get(at, {}).values()
            found |= dict(zip(map(id, own), keys, strict=False))
            waiting += self._parts(value, at)
        return found

    def _of_groups(
        self, layers: list[Any], groups: dict[str, list[str]], in_order: bool
    ) -> dict[int, str]:
        stored = []
        for name, keys in groups.items():
            inner = (part for key in keys for part in self._facts.listed[key][1].split("/")[:-1])
            shapes = [self._source[key].shape for key in keys]
            stored.append(Listed(keys, {name}, shapes, frozenset(inner)))
        pairs = self._lists.pair(layers, stored, in_order=in_order)
        return {k: key for layer, keys in pairs for k, key in self.in_group(layer, keys).items()}

    def _in_order(self, variables: list[Any], keys: Sequence[str]) -> dict[int, str]:
        """Weights of one name are in the order of their layers. Keras 1 has other names."""
        ours, theirs = defaultdict(list), defaultdict(list)
        newer = {old: new for new, old in OLDER_NAMES.items()}
        for variable in variables:
            ours[newer.get(variable.name, variable.name)].append(id(variable))
        for key in keys:
            name = self._facts.listed[key][1].rpartition("/")[2].removesuffix(":0")
            theirs[newer.get(name, name)].append(key)
        if ours.keys() <= theirs.keys() or theirs.keys() <= ours.keys():
            alike = (name for name in ours if len(ours[name]) == len(theirs[name]))
            return {a: b for name in alike for a, b in zip(ours[name], theirs[name], strict=True)}
        ordered = sorted(variables, key=lambda variable: not variable.trainable)
        return dict(zip(map(id, ordered), keys, strict=True)) if len(keys) == len(ordered) else {}

    def _parts(self, layer: Any, scope: str) -> Iterator[tuple[Any, str]]:
        is_like_one = not scope and self._lists.unordered  # its partner is such a network
        if isinstance(layer, self._keras.Sequential | self._keras.Function) or is_like_one:
            yield from self._layers(layer, f"{scope}layers/")
            return
        for name, part in attributes_of(layer).items():
            if isinstance(part, self._keras.Layer | list | tuple | dict) and name != "_layers":
                # The releases differ in which attributes start with an underscore.
                names = [name, name.lstrip("_"), f"_{name}", *["layer"] * (name == "forward_layer")]
                scopes = (f"{scope}{each}/" for each in names)
                yield from [(part, each) for each in scopes if each in self.scopes.under][:1]
        if isinstance(layer, self._keras.Model):  # for the layers whose attributes sort after it
            yield from self._items(layer.layers, f"{scope}layers/")

    def _items(self, container: Any, scope: str) -> Iterator[tuple[Any, str]]:
        counts: Counter[str] = Counter()
        for item in container.values() if isinstance(container, dict) else container:
            if isinstance(item, self._keras.Layer | list | tuple | dict):
                is_layer = isinstance(item, self._keras.Layer)
                group = snake_case(type(item).__name__) if is_layer else "container"
                yield item, f"{scope}{group}{f'_{counts[group]}' * bool(counts[group])}/"
                counts[group] += 1

    def _layers(self, model: Any, scope: str) -> Iterator[tuple[Any, str]]:
        """The file has the order only of the layers of one class."""
        stored: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for each in self.scopes.under.get(scope, ()):
            group = each[len(scope) :].partition("/")[0]
            stem, _, number = group.rpartition("_")
            kind, position = (stem, int(number)) if number.isdecimal() else (group, 0)
            stored[kind][position] = f"{scope}{group}/"
        live = defaultdict(list)
        for layer in filter(variables_of, model.layers):
            live[snake_case(type(layer).__name__)].append(layer)
        for kind, layers in live.items():
            listed = [self._listed(each) for _, each in sorted(stored[kind].items())]
            yield from self._lists.pair(layers, [each for each in listed if each.shapes])

    def _listed(self, scope: str) -> Listed[str]:
        keys = (key for each in self.scopes.under[scope] for key in self.scopes.keys[each].values())
        shapes = [self._source[key].shape for key in keys if key in self._weights]
        inner = frozenset(name for each, name in self._names.items() if each.startswith(scope))
        return Listed(scope, {self._names[scope]} if scope in self._names else set(), shapes, inner)


def from_cudnn(arrays: Sequence[Array]) -> list[Array]:
    """A kernel, a recurrent kernel and a bias. Each gate's block of a kernel is transposed."""
    *kernels, bias = arrays
    gates = kernels[1].shape[1] // kernels[1].shape[0]
    blocks = (np.split(kernel, gates, 1) for kernel in kernels)
    found = [np.hstack([each.reshape(each.shape[::-1]).T for each in own]) for own in blocks]
    return [*found, bias.reshape(2, -1) if gates == 3 else bias.reshape(2, -1).sum(0)]


def _unnested(layers: list[Any], keras: Any) -> list[Any]:
    networks = keras.Sequential | keras.Function
    inner = (_unnested(x.layers, keras) if isinstance(x, networks) else [x] for x in layers)
    return [each for found in inner for each in found if variables_of(each)]
