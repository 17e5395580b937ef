"""Rules, their templates such as layer_{n:d}/{rest}, and which rule takes each tensor."""

from __future__ import annotations

import difflib
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

from ckptcodec.core import folding
from ckptcodec.errors import InvalidArgumentError, refusal
from ckptcodec.rules.steps import Step

Fields: TypeAlias = Mapping[str, str | int]

# Python's format syntax can also reach into attributes. A rules file is data, so that is refused.
_FIELD_NAME = re.compile(r"([A-Za-z][A-Za-z0-9_]*)([-+][0-9]{1,9})?")
_SPEC = re.compile(r"|d|0[1-9][0-9]?d")
Unmatched = Literal["keep", "drop", "error"]
_FEW = 16  # templates, which cost less to try than to look up
_PIECE = 6  # characters
_MAX_WITH_HINTS = 50  # rules that match nothing; each hint is a search of all the names


class Template:
    """The fields in ``numbers`` are numbers, though only the rule's other templates say so."""

    def __init__(self, text: str, numbers: Collection[str] = ()) -> None:
        self.text = text
        self._pieces = _pieces(text)
        #: What is added to each field, as -1 is in {n-1}.
        self._offsets: dict[str, int] = {}
        for at, (literal, spelt, spec) in enumerate(self._pieces):
            if found := _FIELD_NAME.fullmatch(spelt or ""):
                field, offset = found[1], int(found[2] or 0)
                if self._offsets.setdefault(field, offset) != offset:
                    raise InvalidArgumentError(f"{text!r} has {{{field}}} with two offsets")
                self._pieces[at] = literal, field, spec or ("d" if found[2] else "")
        specs = [(field, spec) for _, field, spec in self._pieces if field]
        self.fields = {field for field, _ in specs}
        self.numbers = {field for field, spec in specs if spec or field in numbers}
        self._widths = {field: int(spec[:-1] or 0) for field, spec in specs}

    def match(self, name: str) -> Fields | None:
        if not name.startswith(self._pieces[0][0]):  # which is far quicker to ask
            return None
        if not self.fields:
            return {} if name == self.fill({}) else None
        found = self._parser.parse(name)
        if found is None:
            return None
        fields = dict(found.named)
        return fields | {f: fields[f] - offset for f, offset in self._offsets.items() if offset}

    def fill(self, fields: Fields) -> str:
        """Raises an InvalidArgumentError if an offset makes a number negative."""
        name = ""
        for literal, field, spec in self._pieces:
            value = fields[field] if field else ""
            if field and isinstance(value, int) and (value := value + self._offsets[field]) < 0:
                raise InvalidArgumentError(f"{self.text!r} would have a negative number")
            name += literal + format(value, spec)
        return name

    def pieces(self, length: int) -> set[str]:
        """Texts of up to ``length`` characters, each of which is in every name that it matches."""
        literals = (literal for literal, _, _ in self._pieces if literal)
        return {s[at : at + length] for s in literals for at in range(max(1, len(s) - length + 1))}

    def example(self) -> str:
        """Something like the names that it matches."""
        return self.fill({f: -self._offsets[f] if f in self.numbers else "" for f in self.fields})

    @cached_property
    def _parser(self) -> Any:
        """With our own numbers, since the library's {n:d} also takes "-1", " 1" and "0x1F"."""
        import parse

        pattern = ""
        for literal, field, _ in self._pieces:
            pattern += literal.replace("{", "{{").replace("}", "}}")
            if field:
                pattern += (
                    f"{{{field}:number_{field}}}" if field in self.numbers else f"{{{field}}}"
                )
        types = {f"number_{field}": _number(self._widths[field]) for field in self.numbers}
        return parse.compile(pattern, types, case_sensitive=True)


def _number(width: int) -> Callable[[str], int]:
    import parse

    digits = f"(?:[0-9]{{{width}}}|[1-9][0-9]{{{width},99}})" if width else "[0-9]{1,99}"
    convert: Callable[[str], int] = parse.with_pattern(digits)(lambda text: int(text))
    return convert


def _pieces(text: str) -> list[tuple[str, str | None, str]]:
    """Each run of literal text, with the field that follows it and that field's format."""
    try:
        pieces = list(string.Formatter().parse(text))
    except ValueError:
        message = f"a brace in {text!r} has no partner; a literal one is written twice"
        raise InvalidArgumentError(message) from None
    for _, field, spec, conversion in pieces:
        is_plain = _FIELD_NAME.fullmatch(field or "") and _SPEC.fullmatch(spec or "")
        if field is not None and (conversion or not is_plain):
            raise InvalidArgumentError(
                f"a field of {text!r} is not of the form {{name}}, {{name:d}} or {{name:03d}}, "
                "or {name-1} for a number"
            )
    return [(literal, field, spec or "") for literal, field, spec, _ in pieces]


@dataclass(frozen=True, eq=False)
class Rule:
    number: int  # its place in the file, from 1
    #: With none, it creates its targets.
    sources: tuple[Template, ...]
    #: With none, a tensor keeps its name.
    targets: tuple[Template, ...]
    steps: tuple[Step, ...]
    drops: bool
    is_optional: bool

    def __str__(self) -> str:
        return f"rule {self.number} ({(self.sources or self.targets)[0].text!r})"

    def reversed(self) -> Rule:
        if not self.sources:
            return replace(self, sources=self.targets, targets=(), steps=(), drops=True)
        steps = tuple(step.undone() for step in reversed(self.steps))
        if not self.targets:
            return replace(self, steps=steps)
        for target in self.targets:
            if lost := sorted(self.sources[0].fields - target.fields):
                raise InvalidArgumentError(f"{target.text!r} does not tell what {{{lost[0]}}} was")
        return replace(self, sources=self.targets, targets=self.sources, steps=steps)


@dataclass(frozen=True)
class RuleSet:
    rules: tuple[Rule, ...]
    unmatched: Unmatched = "keep"
    #: Its file or its built-in name, for messages.
    name: str | None = None

    def reversed(self) -> RuleSet:
        """What was dropped cannot come back, so those rules are passed over. What was created goes.

        A name that a rule spells out can have come from no other, so such rules go first.
        """
        rules, reasons = [], []
        for rule in self.rules:
            try:
                rules += [] if rule.drops else [rule.reversed()]
            except InvalidArgumentError as error:
                reasons.append(f"{rule}: {error}")
        if reasons:
            raise refusal("the rules cannot be reversed", reasons, self.name)
        rules.sort(key=lambda rule: bool(rule.sources[0].fields))
        return replace(self, rules=tuple(rules))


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
        idle = [r for r in self._rules if r.sources and r not in used and not r.is_optional]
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
