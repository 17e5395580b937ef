"""What a Keras file tells of its tensors. It has one of two layouts.

    [model_weights/]LAYER/VARIABLE:0     .h5: the layer's group lists its weight_names
    optimizer_weights/VARIABLE:0

    layers/CLASS_1/[PART/]vars/0         .weights.h5 and .keras: a variable has only a number. Its
    optimizer/vars/0, metrics/...        layer's name is on the group, or in config.json

``model.keras_weights`` tells what each numbered variable is to its layer.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ckptcodec.errors import CheckpointError
from ckptcodec.model.keras_config import NETWORKS, Layer
from ckptcodec.model.keras_model import in_keras_file
from ckptcodec.model.keras_weights import Scopes, normal, roles_without_settings
from ckptcodec.tensors.sets import KerasFacts, TensorSet
from ckptcodec.tensors.stored import HasDtypeAndShape
from ckptcodec.variables import by_names
from ckptcodec.variables.variable import OTHER, WEIGHT, Variable, could_be_weights, of_optimizer

# An attribute such as optimizer or d_optimizer, but not a layer whose class is called so.
_OPTIMIZER = re.compile(r"(?:^|/)(?<!layers/)(?:\w*_)?optimizers?/")
_METRIC = re.compile(r"(?:^|/)_?(?:compiled?_)?metrics/|(?<!layers/)\b\w*(?:tracker|metric)\w*/$")
_OF_A_CLASS = re.compile(r"(?:^|/)layers/(?P<group>\w+)/(?P<part>\w+/)?$")


class Described(NamedTuple):
    rows: dict[str, Variable]
    #: Each weight's place: the position of its layer, and its own in that.
    places: dict[str, list[str]]


def describe(source: TensorSet, tensors: Mapping[str, HasDtypeAndShape]) -> Described:
    """No rows at all, if the file is some other program's."""
    facts = source.keras
    assert facts is not None
    if facts.faults:
        raise facts.faults[0]
    found = (
        _of_listed(facts, tensors) if facts.listed else _Numbered(source, facts, tensors).describe()
    )
    others = {key: WEIGHT if could_be_weights(tensors[key]) else OTHER for key in tensors}
    return Described(others | found.rows if found.rows else {}, found.places)


def _of_listed(facts: KerasFacts, tensors: Mapping[str, HasDtypeAndShape]) -> Described:
    rows, places, of_optimizers = {}, {}, {}
    layers: dict[str, int] = {}
    counts: Counter[str] = Counter()
    for key, (group, listed) in facts.listed.items():
        name = listed.removesuffix(":0")
        if key in tensors and group == "optimizer_weights/":
            of_optimizers[key] = name
        elif key in tensors:
            name = name if "/" in name else group.removeprefix("model_weights/") + name
            rows[key] = Variable("weight" if tensors[key].dtype.itemsize else "table", name)
            places[key] = [
                f"layer_with_weights-{layers.setdefault(group, len(layers))}/{counts[group]}"
            ]
            counts[group] += 1
    weights = by_names.Weights({key: row.name or "" for key, row in rows.items()}, tensors)
    for key, name in of_optimizers.items():
        rows[key] = of_optimizer(tensors[key], name, *weights.owners_of_keras_slot(key, name))
    return Described(rows, places)


class _Numbered:
    """The newer layout. A scope is the path of an object, ends in a slash, and says "layers"."""

    def __init__(
        self, source: TensorSet, facts: KerasFacts, tensors: Mapping[str, HasDtypeAndShape]
    ) -> None:
        self._tensors, self._config = tensors, facts.config
        scopes = Scopes(tensors)
        self._keys = scopes.keys
        #: Each layer by its scope, in the model's order.
        self._layers: dict[str, Layer] = {}
        with suppress(CheckpointError):  # the weights can be read without the configuration
            if (model := in_keras_file(source)) and model.network.kind in NETWORKS:
                self._layers = dict(scopes.of_layers(model.network))
        self._names = {s: each.name for s, each in self._layers.items() if s and not each.attribute}
        for group, attributes in facts.attributes.items():
            name = attributes.get("name")
            if normal(group).endswith("/vars/") and isinstance(name, str):
                self._names[normal(group).removesuffix("vars/")] = name
        known = (weight for layer in self._layers.values() for weight in layer.weights)
        self._roles = {each.key: each.role.rpartition("/")[2] for each in known if each.role}

    def _roles_in(self, scope: str) -> list[str | None]:
        """Without a configuration, a group's name still tells the class of its layer."""
        keys = self._keys[scope].values()
        if self._layers or not (match := _OF_A_CLASS.search(scope)):
            return list(map(self._roles.get, keys))
        return roles_without_settings(match["group"], match["part"] or "", len(keys))

    def describe(self) -> Described:
        rows, places = {}, {}
        for scope, keys in self._keys.items():
            is_optimizer, prefix = self._is_optimizer(scope), self._name_of(scope)
            slots = self._slots_of(scope) if is_optimizer else {}
            for (number, key), role in zip(keys.items(), self._roles_in(scope), strict=True):
                tensor, name = self._tensors[key], prefix and f"{prefix}/{role or number}"
                if is_optimizer:
                    rows[key] = of_optimizer(tensor, name, *slots.get(key, ((), "")))
                elif _METRIC.search(scope) or not tensor.dtype.itemsize:
                    rows[key] = Variable("other", name)
                else:
                    rows[key], places[key] = Variable("weight", name), [f"{scope}vars/{number}"]
        return Described(rows, places)

    def _name_of(self, scope: str) -> str | None:
        parts = []
        for part in re.finditer("([^/]*)/", scope):
            if name := self._names.get(scope[: part.end()]):
                parts.append(name)
            elif parts and part[1] != "layers":  # an attribute of a layer that has a name
                parts.append(part[1])
        return "/".join(parts) or None

    def _is_optimizer(self, scope: str) -> bool:
        """Under any attribute, an optimizer starts with its step count and learning rate."""
        first = [self._tensors[key] for key in list(self._keys[scope].values())[:2]]
        scalars = [tensor.dtype.kind for tensor in first if not tensor.shape]
        is_attribute = scope.split("/")[-3:-2] != ["layers"] and scope != ""
        is_named_so = by_names.is_optimizers_name(self._names.get(scope, ""))
        counts_steps = scalars == ["int", "float"] or (scalars == ["int"] and is_named_so)
        return bool(_OPTIMIZER.search(scope)) or (is_attribute and counts_steps)

    def _slots_of(self, scope: str) -> dict[str, tuple[tuple[str, ...], str]]:
        """By key, the owner and label of each slot of the compiled optimizer.

        After its counters come the averages, if it has them, and then the other slots: all of one
        kind and then the next, or all of one weight and then the next. The shapes have to agree.
        """
        match self._config:
            case {"compile_config": {"optimizer": {"config": dict(settings)}}}:
                uses_averages = settings.get("use_ema") is True
            case _:
                return {}
        keys, trained = list(self._keys[scope].values()), self._trainable_keys()
        keys = keys[2 if keys[1:] and self._is_learning_rate(keys, len(trained)) else 1 :]
        if scope != "optimizer/" or not trained or len(keys) % len(trained):
            return {}
        found: dict[str, tuple[tuple[str, ...], str]] = {}
        if uses_averages and self._fit(keys[: len(trained)], trained):
            found = {key: ((owner,), "average") for key, owner in zip(keys, trained, strict=False)}
        keys = keys[len(trained) * uses_averages :]
        kinds = range(len(keys) // len(trained))
        orders = {
            tuple((owner, kind) for owner in trained for kind in kinds),
            tuple((owner, kind) for kind in kinds for owner in trained),
        }
        fitting = [order for order in orders if self._fit(keys, [owner for owner, _ in order])]
        for key, (owner, kind) in zip(keys, fitting[0], strict=True) if len(fitting) == 1 else ():
            found[key] = (owner,), f"slot {kind}"
        return found

    def _is_learning_rate(self, keys: list[str], weights: int) -> bool:
        """Keras 2, and Keras 3 with a schedule, do not store one."""
        return not self._tensors[keys[1]].shape and not (len(keys) - 2) % max(1, weights)

    def _fit(self, slots: list[str], owners: list[str]) -> bool:
        shapes = [[self._tensors[key].shape for key in keys] for keys in (slots, owners)]
        return shapes[0] == shapes[1]

    def _trainable_keys(self) -> list[str]:
        """In the model's order. There are none if the file does not tell that order."""
        weights = [[w for w in each.weights if w.is_trainable] for each in self._layers.values()]
        if any(
            len({w.key.rpartition("vars")[0] for w in own if not w.role}) > 1 for own in weights
        ):
            return []  # a custom layer has parts, which it may have made in any order
        return [weight.key for own in weights for weight in own]
