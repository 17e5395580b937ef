"""What rules do differently on an object-based checkpoint."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from ckptcodec.object_graph import roles
from ckptcodec.object_graph.places import THROUGH_OPTIMIZER, Places
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.rules.matching import Match, Matcher, Spelling
from ckptcodec.rules.plan import Plan, Use
from ckptcodec.rules.rule import RuleSet
from ckptcodec.rules.steps import Value
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.variables import keys
from ckptcodec.variables.keys import Slot


def spellings(
    graph: TrackableObjectGraph, tensors: Mapping[str, LazyTensor], *, keeps_graph: bool
) -> dict[str, list[Spelling]]:
    """The names by which a rule may know each tensor, in the order in which they are tried."""
    paths_by_key, found = Places(graph).paths_of_variables(), {}
    for key, variable in roles.in_graph(graph, tensors).items():
        paths = paths_by_key.get(key, [])
        place_keys = [path + keys.VALUE for path in paths]
        # If a key is to be a place, the new one has to be made from the real place.
        first = [*place_keys, key] if keeps_graph else [key, *place_keys]
        names = dict.fromkeys([*first, variable.name, *paths, keys.path_of(key)])
        # A rule about the optimizer is not meant for the weights that it trains.
        has_place = bool(paths) and THROUGH_OPTIMIZER not in paths[0].split("/")
        found[key] = [
            Spelling(
                name,
                THROUGH_OPTIMIZER if has_place and THROUGH_OPTIMIZER in name.split("/") else "",
            )
            for name in names
            if name
        ]
    return found


def plan_without_graph(
    rules: RuleSet, matcher: Matcher, tensors: Mapping[str, LazyTensor], plan: Plan
) -> None:
    uses = plan.take(rules, ((key, matcher.first(key)) for key in tensors))
    plan.uses += map(_without_inner_endings, uses)


def plan_with_graph(
    rules: RuleSet, matcher: Matcher, tensors: Mapping[str, LazyTensor], plan: Plan
) -> None:
    """Every new name is a key, and slots go wherever their variables and optimizers go."""
    slots = {key: s for key in tensors if (s := keys.as_slot(key)) and s.variable in tensors}
    others = ((key, matcher.first(key)) for key in tensors if key not in slots)
    variables = list(map(_with_keys, plan.take(rules, others)))
    new_keys = {use.sources[0]: use.targets[0] for use in variables}

    following: defaultdict[str, list[Slot]] = defaultdict(list)
    with_own_rules = []
    for key, slot in slots.items():
        if match := _own_rule(matcher, key, slot):
            with_own_rules.append((key, match))
        elif why := plan.dropped.get(slot.variable) or _why_optimizer_goes(rules, matcher, slot):
            plan.dropped[key] = why
        else:
            following[slot.variable].append(slot)

    for use in variables:
        plan.uses.append(use)
        _add_slots(use, following, matcher, tensors, plan)
    for use in plan.take(rules, with_own_rules):
        slot = slots[use.sources[0]]
        if use.targets == use.sources:  # the rule changes only the values
            plan.uses.append(
                use._replace(targets=(_moved(matcher, slot, new_keys.get(slot.variable)),))
            )
        else:
            plan.uses.append(_with_keys(use))


def _without_inner_endings(use: Use) -> Use:
    return use._replace(
        targets=tuple(_without_inner_ending(t, use.sources[0]) for t in use.targets)
    )


def _without_inner_ending(name: str, key: str) -> str:
    """A last field takes in the key's ending, which then lands within a name such as {x}.weight."""
    ending = key.removeprefix(keys.path_of(key))
    return name if name.endswith(ending) else name.replace(ending, "")


def _with_keys(use: Use) -> Use:
    targets = _without_inner_endings(use).targets
    return use._replace(targets=tuple(keys.with_ending(name, use.sources[0]) for name in targets))


def _why_optimizer_goes(rules: RuleSet, matcher: Matcher, slot: Slot) -> str | None:
    """An optimizer may have no variable of its own, so it fares as one at its path would."""
    if match := matcher.first(slot.optimizer + keys.VALUE):
        return "rule" if match.rule.drops else None
    return "unmatched" if rules.unmatched == "drop" and not matcher.first(slot.key) else None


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
    """The slot's key, once its optimizer has moved and its variable has this one."""
    optimizer = slot.optimizer
    match = matcher.first(key := optimizer + keys.VALUE)
    if match and match.rule.targets:
        optimizer = keys.path_of(
            _without_inner_ending(match.rule.targets[0].fill(match.fields), key)
        )
    return Slot(variable or slot.variable, optimizer, slot.name).key
