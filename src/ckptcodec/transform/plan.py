"""One plan for all that a tool does to a checkpoint's tensors before it writes or compares them.

Filters, the strip, averages, renames and rules each add to the plan, in that order, and read no
values. ``tensors`` then checks the new names for collisions and edits the object graph, once.

A weight's slots and averages go where the weight goes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ckptcodec.core import folding
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.errors import InvalidArgumentError, refusal, some_of, warn
from ckptcodec.tensors.lazy import LazyTensor, are_identical
from ckptcodec.tensors.sets import Gathered, TensorSet, as_lazy_tensor
from ckptcodec.transform import graph_editing
from ckptcodec.variables import keys
from ckptcodec.variables.object_graph import THROUGH_OPTIMIZER
from ckptcodec.variables.table import Filter, Variables

if TYPE_CHECKING:
    from ckptcodec.rules.rule import Rule
    from ckptcodec.rules.steps import Step


class RuleApplication(NamedTuple):
    rule: Rule | None  # None for a slot that only follows its weight
    sources: tuple[str, ...]  # keys; none for a tensor that is created
    targets: tuple[str, ...]  # new names
    steps: tuple[Step, ...] = ()


class Plan:
    """With ``keeps_graph``, the result has the object graph, if the source has one."""

    def __init__(self, source: TensorSet, *, keeps_graph: bool) -> None:
        self.source, self.variables = source, Variables.of(source)
        #: By key, the new name of each tensor that is left and that no rule has taken.
        self.names = {key: key for key in sorted(source)}
        self.applications: list[RuleApplication] = []
        #: What the applications' steps have made, by new name.
        self.made: dict[str, LazyTensor] = {}
        #: By key, why each of the other tensors is left out.
        self.dropped: dict[str, str] = {}
        #: Why the plan cannot be carried out, and the rules file to name with that.
        self.faults: list[str] = []
        self.rules_name: str | None = None
        self._keeps_graph, self._has_warned = keeps_graph, False
        self._replacements: dict[str, str] = {}  # the key that each weight's values come from

    @property
    def keeps_graph(self) -> bool:
        return self._keeps_graph and OBJECT_GRAPH in self.names

    def values_of(self, key: str) -> LazyTensor:
        return self.source[self._replacements.get(key, key)]

    def drop(self, unwanted: Iterable[str], reason: str) -> None:
        """Leave out tensors that no rule has taken. One that is out already keeps its reason."""
        for key in unwanted:
            if self.names.pop(key, None) is not None:
                self.dropped[key] = reason

    def drop_results(self, unwanted: set[str], reason: str) -> None:
        """Leave out tensors by their new names."""
        self.drop([key for key, name in self.names.items() if name in unwanted], reason)
        for each in self.applications:
            self.dropped |= dict.fromkeys(
                each.sources if unwanted & set(each.targets) else (), reason
            )
        self.applications = [
            each
            for each in self.applications
            if unwanted.isdisjoint(each.targets) and self.dropped.keys().isdisjoint(each.sources)
        ]

    def select(self, wanted: Filter) -> None:
        """The graph stays unless it is excluded. A slot that is included by name stays too."""
        if not wanted:
            return
        table, excluding = self.variables, Filter(exclude=wanted.exclude)
        chosen = set(wanted.select(self.source))
        if excluding.takes([OBJECT_GRAPH]):
            chosen.add(OBJECT_GRAPH)  # TensorFlow needs it to restore what is included
        left_out = [key for key in self.names if key not in chosen]
        self.drop(left_out, "filtered")
        including = Filter(wanted.include)
        excluded = (k for k in left_out if k in table.state and including.takes(table.aliases(k)))
        self.drop((each for key in excluded for each in table.state[key]), "filtered")
        keyed_so = (k for k in left_out if f"/{THROUGH_OPTIMIZER}/" in k and wanted.exclude)
        if weights := [key for key in keyed_so if table[key].kind == "weight"]:
            warn(
                f"{len(weights)} of the excluded keys, such as {weights[0]!r}, hold the model's "
                "own weights; --strip-optimizer drops only the optimizer's"
            )

    def strip_optimizer(self, *, uses_averages: bool = False) -> None:
        rows = self.variables.rows
        state = [key for key, row in rows.items() if row.is_optimizers]
        if state and len(state) >= len(self.source) - (OBJECT_GRAPH in self.source):
            raise InvalidArgumentError("all of it seems to be an optimizer's; choose with exclude")
        if doubtful := self.variables.doubtful_slots():
            warn(
                "these look like an optimizer's slots, but might be weights, and are kept: "
                f"{some_of(sorted(map(repr, doubtful)))}; --exclude drops them"
            )
        elif not state:
            warn("there is no optimizer state to strip")
        if not uses_averages and any(rows[key].kind == "average" for key in state):
            warn(
                "the moving averages of the weights (use_ema) are the optimizer's, and go with it; "
                "the model has them only if fit() or finalize_variable_values() ran to its end, or "
                "with --ema"
            )
        self.drop(state, "optimizer")

    def use_averages(self) -> None:
        """Give each weight its moving average's values, even if that was filtered or stripped."""
        averages = {key: row for key, row in self.variables.rows.items() if row.kind == "average"}
        by_weight = defaultdict(list)
        for key, row in averages.items():
            if len(row.owners) > 1:
                message = f"this average may be of any of {folding.listed(row.owners)}"
                raise InvalidArgumentError(f"{message}, which have one name", tensor=key)
            if row.owner:
                by_weight[row.owner].append(key)
        if not by_weight:
            message = "there are no moving averages of its variables"
            if self.source.keras and not (self.source.keras.config or self.source.keras.listed):
                message = "unlike a .keras file, a .weights.h5 does not tell averages from slots"
            raise InvalidArgumentError(message)
        self._require_a_step_taken(averages)
        if strays := [key for key, row in averages.items() if not row.owner]:
            warn(f"these averages are of no stored variable, and stay: {folding.listed(strays)}")
        for weight, found in by_weight.items():
            wanted = [key for key in found if self.dropped.get(key) != "filtered"] or found
            if len(wanted) > 1 and weight in self.names:
                message = (
                    f"it has several averages; exclude all but one of {folding.listed(wanted)}"
                )
                raise InvalidArgumentError(message, tensor=weight)
            self._replacements[weight] = wanted[0]
            self.names.pop(wanted[0], None)
            self.dropped[wanted[0]] = "average"

    def use_labels(self) -> None:
        """Name each tensor as ``ls`` would, without the graph and any second copy of a weight."""
        self.drop(list(self._duplicates()), "duplicate")
        if OBJECT_GRAPH in self.names:
            warn("the object graph is left out, as it does not go with readable names")
            self.drop([OBJECT_GRAPH], "unsupported")
        self.names = self.variables.labels_among(self.names)

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Change some names, by key. A slot that is not among them follows its weight."""
        changes = dict(new_names)
        for key, name in new_names.items():
            for each in self.variables.state.get(key, ()):
                if each in self.names and each not in new_names:
                    changes[each] = name_like(self.names[each], self.names[key], name)
        self.names |= changes

    def tensors(self) -> TensorSet:
        """The result, by the new names. Raises one error with all that is wrong with the plan."""
        if self.keeps_graph:
            self._keep_endings()
        origins = {name: self._replacements.get(key, key) for key, name in self.names.items()}
        made: dict[str, LazyTensor] = {}
        for _, sources, targets, steps in self.applications:
            if steps:
                made |= {name: self.made[name] for name in targets if name in self.made}
            else:
                origins[targets[0]] = self._replacements.get(sources[0], sources[0])
        count = len(self.names) + sum(len(each.targets) for each in self.applications)
        may_collide = len(origins) + len(made.keys() - origins.keys()) < count
        if faults := self.faults + (self._collisions() if may_collide else []):
            subject = "rules" if self.faults or self.applications else "renames"
            raise refusal(f"the {subject} do not fit this checkpoint", faults, self.rules_name)
        if self.keeps_graph and self.changes_the_graph:
            del origins[OBJECT_GRAPH]
            made[OBJECT_GRAPH] = as_lazy_tensor(OBJECT_GRAPH, self._edited_graph())
        return Gathered([(self.source, origins), (TensorSet(made), {name: name for name in made})])

    @property
    def changes_the_graph(self) -> bool:
        is_renamed = any(key != name for key, name in self.names.items())
        return bool(self.dropped) or is_renamed or any(a[1] != a[2] for a in self.applications)

    def written(self) -> dict[str, str]:
        """The new name of each key, sorted; of a tensor that was split, its first part's."""
        taken = {key: each.targets[0] for each in self.applications for key in each.sources}
        return dict(sorted((self.names | taken).items())) if taken else self.names

    def _require_a_step_taken(self, averages: Iterable[str]) -> None:
        """Until an optimizer's first step, Keras 3's averages are zeros."""
        rows = self.variables.rows
        if any(rows[key].is_optimizers for key in averages):
            counters = (self.source[key] for key, row in rows.items() if row.kind == "counter")
            steps = [tensor.read_all() for tensor in counters if tensor.dtype.kind == "int"]
            if steps and not any(steps):
                raise InvalidArgumentError("it has no averages yet, as it has taken no step")

    def _duplicates(self) -> Iterator[str]:
        """The keys of weights that another key holds too, with the same name and values."""
        table, source = self.variables, self.source
        if not table.names or table.graph is None:
            return
        for firsts, seconds in table.graph.duplicate_groups(table.rows, source):
            unpaired = [key for key in firsts if key in self.names and source[key].dtype.itemsize]
            for second in filter(self.names.__contains__, seconds):
                same = (key for key in unpaired if are_identical(source[key], source[second]))
                if first := next(same, None):
                    unpaired.remove(first)
                    yield second

    def _keep_endings(self) -> None:
        """Give each new name the end of its key, without which TensorFlow can't restore it."""
        renamed = {key: name for key, name in self.names.items() if key != name}
        kept = {key: keys.with_ending(name, key) for key, name in renamed.items()}
        if changed := [repr(kept[key]) for key in renamed if kept[key] != renamed[key]]:
            warn(
                f"TensorFlow needs a key to keep its {keys.MARK} ending, so the new names are "
                f"{some_of(changed, 3)}; for plain ones, exclude the object graph"
            )
        self.names |= kept

    def _collisions(self) -> list[str]:
        takers = defaultdict(list)
        for key, name in self.names.items():
            takers[name].append(key)
        for each in self.applications:
            for name in each.targets:
                takers[name].append((each.sources or each.targets)[0])
        alike = defaultdict(list)
        for name in (name for name, found in takers.items() if len(found) > 1):
            alike[folding.outline(name)].append(name)
        return [
            f"the new names collide: {folding.listed(k for name in names for k in takers[name])} "
            f"would become {folding.listed(names)}"
            for names in alike.values()
        ]

    def _edited_graph(self) -> bytes:
        graph, renamed = self.variables.graph, dict(self.names)
        moved: dict[str, str] = {}
        assert graph is not None
        if any(key != name for key, name in renamed.items()) and not self._has_warned:
            self._has_warned = True
            warn(
                "renaming changes the keys, but not the objects that TensorFlow restores them "
                "into: tf.train.Checkpoint goes by the object graph, and still needs the old "
                "attribute names; --rules moves the objects too"
            )
        for _, (key, *_), targets, _ in self.applications:
            moved |= {name: key for name in targets if name != key}
            renamed |= {key: key} if key in targets else {}
        edited = graph_editing.edited(graph, sorted(self.source), renamed, moved)
        return edited.SerializeToString()


def name_like(name: str, old_owner: str, new_owner: str) -> str:
    """A slot's name, after its weight's has changed. One that is only a position stays."""
    old, new = (keys.path_of(each).removesuffix(":0") for each in (old_owner, new_owner))
    at = f"/{name}".find(f"/{old}")
    is_in_it = at >= 0 and name[at + len(old) :][:1] in "/_:"
    return name[:at] + new + name[at + len(old) :] if is_in_it else name
