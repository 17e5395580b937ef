"""What rules do differently on an object-based checkpoint."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ckptcodec.object_graph import keys, roles
from ckptcodec.object_graph.keys import Slot
from ckptcodec.object_graph.places import Places
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.rules.matching import Match, Matcher
from ckptcodec.rules.plan import Plan, Use
from ckptcodec.rules.rule import RuleSet
from ckptcodec.rules.steps import Value
from ckptcodec.tensors.lazy import LazyTensor


def spellings(
    graph: TrackableObjectGraph, tensors: Mapping[str, LazyTensor], *, keeps_graph: bool
) -> dict[str, list[str]]:
    """The names by which a rule may know each variable, in the order in which they are tried."""
    places, found = Places(graph).of_variables(), {}
    for key, variable in roles.in_graph(graph, tensors).items():
        if key.endswith(keys.VALUE):
            path = places.get(key, keys.path_of(key))
            # If a key is to be a place, the new one has to be made from the real place.
            first = [path + keys.VALUE, key] if keeps_graph else [key, path + keys.VALUE]
            names = [*first, variable.name, path, keys.path_of(key)]
            found[key] = [name for name in dict.fromkeys(names) if name]
    return found


def plan_with_graph(
    rules: RuleSet, matcher: Matcher, tensors: Mapping[str, LazyTensor], plan: Plan
) -> None:
    """Every new name is a key, and slots go wherever their variables and optimizers go."""
    slots = {key: s for key in tensors if (s := keys.as_slot(key)) and s.variable in tensors}
    plan.add(rules, ((key, matcher.first(key)) for key in tensors if key not in slots))
    plan.uses = [_with_keys(use) for use in plan.uses]

    following: defaultdict[str, list[Slot]] = defaultdict(list)
    with_own_rules = []
    for key, slot in slots.items():
        if match := _own_rule(matcher, key, slot):
            with_own_rules.append((key, match))
        elif slot.variable in plan.dropped:
            plan.dropped[key] = plan.dropped[slot.variable]
        else:
            following[slot.variable].append(slot)

    variables, plan.uses = plan.uses, []
    plan.add(rules, with_own_rules)
    new_keys = {use.sources[0]: use.targets[0] for use in variables}
    for index, use in enumerate(plan.uses):
        if use.targets == use.sources:  # the rule changes only the values
            slot = slots[use.sources[0]]
            use = use._replace(targets=(_moved(matcher, slot, new_keys.get(slot.variable)),))
        plan.uses[index] = _with_keys(use)
    for use in variables:
        plan.uses.append(use)
        _add_slots(use, following, matcher, tensors, plan)


def _with_keys(use: Use) -> Use:
    return use._replace(targets=tuple(keys.with_ending(t, use.sources[0]) for t in use.targets))


def _own_rule(matcher: Matcher, key: str, slot: Slot) -> Match | None:
    """A rule that would take the variable too says nothing about its slots."""
    of_variable = {match.rule for match in matcher.matches(slot.variable)}
    return next((match for match in matcher.matches(key) if match.rule not in of_variable), None)


def _add_slots(
    use: Use,
    following: Mapping[str, list[Slot]],
    matcher: Matcher,
    tensors: Mapping[str, LazyTensor],
    plan: Plan,
) -> None:
    """Each kind of slot is treated as the variables are, but is not set to their ``value``."""
    kinds = defaultdict(list)
    for variable in use.sources:
        for slot in following.get(variable, ()):
            kinds[slot.optimizer, slot.name].append(slot)
    steps = tuple(step for step in use.steps if not isinstance(step, Value))
    for slots in kinds.values():
        sources = tuple(slot.key for slot in slots)
        shapes = [tensors[key].shape for key in sources]
        if steps and shapes != [tensors[key].shape for key in use.sources]:
            complaint = "strip the optimizer, as these slots cannot change as their variables do"
            plan.faults[use.rule, complaint] += sources
        else:
            targets = tuple(_moved(matcher, slots[0], target) for target in use.targets)
            plan.uses.append(Use(use.rule, sources, targets, steps))


def _moved(matcher: Matcher, slot: Slot, variable: str | None) -> str:
    """An optimizer may have no variable of its own, so it moves as one at its path would."""
    optimizer = slot.optimizer
    match = matcher.first(optimizer + keys.VALUE)
    if match and match.rule.targets:
        optimizer = keys.path_of(match.rule.targets[0].fill(match.fields))
    return Slot(variable or slot.variable, optimizer, slot.name).key
