"""Which rule takes each tensor."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from heapq import merge
from typing import NamedTuple

from ckptcodec.core import folding
from ckptcodec.rules.rule import Rule
from ckptcodec.rules.template import Fields, Template

_MAX_WITH_HINTS = 50  # rules that match nothing; each hint is a search of all the names


class Match(NamedTuple):
    rule: Rule
    position: int  # in the rule's sources
    fields: Fields


class Spelling(NamedTuple):
    name: str
    #: What a template has to spell out to match it.
    only_with: str = ""


class Matcher:
    """``spellings`` has the names by which a rule may know a tensor, if its key is not the one."""

    def __init__(self, rules: Sequence[Rule], spellings: Mapping[str, Sequence[Spelling]]) -> None:
        self._rules, self._spellings = rules, spellings
        #: For keys that no rule matches.
        self.last_resorts: Mapping[str, Match] = {}
        self._sources = [(rule, *each) for rule in rules for each in enumerate(rule.sources)]
        # There may be a rule for each of thousands of tensors, so plain names are looked up.
        self._plain: defaultdict[str, list[int]] = defaultdict(list)
        self._with_fields: list[int] = []
        for index, (_, _, template) in enumerate(self._sources):
            (self._with_fields if template.fields else self._plain[template.fill({})]).append(index)

    def matches(self, key: str) -> Iterator[Match]:
        """In the order of the rules."""
        names = self._names(key)
        plain = sorted(index for name in names for index in self._plain.get(name, ()))
        for index in merge(plain, self._with_fields):
            rule, position, template = self._sources[index]
            if (fields := self._match(template, key)) is not None:
                yield Match(rule, position, fields)

    def first(self, key: str) -> Match | None:
        return next(self.matches(key), None) or self.last_resorts.get(key)

    def idle_rules(self, used: Collection[Rule], keys: Collection[str]) -> Iterator[str]:
        """Says of each rule that had to take some of ``keys`` why it took none."""
        idle = [rule for rule in self._rules if rule not in used and not rule.is_optional]
        for count, rule in enumerate(idle):
            hint = self._hint(rule.sources[0], keys) if count < _MAX_WITH_HINTS else ""
            yield f"{rule} matches nothing{hint}"

    def _names(self, key: str) -> Sequence[str]:
        return [spelling.name for spelling in self._spelled(key)]

    def _spelled(self, key: str) -> Sequence[Spelling]:
        return self._spellings.get(key) or (Spelling(key),)

    def _match(self, template: Template, key: str) -> Fields | None:
        for name, only_with in self._spelled(key):
            if (fields := template.match(name)) is not None and only_with in template.text:
                return fields
        return None

    def _hint(self, template: Template, keys: Collection[str]) -> str:
        for key in keys:
            if self._match(template, key) is not None and (taker := self.first(key)):
                return f" that is left: {taker.rule} comes first, and takes {key!r}"
        alike = defaultdict(list)
        for name in (name for key in keys for name in self._names(key)):
            alike["0".join(folding.outline(name)).casefold()].append(name)
        wanted = "0".join(folding.outline(template.example())).casefold()
        near = [
            name for each in difflib.get_close_matches(wanted, alike, 2) for name in alike[each]
        ]
        return f"; near it: {folding.listed(near)}" if near else ""
