"""Applying rules to tensors. Only their names and shapes are needed, so nothing is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.errors import InvalidArgumentError, refusal
from ckptcodec.object_graph import moving
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.rules import objects
from ckptcodec.rules.matching import Matcher
from ckptcodec.rules.plan import Plan, Use
from ckptcodec.rules.rule import RuleSet
from ckptcodec.rules.steps import Rearrange
from ckptcodec.rules.ties import Ties
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import as_lazy_tensor

_SPARE_MEMORY = 64 << 20


@dataclass(frozen=True)
class Applied:
    #: By their new names.
    tensors: dict[str, LazyTensor]
    uses: list[Use]
    #: "rule" or "unmatched", by old name.
    dropped: dict[str, str]

    def max_threads(self, threads: int) -> int:
        """So that together they hold little more than three of the largest rearranged tensor."""
        held = [use for use in self.uses if any(isinstance(s, Rearrange) for s in use.steps)]
        sizes = (sum(self.tensors[name].nbytes for name in use.targets) for use in held)
        if not (largest := max(sizes, default=0)):
            return threads
        return min(threads, (_SPARE_MEMORY + 3 * largest) // (2 * largest))


def apply(
    rules: RuleSet,
    tensors: Mapping[str, LazyTensor],
    graph: TrackableObjectGraph | None = None,
    *,
    keeps_graph: bool = False,
    left_out: Mapping[str, LazyTensor] = MappingProxyType({}),
) -> Applied:
    """Raises one error, with every way in which the rules do not fit.

    ``graph`` gives the variables more names. It is in the result only with ``keeps_graph``, and
    then a new name is a place in it. A rule that matches only what is ``left_out`` is no mistake.
    """
    had_graph = OBJECT_GRAPH in tensors
    others = {name: tensors[name] for name in sorted(tensors) if name != OBJECT_GRAPH}
    known = {**others, **left_out}
    plan = Plan()
    if had_graph and (dropper := Matcher(rules.rules, {}).first(OBJECT_GRAPH)):
        rule, position, _ = dropper
        if rule.drops and not rule.sources[position].fields:  # it goes only if it is named
            plan.take(rules, [(OBJECT_GRAPH, dropper)])
    keeps_graph = keeps_graph and had_graph and not plan.dropped

    spellings = objects.spellings(graph, known, keeps_graph=keeps_graph) if graph else {}
    matcher = Matcher(rules.rules, spellings)
    ties = Ties(rules, graph or TrackableObjectGraph(), others if graph else {})
    matcher.last_resorts = ties.rescues(matcher)
    if graph and keeps_graph:
        objects.plan_with_graph(rules, matcher, others, plan)
    else:
        objects.plan_without_graph(rules, matcher, others, plan)
    plan.used_rules.update(match.rule for name in left_out for match in matcher.matches(name))

    results = _results(plan, others)
    if reasons := plan.reasons(matcher, known):
        raise refusal("the rules do not fit this checkpoint", reasons, rules.name)
    if graph and keeps_graph:
        ties.warn_of_losses(plan.dropped)
        results[OBJECT_GRAPH] = _new_graph(graph, tensors, plan)
        plan.uses.append(Use(None, (OBJECT_GRAPH,), (OBJECT_GRAPH,)))
    return Applied(results, plan.uses, plan.dropped)


def _results(plan: Plan, tensors: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
    """What does not fit is added to the plan's faults."""
    results: dict[str, LazyTensor] = {}
    for use in plan.uses:
        values = [tensors[name] for name in use.sources]
        try:
            if OBJECT_GRAPH in use.targets:
                raise InvalidArgumentError("the new name would be the object graph's")
            for step in use.steps:
                values = step.apply(values)
        except InvalidArgumentError as misfit:
            plan.faults[use.rule, str(misfit)] += use.sources
        else:
            results.update(zip(use.targets, values, strict=True))
    return results


def _new_graph(
    graph: TrackableObjectGraph, tensors: Mapping[str, LazyTensor], plan: Plan
) -> LazyTensor:
    origins = {target: use.sources[0] for use in plan.uses for target in use.targets}
    origins[OBJECT_GRAPH] = OBJECT_GRAPH
    if origins == {name: name for name in tensors}:
        return tensors[OBJECT_GRAPH]
    return as_lazy_tensor(OBJECT_GRAPH, moving.moved(graph, tensors, origins).SerializeToString())
