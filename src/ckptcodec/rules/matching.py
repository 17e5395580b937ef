"""Which rule takes each tensor."""

from __future__ import annotations

import difflib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ckptcodec.core import folding
from ckptcodec.rules.rule import Rule
from ckptcodec.rules.template import Fields, Template

_FEW = 16  # templates, which cost less to try than to look up
_PIECE = 6  # characters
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
    """``spellings`` gives the names by which a rule may know a tensor, given its key."""

    def __init__(
        self, rules: Sequence[Rule], spellings: Callable[[str], Sequence[Spelling]]
    ) -> None:
        self._rules, self._spelled = rules, spellings
        self._sources = [(rule, *each) for rule in rules for each in enumerate(rule.sources)]
        # There may be thousands of rules, so a name is tried only against those that may match it:
        # a plain one that is the name, or a template whose rarest piece of text the name contains.
        self._plain: defaultdict[str, list[int]] = defaultdict(list)
        self._by_piece: defaultdict[str, list[int]] = defaultdict(list)
        pieces = {i: t.pieces(_PIECE) for i, (_, _, t) in enumerate(self._sources) if t.fields}
        uses = Counter(chain.from_iterable(pieces.values()))
        for index, (_, _, template) in enumerate(self._sources):
            if not template.fields:
                self._plain[template.fill({})].append(index)
            elif len(pieces) > _FEW:
                rarest = min(pieces[index], key=lambda p: (uses[p], -len(p)), default="")
                self._by_piece[rarest].append(index)
            else:
                self._by_piece[""].append(index)
        self._lengths = set(map(len, self._by_piece)) - {0}

    def matches(self, key: str) -> Iterator[Match]:
        """In the order of the rules."""
        spellings, candidates = self._spelled(key), set(self._by_piece.get("", ()))
        for name, _ in spellings:
            candidates.update(self._plain.get(name, ()))
            pieces = (name[at : at + n] for n in self._lengths for at in range(len(name)))
            for piece in self._by_piece.keys() & pieces:
                candidates.update(self._by_piece[piece])
        for rule, position, template in map(self._sources.__getitem__, sorted(candidates)):
            if (fields := _match(template, spellings)) is not None:
                yield Match(rule, position, fields)

    def first(self, key: str) -> Match | None:
        return next(self.matches(key), None)

    def idle_rules(self, used: Collection[Rule], keys: Collection[str]) -> Iterator[str]:
        """Says of each rule that had to take some of ``keys`` why it took none."""
        idle = [rule for rule in self._rules if rule not in used and not rule.is_optional]
        for count, rule in enumerate(idle):
            hint = self._hint(rule.sources[0], keys) if count < _MAX_WITH_HINTS else ""
            yield f"{rule} matches nothing{hint}"

    def _hint(self, template: Template, keys: Collection[str]) -> str:
        for key in keys:
            if _match(template, self._spelled(key)) is not None and (taker := self.first(key)):
                return f" that is left: {taker.rule} comes first, and takes {key!r}"
        alike = defaultdict(list)
        for name in (name for key in keys for name, _ in self._spelled(key)):
            alike["0".join(folding.outline(name)).casefold()].append(name)
        wanted = "0".join(folding.outline(template.example())).casefold()
        near = [
            name for each in difflib.get_close_matches(wanted, alike, 2) for name in alike[each]
        ]
        return f"; near it: {folding.listed(near)}" if near else ""


def _match(template: Template, spellings: Sequence[Spelling]) -> Fields | None:
    for name, only_with in spellings:
        if (fields := template.match(name)) is not None and only_with in template.text:
            return fields
    return None
