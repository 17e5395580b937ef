"""A conversion as it takes shape: the tensors by their names so far, and where each came from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from ckptcodec.core.dtypes import STRING
from ckptcodec.core.regions import Shape
from ckptcodec.engine.object_graph import OBJECT_GRAPH, graph_of
from ckptcodec.engine.target import Target, obstacle_to
from ckptcodec.errors import warn
from ckptcodec.object_graph import rewrite
from ckptcodec.object_graph.roles import Objects
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.rules import applying
from ckptcodec.rules.rule import RuleSet
from ckptcodec.rules.steps import Resize, Value
from ckptcodec.tensors.sets import TensorSet, as_lazy_tensor
from ckptcodec.tools import output, renaming


class Change(TypedDict):
    #: Its number in the file, or None for a tensor that no rule took.
    rule: int | None
    old: dict[str, Shape]
    new: dict[str, Shape]


class Draft:
    """If the target can hold an object graph, that is kept true through every change."""

    def __init__(self, source: Objects, target: Target) -> None:
        self._source, self._target = source, target
        self._holds_graph = not obstacle_to(target.format, OBJECT_GRAPH, STRING)
        self._new_graph: TrackableObjectGraph | None = None
        self._rule_numbers: dict[str, int] = {}
        keys = sorted(source.tensors)
        self.tensors = dict(zip(keys, source.tensors.tensors(keys), strict=True))
        self._origins: dict[str, tuple[str, ...]] = {}  # where that is not just its own name
        #: Why each of the source's other keys is left out.
        self.dropped: dict[str, str] = {}
        self.has_lost_values = False

    @property
    def has_new_graph(self) -> bool:
        return self._new_graph is not None

    def origin(self, name: str) -> tuple[str, ...]:
        """The source's keys that a tensor is made of."""
        return self._origins.get(name, (name,))

    def rename(self, names: dict[str, str], dropped: Mapping[str, str]) -> None:
        """Every tensor is in one of the two: with its new name, or with why it goes."""
        if not dropped and all(old == new for old, new in names.items()):
            return
        if self._holds_graph and OBJECT_GRAPH in names:
            names = self._rewrite_graph(names)
        self._note_dropped(dropped)
        self.tensors = {new: self.tensors[old] for old, new in names.items()}
        origins = ((new, self.origin(old)) for old, new in names.items())
        self._origins = {name: keys for name, keys in origins if keys != (name,)}

    def drop(self, reasons: Mapping[str, str]) -> None:
        self.rename({name: name for name in self.tensors if name not in reasons}, reasons)

    def drop_unsupported(self, may_skip: bool) -> None:
        if unsupported := output.unsupported(self._target, TensorSet(self.tensors), may_skip):
            self.drop(dict.fromkeys(unsupported, "unsupported"))

    def apply(self, rules: RuleSet) -> None:
        source, graph = self._source.tensors, self.tensors.get(OBJECT_GRAPH)
        applied = applying.apply(
            rules,
            self.tensors,
            self._graph(),
            keeps_graph=self._holds_graph,
            left_out={key: source[key] for key in self.dropped},
        )
        self._note_dropped(applied.dropped)
        self.tensors, origins = dict(applied.tensors), {}
        for rule, sources, targets, steps in applied.uses:
            self.has_lost_values |= any(isinstance(step, Resize | Value) for step in steps)
            for name in targets:
                origins[name] = tuple(key for each in sources for key in self.origin(each))
                self._rule_numbers |= {name: rule.number} if rule else {}
        self._origins = origins

        if OBJECT_GRAPH in self.tensors and self.tensors[OBJECT_GRAPH] is not graph:
            self._new_graph = graph_of(TensorSet(self.tensors))
        elif graph and OBJECT_GRAPH not in applied.dropped:  # the target has the last word on it
            self.tensors[OBJECT_GRAPH] = graph

    def written(self) -> dict[str, str]:
        """The new name of each of the source's keys; of one that was split, the first."""
        names: dict[str, str] = {}
        for name in self.tensors:
            for key in self.origin(name):
                names.setdefault(key, name)
        return {key: names[key] for key in sorted(names)}

    def changes(self) -> list[Change]:
        changes: dict[tuple[str, ...], Change] = {}
        for name in self.tensors:
            keys = self.origin(name)
            old = {key: self._source.tensors[key].shape for key in keys}
            change = Change(rule=self._rule_numbers.get(name), old=old, new={})
            changes.setdefault(keys, change)["new"][name] = self.tensors[name].shape
        return [changes[keys] for keys in sorted(changes)]

    def _graph(self) -> TrackableObjectGraph | None:
        return self._new_graph or self._source.graph

    def _note_dropped(self, dropped: Mapping[str, str]) -> None:
        self.dropped |= {key: why for name, why in dropped.items() for key in self.origin(name)}

    def _rewrite_graph(self, names: dict[str, str]) -> dict[str, str]:
        """Returns the names as the graph needs them."""
        graph = self._graph()
        assert graph is not None
        rewrite.require_registered_savers_whole(graph, self.tensors, names)
        names = rewrite.keep_marks(names)
        renaming.require_distinct(names)
        self._new_graph = rewrite.rewritten(graph, self.tensors, names)
        self.tensors[OBJECT_GRAPH] = as_lazy_tensor(
            OBJECT_GRAPH, self._new_graph.SerializeToString()
        )
        if any(old != new for old, new in names.items()):
            warn(
                "renaming changes the keys, but not the objects that TensorFlow restores them "
                "into: tf.train.Checkpoint goes by the object graph, and still needs the old "
                "attribute names; --rules moves the objects too"
            )
        return names
