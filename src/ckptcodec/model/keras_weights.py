"""Which stored tensors are which weights of which Keras layer.

    .h5            a layer's group lists its weights: the trainable ones, and then the others
    .keras         layers/CLASS_1/[PART/]vars/0, with a number for each weight of the part
    SavedModel     each weight is an attribute of its layer, in the object graph

None of the three says what a weight is for. That follows from the layer's class and settings.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ckptcodec.model.keras_config import NETWORKS, Layer, Weight, snake_case

NUMBERED = re.compile(r"(?P<scope>(?:.*/)?)vars/(?P<number>[0-9]{1,9})", re.DOTALL)
_OLD_LAYERS = "_layer_checkpoint_dependencies"  # in Keras 2.12 and 2.13
_STATISTIC = re.compile(r"(?:^|[/_])(?:moving|running)_[a-z]+(?::0)?$")
_NOT_OF_THE_LAYER = re.compile(r"(?:^|/)(?:_?metrics|seed_generator)/")

_OF_A_CELL = "cell/kernel cell/recurrent_kernel cell/bias?use_bias"
_OF_A_NORM = "gamma?scale beta?center"
# "?setting" marks a weight that the setting can turn off, and "!" one that is not trained.
_ROLES = {
    **{f"Conv{n}D{how}": "kernel bias?use_bias" for n in (1, 2, 3) for how in ("", "Transpose")},
    **{f"ConvLSTM{n}D": _OF_A_CELL for n in (1, 2, 3)},
    **{f"DepthwiseConv{n}D": "depthwise_kernel bias?use_bias" for n in (1, 2)},
    **{f"SeparableConv{n}D": "depthwise_kernel pointwise_kernel bias?use_bias" for n in (1, 2)},
    **dict.fromkeys(("LSTM", "GRU", "SimpleRNN"), _OF_A_CELL),
    **dict.fromkeys(("CuDNNLSTM", "CuDNNGRU"), "kernel recurrent_kernel bias"),
    **dict.fromkeys(("LayerNormalization", "GroupNormalization"), _OF_A_NORM),
    **dict.fromkeys(("Attention", "AdditiveAttention"), "scale?use_scale"),
    "BatchNormalization": f"{_OF_A_NORM} !moving_mean !moving_variance",
    "Dense": "kernel bias?use_bias",
    "EinsumDense": "kernel bias?bias_axes",
    "Embedding": "embeddings",
    "MultiHeadAttention": " ".join(
        f"{part}_dense/kernel {part}_dense/bias?use_bias"
        for part in ("query", "key", "value", "output")
    ),
    "Normalization": "!mean !variance !count",
    "PReLU": "alpha",
}
#: Keras 1 stored each gate's weights apart, in this order.
GATES_OF_KERAS_1 = {"LSTM": "icfo", "GRU": "zrh"}


class Role(NamedTuple):
    part: str  # such as "cell/"; empty for the layer itself
    name: str
    is_trained: bool
    setting: str

    @property
    def label(self) -> str:
        return self.name if self.part == "cell/" else self.part + self.name


def _roles(kind: str) -> list[Role]:
    found = re.findall(r"(!?)(\w+/)?(\w+)\??(\w*)", _ROLES.get(kind, ""))
    return [Role(part, name, not mark, setting) for mark, part, name, setting in found]


def roles_of(layer: Layer) -> list[Role]:
    config = layer.config
    if layer.is_custom or config.get("mean") is not None:  # a Normalization that was given it
        return []
    if config.get("consume_less", "gpu") != "gpu" and layer.kind in GATES_OF_KERAS_1:
        gates = GATES_OF_KERAS_1[layer.kind]
        return [Role("", f"{name}_{gate}", True, "") for gate in gates for name in "WUb"]
    return [role for role in _roles(layer.kind) if config.get(role.setting, True)]


def roles_without_settings(group: str, part: str, count: int) -> list[str | None]:
    """For a .weights.h5 file: the names of ``count`` weights, as far as the class tells them."""
    kinds = (kind for kind in _ROLES if re.fullmatch(f"{snake_case(kind)}(?:_[0-9]+)?", group))
    roles = [role for role in _roles(next(kinds, "")) if role.part == part.lstrip("_")]
    needed = {role for role in roles if not role.setting}
    choices = [each for each in itertools.combinations(roles, count) if needed <= set(each)]
    names = [{role.name for role in place} for place in zip(*choices, strict=True)]
    return [each.pop() if len(each) == 1 else None for each in names] or [None] * count


def normal(path: str) -> str:
    """On Windows, Keras 2 joined the parts of a path with backslashes."""
    return path.replace("\\", "/").replace(_OLD_LAYERS, "layers")


def _own(layer: Layer, keys: Sequence[str | None]) -> None:
    """Give the layer these weights, which are in the order of its roles if we know those."""
    roles = roles_of(layer)
    if len(roles) == len(keys):
        pairs = ((key, role) for key, role in zip(keys, roles, strict=True) if key)
        layer.weights = [Weight(k, r.label, r.is_trained and layer.is_trainable) for k, r in pairs]
    else:
        trains = {key: layer.is_trainable and not _STATISTIC.search(key) for key in keys if key}
        layer.weights = [Weight(key, None, is_trained) for key, is_trained in trains.items()]


def bind_listed(network: Layer, listed: Mapping[str, tuple[str, str]]) -> None:
    """For an .h5 file. ``listed`` is that of ``KerasFacts``."""
    by_group = defaultdict(list)
    for key, (group, _) in listed.items():
        by_group[group.removeprefix("model_weights/")].append(key)
    for top in network.layers:
        keys, inner = by_group[f"{top.name}/"], [each for each in top.walk() if not each.layers]
        if len(inner) == 1:
            _own(inner[0], keys)
            continue
        # We cannot count the weights of a layer that we do not know, but they bear its name.
        unknown = {each.name: each for each in inner if not roles_of(each)}
        taken: dict[Layer, list[Any]] = {each: [None] * len(roles_of(each)) for each in inner}
        rest: list[str] = []
        for key in keys:
            owners = [unknown[part] for part in listed[key][1].split("/")[:-1] if part in unknown]
            (taken[owners[0]] if owners else rest).append(key)
        places = [(each, i, role) for each in inner for i, role in enumerate(roles_of(each))]
        places.sort(key=lambda place: not (place[0].is_trainable and place[2].is_trained))
        if len(places) != len(rest):
            _own(top, keys)
            continue
        for key, (layer, position, _) in zip(rest, places, strict=True):
            taken[layer][position] = key
        for layer, found in taken.items():
            _own(layer, found)


class Scopes:
    """The keys of a .keras or .weights.h5 file. A scope is an object's path, with a last slash."""

    def __init__(self, keys: Iterable[str]) -> None:
        numbered: defaultdict[str, dict[int, str]] = defaultdict(dict)
        self._counts_twice = False
        for key in keys:
            self._counts_twice |= _OLD_LAYERS in key
            if match := NUMBERED.fullmatch(normal(key)):
                numbered[match["scope"]][int(match["number"])] = key
        #: By scope, and then by number.
        self.keys = {scope: dict(sorted(found.items())) for scope, found in numbered.items()}
        self.under: defaultdict[str, list[str]] = defaultdict(list)
        for scope in self.keys:
            for slash in re.finditer("/", f"/{scope}"):
                self.under[scope[: slash.start()]].append(scope)

    def of_layers(self, layer: Layer, scope: str = "") -> Iterator[tuple[str, Layer]]:
        """A layer's group is called after its class, with a number from the second on."""
        yield scope, layer
        counts: Counter[str] = Counter()
        for each in layer.layers:
            group = snake_case((each.class_name or each.kind).rpartition(">")[2])
            number = f"_{counts[group]}" if counts[group] else ""
            inner = f"{scope}{each.attribute or f'layers/{group}{number}'}/"
            if each.attribute == "forward_layer" and inner not in self.under:
                inner = f"{scope}layer/"
            counts[group] += 1 + (self._counts_twice and inner in self.under)
            yield from self.of_layers(each, inner)

    def bind(self, network: Layer) -> None:
        for scope, layer in self.of_layers(network):
            parts = {
                each[len(scope) :].lstrip("_"): list(self.keys[each].values())
                for each in self.under.get(scope, ())
                if not (layer.layers or layer.kind in NETWORKS or _NOT_OF_THE_LAYER.search(each))
                and (scope or not each.startswith("optimizer/"))
            }
            order = list(dict.fromkeys([*(role.part for role in roles_of(layer)), *parts]))
            _own(layer, [key for part in order for key in parts.get(part, ())])


def bind_objects(
    layer: Layer,
    node: int,
    children: Sequence[Mapping[str, int]],
    names: Mapping[int, str],
    variables: Mapping[int, tuple[str, bool]],
) -> None:
    """For a SavedModel. By node: its children, a layer's name, a variable's key and its flag."""
    here = children[node]
    by_name = {names.get(child): child for key, child in here.items() if key.startswith("layer-")}
    for each in layer.layers:
        child = here.get(each.attribute) if each.attribute else by_name.get(each.name)
        if child is not None:
            bind_objects(each, child, children, names, variables)
    for role in roles_of(layer):
        part = role.part.rstrip("/")
        owner = here.get(part, here.get(f"_{part}")) if part else node
        if owner is not None and (found := variables.get(children[owner].get(role.name, -1))):
            layer.weights.append(Weight(found[0], role.label, found[1] and layer.is_trainable))
    if not (layer.weights or layer.layers):
        seen, waiting = {node}, [node]
        for parent in waiting:
            new = [c for key, c in children[parent].items() if key != "keras_api" and c not in seen]
            waiting += dict.fromkeys(new)
            seen.update(new)
        own = (variables[each] for each in waiting if each in variables)
        layer.weights = [Weight(key, None, trains and layer.is_trainable) for key, trains in own]
