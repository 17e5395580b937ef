"""The table of variables: what each tensor is, whose it is, and what it is called.

Every tool asks this table. It is filled from the best source that the checkpoint has: its object
graph, the structure of a Keras file, its .meta file, or else the tensors' names. No column is
worked out before it is asked for, and a set of tensors has only one table.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from ckptcodec.core.columns import union
from ckptcodec.core.regions import Shape
from ckptcodec.engine.object_graph import graph_of
from ckptcodec.errors import CheckpointError, TensorNotFoundError, UnsupportedError, some_of, warn
from ckptcodec.model.graph import graph_beside
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.variables import by_graph, by_names, keys
from ckptcodec.variables.variable import OTHER, WEIGHT, Variable, could_be_weights, is_default_name

if TYPE_CHECKING:  # these are imported only for a checkpoint that has a graph
    from ckptcodec.model.graph_variables import GraphVariables
    from ckptcodec.variables.object_graph import ObjectGraph

Globs: TypeAlias = str | Iterable[str] | None
Found = TypeVar("Found")

_MAX_SUGGESTED = 3


class Variables:
    def __init__(self, tensors: TensorSet) -> None:
        self.tensors = tensors

    @classmethod
    def of(cls, tensors: TensorSet) -> Variables:
        if not isinstance(tensors.table, cls):
            tensors.table = cls(tensors)
        return tensors.table

    def __getitem__(self, key: str) -> Variable:
        return self.rows.get(key) or (WEIGHT if could_be_weights(self.tensors[key]) else OTHER)

    @cached_property
    def graph(self) -> ObjectGraph | None:
        if (message := graph_of(self.tensors)) is None:
            return None
        from ckptcodec.variables.object_graph import ObjectGraph

        return ObjectGraph(message)

    @property
    def is_told(self) -> bool:
        """Whether the file says what its tensors are, so that nothing rests on their names."""
        return bool(self._told[0])

    @cached_property
    def rows(self) -> dict[str, Variable]:
        """Where only the names tell, it has just the slots, counters and averages."""
        if self.is_told:
            return self._told[0]
        guessed = (
            by_names.describe(self._layouts()) if by_names.may_have_state(self.tensors) else {}
        )
        if by_graph.bears_out(self.tensors, guessed):
            return guessed
        known = self._in_graph(lambda graph: by_graph.describe(graph, guessed))
        return guessed if known is None else known

    def _in_graph(self, ask: Callable[[GraphVariables], Found]) -> Found | None:
        """A damaged graph is only a warning, since the weights can be read without it."""
        try:
            return None if self._stored_graph is None else ask(self._stored_graph)
        except CheckpointError as error:
            self._stored_graph = None
            if not isinstance(error, UnsupportedError):
                warn(f"the tensors' roles are guessed from their names: {error}")
            return None

    @cached_property
    def _stored_graph(self) -> GraphVariables | None:
        if not (graph := graph_beside(self.tensors, frozen_too=False)):
            return None
        from ckptcodec.model.graph_variables import GraphVariables

        return GraphVariables(graph, self.tensors)

    @cached_property
    def places(self) -> dict[str, list[str]]:
        """By key: where the variable is in the model, and any other spellings of that."""
        return self.graph.places if self.graph else self._told[1]

    @cached_property
    def names(self) -> dict[str, str]:
        """The variables' own names, by key. If they cannot be read, that is only a warning."""
        try:
            return {key: row.name for key, row in self._told[0].items() if row.name}
        except CheckpointError as error:
            warn(f"the variables' own names are not known: {error}")
            return {}

    @cached_property
    def state(self) -> Mapping[str, list[str]]:
        """By a weight's key, the keys of its slots and averages."""
        found = defaultdict(list)
        for key, row in self.rows.items():
            if row.owner is not None:
                found[row.owner].append(key)
        return dict(found)

    def weights(self) -> list[str]:
        """Their keys, sorted."""
        names, rows = sorted(self.tensors), self.rows
        pairs = zip(names, self.tensors.layouts(names), strict=True)
        return [
            key
            for key, layout in pairs
            if (rows[key].kind == "weight" if key in rows else could_be_weights(layout))
        ]

    def doubtful_slots(self) -> list[str]:
        """The tensors that are taken for weights, though their names look like slots'."""
        if self.is_told:
            return []
        trainable = self._in_graph(lambda graph: graph.trainable) or ()
        others = (key for key in self.tensors if key not in self.rows and key not in trainable)
        return by_names.doubtful_slots(self._layouts(), others)

    def label(self, key: str) -> str:
        """The one name to show: the variable's own if that tells it apart, and else its path."""
        return self._labels.get(key, key)

    def labels_among(self, found: Iterable[str]) -> dict[str, str]:
        """By key, labels that tell these tensors apart from each other."""
        plain = {key: keys.unmarked(key) for key in found}
        own = {key: name for key, name in self.names.items() if not is_default_name(name)}
        labels = {key: own.get(key, path) for key, path in plain.items()}
        for fallback in (plain, {}):
            uses = Counter(labels.values())
            labels |= {key: fallback.get(key, key) for key in labels if uses[labels[key]] > 1}
        return labels

    def aliases(self, key: str) -> list[str]:
        """Every name that finds the tensor, its key first."""
        own = self.names.get(key)
        if own is None and keys.MARK not in key:
            return [key]
        places = self.places.get(key, []) if own or self._has_graph else []
        found = [key, own, *places, keys.path_of(key), self.label(key)]
        return list(dict.fromkeys(filter(None, found)))

    def find(self, name: str) -> list[str]:
        """The keys that a name stands for. A key, or a key less its ending, means only that."""
        exact = [key for key in (name, name + keys.VALUE) if key in self.tensors]
        return exact[:1] or self._by_alias.get(name, [])

    def key_of(self, name: str) -> str:
        """The one key that a name stands for."""
        if len(found := self.find(name)) > 1:
            message = f"several keys have that name: {some_of(list(map(repr, found)))}"
            raise TensorNotFoundError(message, file=self._file, tensor=name)
        if not found:
            raise self.not_found(name)
        return found[0]

    def not_found(self, name: str) -> TensorNotFoundError:
        """The error for a name that is no key, with what may have been meant."""
        import difflib  # only a mistake pays for the import

        near: list[str] = []
        if isinstance(name, str):
            stem = name.removesuffix(":0").casefold()
            spellings = {own: key for key, own in self.names.items()} | {k: k for k in self.tensors}
            containing = sorted((each for each in spellings if stem in each.casefold()), key=len)
            alike = containing or difflib.get_close_matches(name, spellings, _MAX_SUGGESTED)
            same = [key for key, own in self.names.items() if own.casefold() == stem]
            near = self.find(name) or same or list(dict.fromkeys(map(spellings.__getitem__, alike)))
        shown = [
            f"{key!r} (the variable {self.names[key]!r})" if key in self.names else repr(key)
            for key in near[:_MAX_SUGGESTED]
        ]
        advice = (
            f"did you mean {' or '.join(shown)}?" if near else "`ckpt-inspect ls` lists the names"
        )
        return TensorNotFoundError(f"no such tensor; {advice}", file=self._file, tensor=name)

    @cached_property
    def _told(self) -> tuple[dict[str, Variable], dict[str, list[str]]]:
        if self.graph:
            return self.graph.describe(self._layouts()), {}
        if self.tensors.keras:
            from ckptcodec.variables import keras_files  # other formats need not wait for it

            return keras_files.describe(self.tensors, self._layouts())
        return {}, {}

    @cached_property
    def _has_graph(self) -> bool:
        try:
            return self.graph is not None
        except CheckpointError:  # which ``names`` has warned of
            return False

    @cached_property
    def _labels(self) -> dict[str, str]:
        """Of the tensors whose label is not their key."""
        if not self.names and keys.MARK not in "".join(self.tensors):
            return {}
        labels = self.labels_among(self.tensors)
        return {key: label for key, label in labels.items() if key != label}

    @cached_property
    def _by_alias(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for key in self._labels.keys() | self.names.keys():
            for alias in self.aliases(key):
                found[alias].append(key)
        return {alias: sorted(each) for alias, each in found.items()}

    @property
    def _file(self) -> str | None:
        return str(self.tensors.path) if self.tensors.path else None

    def _layouts(self) -> dict[str, Layout]:
        names = list(self.tensors)
        return dict(zip(names, self.tensors.layouts(names), strict=True))


class Filter:
    """Globs that pick tensors. Each is tried against every name that finds a tensor."""

    def __init__(self, include: Globs = None, exclude: Globs = None) -> None:
        self.include, self.exclude = (
            [globs] if isinstance(globs, str) else list(globs or ()) for globs in (include, exclude)
        )

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    def takes(self, names: Sequence[str]) -> bool:
        """Whether it picks a tensor that has these names."""
        is_included = not self.include or any(_matches(glob, names) for glob in self.include)
        return is_included and not any(_matches(glob, names) for glob in self.exclude)

    def select(self, *sets: TensorSet) -> list[str]:
        """The keys that it picks in any of the sets, sorted."""
        tables = list(map(Variables.of, sets))

        def names_of(key: str) -> list[str]:
            return [name for t in tables if key in t.tensors for name in t.aliases(key)]

        return self.among(union(*sets), names_of)

    def among(self, found: list[str], names_of: Callable[[str], Sequence[str]]) -> list[str]:
        """``select`` for any keys. It refuses or warns of globs that match nothing."""
        if not self:
            return found
        chosen, idle = [], dict.fromkeys(self.include + self.exclude)
        for key in found:
            names = names_of(key)
            idle = {glob: None for glob in idle if not _matches(glob, names)}
            if self.takes(names):
                chosen.append(key)
        if self.include and idle.keys() >= set(self.include):
            wanted = " or ".join(map(repr, self.include))
            raise TensorNotFoundError(
                f"no tensor matches {wanted}; `ckpt-inspect ls` lists the names"
            )
        for glob in idle:
            warn(f"no tensor matches {glob!r}")
        if found and not chosen:
            raise TensorNotFoundError("every tensor is excluded")
        return chosen


def _matches(glob: str, names: Sequence[str]) -> bool:
    return glob in names or any(fnmatchcase(name, glob) for name in names)


def kernels_among(shapes: Mapping[str, Shape]) -> list[str]:
    """The weights by whose relative change a layer can be judged: the matrices, if there are any.

    A bias starts near zero, so that any change to it is large beside what it was.
    """
    matrices = [name for name, shape in shapes.items() if math.prod(shape[:-1]) > 1]
    return matrices or [name for name, shape in shapes.items() if shape]
