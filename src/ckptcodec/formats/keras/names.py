"""What a Keras file tells of its data sets. It has one of two layouts.

[model_weights/]LAYER/VARIABLE:0     .h5: the layer's group lists its weight_names
optimizer_weights/VARIABLE:0

layers/CLASS_1/[PART/]vars/0         .weights.h5 and .keras: a variable has only a number. Its
optimizer/vars/0, metrics/...        layer's name is on the group, or in config.json
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from ckptcodec.core.variables import Role, Variable
from ckptcodec.errors import CheckpointError

_NUMBERED = re.compile(r"(?P<scope>(?:.*/)?)vars/(?P<number>[^/]+)", re.DOTALL)
# An attribute such as optimizer or d_optimizer, but not a layer whose class is called so.
_OPTIMIZER = re.compile(r"(?:^|/)(?<!layers/)(?:\w*_)?optimizers?/")
_METRIC = re.compile(r"(?:^|/)_?metrics/")
_WORD_START = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")


#: By each group's path, which ends in a slash: its attributes that are text, or lists of text.
Attributes: TypeAlias = dict[str, dict[str, Any]]


def listed_weights(attributes: Attributes) -> dict[str, Variable]:
    """By key, the weights that the groups of an .h5 file say that they have."""
    listed = {}
    for scope, found in attributes.items():
        role: Role = "optimizer" if scope == "optimizer_weights/" else "model"
        lists = (found[key] for key in found if key.startswith("weight_names"))
        for weight in (str(each) for names in lists if isinstance(names, list) for each in names):
            name = weight.removesuffix(":0")
            if "/" not in name and role == "model":
                name = scope.removeprefix("model_weights/") + name
            listed[posixpath.normpath(f"/{scope}{weight}").lstrip("/")] = Variable(name, role)
    return listed


class Variables(Mapping[str, Variable]):
    """Asking for any raises the first of ``faults``, if some attributes could not be read."""

    def __init__(
        self,
        attributes: Attributes,
        config: Any,
        keys: Collection[str],
        faults: Sequence[CheckpointError],
    ) -> None:
        self._attributes, self._config, self._keys, self._faults = attributes, config, keys, faults

    def __getitem__(self, key: str) -> Variable:
        return self._found[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    @cached_property
    def _found(self) -> dict[str, Variable]:
        if self._faults:
            raise self._faults[0]
        return _Names(self._attributes, self._config).variables(self._keys)


class _Names:
    def __init__(self, attributes: Attributes, config: Any) -> None:
        self._listed = listed_weights(attributes)
        self._layers: dict[str, str] = {}  # names, by their groups
        self._note_config("", config)
        for scope, found in attributes.items():
            if scope.endswith("/vars/") and isinstance(name := found.get("name"), str):
                self._layers[scope.removesuffix("vars/")] = name

    def variables(self, keys: Collection[str]) -> dict[str, Variable]:
        """None at all, if the file is some other program's."""
        found = {key: self._listed.get(key) or self._numbered(key) for key in keys}
        if not any(found.values()):
            return {}
        return {key: variable or Variable(None, "model") for key, variable in found.items()}

    def _numbered(self, key: str) -> Variable | None:
        if not (match := _NUMBERED.fullmatch(key)):
            return None
        scope = match["scope"]
        layers = []
        for part in re.finditer("([^/]*)/", scope):
            if name := self._layers.get(scope[: part.end()]):
                layers.append(name)
            elif layers and part[1] != "layers":  # an attribute of a layer that has a name
                layers.append(part[1])
        name = "/".join([*layers, match["number"]]) if layers else None
        if _OPTIMIZER.search(scope):
            return Variable(name, "optimizer")
        return Variable(name, "bookkeeping" if _METRIC.search(scope) else "model")

    def _note_config(self, scope: str, config: Any) -> None:
        """A layer's group is called after its class, with a number from the second on."""
        match config:
            case {"config": {"layers": list(layers)}}:
                counts: Counter[str] = Counter()
                for layer in layers:
                    match layer:
                        case {"class_name": str(kind), "config": {"name": str(name)}}:
                            group = _WORD_START.sub("_", kind).lower()
                            number = f"_{counts[group]}" if counts[group] else ""
                            counts[group] += 1
                            self._layers[f"{scope}layers/{group}{number}/"] = name
                            self._note_config(f"{scope}layers/{group}{number}/", layer)
