"""From rules and the names of tensors to what becomes of each. No shape is looked at here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptcodec.core import folding
from ckptcodec.rules.matching import Match, Matcher
from ckptcodec.rules.rule import Rule, RuleSet
from ckptcodec.rules.steps import Step


class Use(NamedTuple):
    """One use of a rule, or with none, a tensor that is kept as it is."""

    rule: Rule | None
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    steps: tuple[Step, ...] = ()


@dataclass
class Plan:
    uses: list[Use] = field(default_factory=list)
    #: "rule" or "unmatched", by name.
    dropped: dict[str, str] = field(default_factory=dict)
    used_rules: set[Rule] = field(default_factory=set)
    #: For each rule and complaint, the names that it is about.
    faults: defaultdict[tuple[Rule | None, str], list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def take(self, rules: RuleSet, matches: Iterable[tuple[str, Match | None]]) -> list[Use]:
        """Notes what is dropped and what is at fault. The uses are for the caller to add."""
        uses: list[Use] = []
        groups: defaultdict[object, list[tuple[str, Match]]] = defaultdict(list)
        for name, match in matches:
            if match is None:
                uses += self._unmatched(rules, name)
                continue
            self.used_rules.add(match.rule)
            if match.rule.drops:
                self.dropped[name] = "rule"
            elif len(match.rule.sources) == 1:
                uses += self._of_group([(name, match)])
            else:
                groups[match.rule, frozenset(match.fields.items())].append((name, match))
        return uses + [use for group in groups.values() for use in self._of_group(group)]

    def reasons(self, matcher: Matcher, names: Collection[str]) -> list[str]:
        """Why the plan cannot be carried out, if it can't."""
        reasons = list(matcher.idle_rules(self.used_rules, names))
        for rule, complaint in sorted(self.faults, key=lambda f: f[0].number if f[0] else 0):
            label = "" if rule is None else f"{rule}: "
            reasons.append(f"{label}{complaint}: {folding.listed(self.faults[rule, complaint])}")
        return reasons + self._collisions()

    def _unmatched(self, rules: RuleSet, name: str) -> Iterator[Use]:
        if rules.unmatched == "keep":
            yield Use(None, (name,), (name,))
        elif rules.unmatched == "drop":
            self.dropped[name] = "unmatched"
        else:
            self.faults[None, 'no rule takes these, and unmatched is "error"'].append(name)

    def _of_group(self, group: list[tuple[str, Match]]) -> Iterator[Use]:
        rule, _, fields = group[0][1]
        sources = []
        for position, template in enumerate(rule.sources):
            found = [name for name, match in group if match.position == position]
            if len(found) != 1:
                complaint = "several tensors go by" if found else "it has nothing to join as"
                self.faults[rule, complaint].append(template.fill(fields))
            sources += found
        if len(sources) == len(rule.sources):
            targets = [target.fill(fields) for target in rule.targets] or sources
            yield Use(rule, tuple(sources), tuple(targets), rule.steps)

    def _collisions(self) -> list[str]:
        takers = defaultdict(list)
        for use in self.uses:
            for target in use.targets:
                takers[target].append(use.sources[0])
        alike = defaultdict(list)
        for target, sources in takers.items():
            if len(sources) > 1:
                alike[folding.outline(target)].append(target)
        return [
            f"the new names collide: {folding.listed(s for t in targets for s in takers[t])} "
            f"would become {folding.listed(targets)}"
            for targets in alike.values()
        ]
