"""A Keras 3 model, which is filled by the object graph, or without one, by its variables' paths."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.porting.live.base import Pairing, Weight
from ckptcodec.porting.live.keras_graph import OLDER_NAMES, GraphWalk, attributes_of
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.variables import keys
from ckptcodec.variables.table import Variables

_STATE = "rnn_state"  # of a stateful layer, which is no weight in Keras 2


class KerasModel:
    follows_graph = True

    def __init__(self, model: Any, keras: Any) -> None:
        if not model.weights:
            raise InvalidArgumentError("the model has no weights yet; build it, or call it once")
        self._model, self._keras = model, keras
        self._variables: dict[str, Any] = {}
        counts: Counter[str] = Counter()
        for variable in model.weights:
            counts[variable.path] += 1
            number = f" #{counts[variable.path]}" if counts[variable.path] > 1 else ""
            self._variables[variable.path + number] = variable

    def pair(self, source: TensorSet, *, has_rules: bool) -> Pairing:
        table, found = Variables.of(source), dict[int, str]()
        spare = {key for key in source if "/states/" in key}  # which a SavedModel keeps
        if table.graph is not None:
            walk = GraphWalk(table, self._keras, trusts_names=not has_rules)
            found, is_root = walk.keys_of(self._model)
            spare |= walk.of_metrics
            if not is_root:  # a number beside the model is a best loss or the like
                spare |= {key for key in source if not source[key].shape}
        found = found or self._by_path(table)
        weights = {
            name: Weight(tuple(each.shape), each.dtype, found.get(id(each)), each.name == _STATE)
            for name, each in self._variables.items()
        }
        return Pairing(weights, frozenset(spare))

    def assign(self, values: Mapping[str, Array]) -> None:
        for name, array in values.items():
            self._variables[name].assign(array)
        for layer in _layers_in(self._model, self._keras):
            if hasattr(layer, "finalize_state"):  # Normalization works from copies of its weights
                layer.finalize_state()

    def _by_path(self, table: Variables) -> dict[int, str]:
        """Either side may have more scopes in front, so the longest common ending decides."""
        theirs, ours = defaultdict(set), defaultdict(set)
        for key in table.tensors:
            if table[key].kind == "weight" or not table.is_told:
                for name in filter(None, (keys.path_of(key), table[key].name)):
                    for ending in _endings(name.removesuffix(":0")):
                        theirs[ending].add(key)
                        for new, old in OLDER_NAMES.items():
                            theirs[ending.replace(f"/{old}", f"/{new}")].add(key)
        for variable in self._variables.values():
            for ending in _endings(variable.path):
                ours[ending].add(id(variable))
        found = {}
        for variable in self._variables.values():
            shared = next((each for each in _endings(variable.path) if each in theirs), None)
            if shared and len(theirs[shared]) == len(ours[shared]) == 1:
                (found[id(variable)],) = theirs[shared]
        return found


def _endings(name: str) -> list[str]:
    """The longest first. A variable's last name alone, such as kernel, would tell nothing."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(max(1, len(parts) - 1))]


def _layers_in(model: Any, keras: Any) -> list[Any]:
    values, seen = [model], {id(model)}
    for value in values:
        if isinstance(value, keras.Layer):
            value = attributes_of(value)
        parts = value.values() if isinstance(value, dict) else value
        for part in parts:
            if isinstance(part, keras.Layer | list | tuple | dict) and id(part) not in seen:
                seen.add(id(part))
                values.append(part)
    return [value for value in values if isinstance(value, keras.Layer) and value.weights]
