"""Adding rules to a plan. Only names and shapes are needed, so nothing is read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ckptcodec.core import folding
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.rules.rule import Match, Matcher, Rule, RuleSet, Spelling
from ckptcodec.rules.steps import Add, Flip, Rearrange, Resize, Value
from ckptcodec.transform.plan import Plan, RuleApplication, name_like
from ckptcodec.variables import keys
from ckptcodec.variables.object_graph import THROUGH_OPTIMIZER

_SPARE_MEMORY = 64 << 20
_HELD = (Add, Flip, Rearrange)  # the steps that hold a whole tensor in memory


def apply_rules(plan: Plan, rules: RuleSet) -> None:
    """Every way in which the rules do not fit becomes a fault of the plan.

    If the plan keeps the object graph, a new name is a place in that graph.
    """
    _Applier(plan, rules).run()


def loses_values(plan: Plan) -> bool:
    return any(
        isinstance(s, Add | Resize | Value) for each in plan.applications for s in each.steps
    )


def max_threads(plan: Plan, threads: int) -> int:
    """So that together they hold little more than three of the largest rearranged tensor."""
    held = (a for a in plan.applications if any(isinstance(s, _HELD) for s in a.steps))
    largest = max((sum(plan.made[name].nbytes for name in a.targets) for a in held), default=0)
    return min(threads, (_SPARE_MEMORY + 3 * largest) // (2 * largest)) if largest else threads


class _Applier:
    def __init__(self, plan: Plan, rules: RuleSet) -> None:
        self._plan, self._rules, self._table = plan, rules, plan.variables
        self._names = dict(plan.names)  # as they were before the rules
        self._matcher = Matcher(rules.rules, self._spellings)
        self._used: set[Rule] = set()
        self._faults: defaultdict[tuple[Rule | None, str], list[str]] = defaultdict(list)

    def run(self) -> None:
        plan, matcher = self._plan, self._matcher
        self._used.update(match.rule for key in plan.dropped for match in matcher.matches(key))
        if OBJECT_GRAPH in plan.names and (match := matcher.first(OBJECT_GRAPH)):
            is_named = not match.rule.sources[match.position].fields
            if match.rule.drops and is_named:
                self._take([(OBJECT_GRAPH, match)])

        others = [key for key in plan.names if key != OBJECT_GRAPH]
        owners = {
            s: key for key in others for s in self._table.state.get(key, ()) if s in plan.names
        }
        free = (key for key in others if key not in owners)
        self._take((key, matcher.first(key) or self._by_tied_path(key)) for key in free)
        self._take_state(owners)
        if plan.keeps_graph:
            self._warn_of_tied_losses()
        self._create()
        self._make_tensors()

        plan.rules_name = self._rules.name
        plan.faults += matcher.idle_rules(self._used, plan.source)
        for rule, complaint in sorted(self._faults, key=lambda f: f[0].number if f[0] else 0):
            label = "" if rule is None else f"{rule}: "
            plan.faults.append(
                f"{label}{complaint}: {folding.listed(self._faults[rule, complaint])}"
            )

    def _spellings(self, key: str) -> Sequence[Spelling]:
        """The names by which a rule may know a tensor, in the order in which they are tried."""
        name, table = self._names.get(key, key), self._table
        if key not in table.tensors or not (table.is_told or name != key):
            return [Spelling(each) for each in dict.fromkeys([name, keys.path_of(name)])]
        places = table.places.get(key, []) if table.graph else []
        place_keys = [place + keys.VALUE for place in places]
        # If a key is to be a place, the new one has to be made from the real place.
        found = [*place_keys, name] if self._plan.keeps_graph else [name, *place_keys]
        if name == key:
            found += table.aliases(key)
        elif self._plan.keeps_graph:
            found += [table.names.get(key, name), *places, keys.path_of(name)]
        else:
            found = [name, keys.path_of(name)]
        # A rule about the optimizer is not meant for the weights that it trains.
        has_place = bool(places) and THROUGH_OPTIMIZER not in places[0].split("/")
        return [
            Spelling(each, THROUGH_OPTIMIZER * (has_place and THROUGH_OPTIMIZER in each.split("/")))
            for each in dict.fromkeys(found)
        ]

    def _take(self, matches: Iterable[tuple[str, Match | None]]) -> None:
        groups: defaultdict[object, list[tuple[str, Match]]] = defaultdict(list)
        for key, match in matches:
            if match is None:
                self._take_unmatched(key)
                continue
            self._used.add(match.rule)
            if match.rule.drops:
                self._plan.drop([key], "rule")
            elif len(match.rule.sources) == 1:
                self._take_group([(key, match)])
            else:
                groups[match.rule, frozenset(match.fields.items())].append((key, match))
        for group in groups.values():
            self._take_group(group)

    def _take_unmatched(self, key: str) -> None:
        if self._rules.unmatched == "drop":
            self._plan.drop([key], "unmatched")
        elif self._rules.unmatched == "error":
            self._faults[None, 'no rule takes these, and unmatched is "error"'].append(key)

    def _create(self) -> None:
        for rule in (rule for rule in self._rules.rules if not rule.sources):
            for name in (target.fill({}) for target in rule.targets):
                if self._plan.keeps_graph:
                    complaint = f"the object graph has no place for it; exclude {OBJECT_GRAPH}"
                    self._faults[rule, complaint].append(name)
                else:
                    self._add(RuleApplication(rule, (), (name,), rule.steps))

    def _take_group(self, group: list[tuple[str, Match]]) -> None:
        """The tensors that one use of a rule takes: one, or several to join."""
        try:
            self._name_group(group)
        except InvalidArgumentError as misfit:
            self._faults[group[0][1].rule, str(misfit)] += [key for key, _ in group]

    def _name_group(self, group: list[tuple[str, Match]]) -> None:
        rule, _, fields = group[0][1]
        sources = []
        for position, template in enumerate(rule.sources):
            found = [key for key, match in group if match.position == position]
            if len(found) != 1:
                complaint = "several tensors go by" if found else "it has nothing to join as"
                self._faults[rule, complaint].append(template.fill(fields))
            sources += found
        if len(sources) == len(rule.sources):
            names = [t.fill(fields) for t in rule.targets] or [self._names[k] for k in sources]
            targets = tuple(self._as_target(name, sources[0]) for name in names)
            self._add(RuleApplication(rule, tuple(sources), targets, rule.steps))

    def _as_target(self, name: str, key: str) -> str:
        """A last field takes in the key's ending, which must not land inside {x}.weight."""
        ending = key.removeprefix(keys.path_of(key))
        name = name if name.endswith(ending) else name.replace(ending, "")
        return keys.with_ending(name, key) if self._plan.keeps_graph else name

    def _add(self, application: RuleApplication) -> None:
        self._plan.applications.append(application)
        for key in application.sources:
            del self._plan.names[key]

    def _take_state(self, owners: dict[str, str]) -> None:
        """Slots and averages follow their weights, unless a rule is about them in particular."""
        plan, matcher = self._plan, self._matcher
        taken = {key: each for each in plan.applications for key in each.sources}
        following: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        by_rules: list[tuple[str, Match | None]] = []
        for key, owner in owners.items():
            of_owner = {match.rule for match in matcher.matches(owner)}
            matches = list(matcher.matches(key))
            own = next((match for match in matches if match.rule not in of_owner), None)
            first, use = next(iter(matches), None), taken.get(owner)
            slot = keys.as_slot(key) if plan.keeps_graph else None
            if own and (slot or own is first):
                by_rules.append((key, own))
            elif why := plan.dropped.get(owner) or (slot and self._why_optimizer_goes(slot)):
                self._used.update(match.rule for match in matches[:1])
                plan.drop([key], why)
            elif slot or (use and self._only_follows(first, use)):
                kind = self._table[key].slot or name_like(key, owner, "")
                following[use.sources[0] if use else owner, kind].append(key)
            else:
                by_rules.append((key, first))

        for (owner, _), slots in following.items():
            unchanged = RuleApplication(None, (owner,), (self._names[owner],))
            self._follow(taken.get(owner, unchanged), slots, owners)
        count = len(plan.applications)
        self._take(by_rules)
        for number, each in enumerate(plan.applications[count:], count):
            key = each.sources[0]
            if each.targets == (self._names[key],) and (use := taken.get(owners[key])):
                name = self._name_of_state(key, owners[key], use.targets[0])  # only values change
                plan.applications[number] = each._replace(targets=(name,))

    def _only_follows(self, match: Match | None, use: RuleApplication) -> bool:
        """Whether a slot with this first match, whose weight has gone to ``use``, goes along."""
        if match is None:
            return self._rules.unmatched == "keep"
        return match.rule is not use.rule and not match.rule.drops

    def _follow(self, use: RuleApplication, slots: list[str], owners: dict[str, str]) -> None:
        """Treat one kind of slot as its weights are. ``value`` and ``add`` skip an optimizer's."""
        plan, first = self._plan, slots[0]
        slots = sorted(slots, key=lambda key: use.sources.index(owners[key]))
        is_average = self._table[first].kind == "average"
        steps = tuple(step for step in use.steps if is_average or not isinstance(step, Add | Value))
        targets = tuple(self._name_of_state(first, owners[first], name) for name in use.targets)
        shapes = [[plan.source[key].shape for key in each] for each in (slots, use.sources)]
        if (not steps or shapes[0] == shapes[1]) and len(set(targets)) == len(targets):
            if steps or targets != (self._names[first],):
                self._add(RuleApplication(use.rule, tuple(slots), targets, steps))
        elif keys.as_slot(first) and plan.keeps_graph:
            complaint = "strip the optimizer, as these slots cannot change as their variables do"
            self._faults[use.rule, complaint] += slots
        else:
            warn(f"{folding.listed(slots)} cannot change as its weight does, and is left out")
            plan.drop(slots, "rule")

    def _name_of_state(self, key: str, owner: str, new_owner: str) -> str:
        """The new name of a slot or an average, once its weight and its optimizer have moved."""
        if not (self._plan.keeps_graph and (slot := keys.as_slot(key))):
            match = self._matcher.first(key)
            name = name_like(self._names[key], self._names[owner], new_owner)
            if name == self._names[key] and match and match.rule.targets:  # it is a position
                return self._as_target(match.rule.targets[0].fill(match.fields), key)
            return name
        optimizer = slot.optimizer + keys.VALUE
        if (match := self._matcher.first(optimizer)) and match.rule.targets:
            optimizer = self._as_target(match.rule.targets[0].fill(match.fields), optimizer)
        return keys.Slot(new_owner, keys.path_of(optimizer), slot.name).key

    def _why_optimizer_goes(self, slot: keys.Slot) -> str | None:
        """An optimizer may have no variable of its own, so it fares as one at its path would."""
        if match := self._matcher.first(slot.optimizer + keys.VALUE):
            return "rule" if match.rule.drops else None
        is_dropped = self._rules.unmatched == "drop" and not self._matcher.first(slot.key)
        return "unmatched" if is_dropped else None

    def _tied_matches(self, key: str) -> dict[str, Match | None]:
        """A weight that two layers share has two paths, and its key has only one of them."""
        graph = self._table.graph
        paths = graph.tied_paths.get(key, ()) if graph and self._table[key].kind == "weight" else ()
        return {path: self._matcher.first(path + keys.VALUE) for path in paths}

    def _by_tied_path(self, key: str) -> Match | None:
        """What no rule takes by its key, and would not be kept, a rule may take by another path."""
        matches = self._tied_matches(key).values() if self._rules.unmatched != "keep" else ()
        return next((match for match in matches if match and not match.rule.drops), None)

    def _warn_of_tied_losses(self) -> None:
        lost = [
            f"{keys.path_of(key)!r} is also {path!r}"
            for key in sorted(self._plan.dropped.keys() & self._names.keys())
            for path, match in self._tied_matches(key).items()
            if (not match.rule.drops if match else self._rules.unmatched == "keep")
        ]
        if lost:
            warn(f"some dropped weights are tied to what stays, which loses them: {some_of(lost)}")

    def _make_tensors(self) -> None:
        plan = self._plan
        for rule, sources, targets, steps in plan.applications:
            try:
                if OBJECT_GRAPH in targets:
                    raise InvalidArgumentError("the new name would be the object graph's")
                if steps:
                    values = list(map(plan.values_of, sources))
                    for step in steps:
                        values = step.apply(values)
                    plan.made.update(zip(targets, values, strict=True))
            except InvalidArgumentError as misfit:
                self._faults[rule, str(misfit)] += sources or targets
