"""Links as rules, with the layers' numbers folded into templates."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from ckptcodec.core import folding
from ckptcodec.porting.matching import links
from ckptcodec.porting.matching.links import Link


class Folded(NamedTuple):
    rule: dict[str, Any]
    links: list[Link]


#: It comes last, and takes the optimizer's state and whatever has no partner.
REST: dict[str, Any] = {"from": "{rest}", "drop": True, "optional": True}


def fold(found: Iterable[Link], keys: Iterable[str]) -> list[Folded]:
    """``keys`` are all the source's, of which no template may take one that is not its own.

    The further copies of tied weights are left out, since no rule can state them.
    """
    folder, alike, rules = _Folder(keys), defaultdict(list), []
    stated: tuple[set[str], set[str]] = set(), set()
    for link in found:
        sources, targets, steps, _ = link.port
        if stated[0].intersection(sources) or stated[1].intersection(targets):
            continue
        stated[0].update(sources)
        stated[1].update(targets)
        if len(sources) == len(targets) == 1:
            outlines = folding.outline(sources[0]), folding.outline(targets[0])
            alike[outlines, repr(steps), link.evidence].append(link)
        else:
            rules.append(Folded(link.port.rule(), [link]))
    return [folded for group in alike.values() for folded in folder.fold(group)] + rules


def as_toml(rules: Sequence[Folded], remarks: Sequence[str]) -> str:
    """Each of the ``remarks`` is a line of printable text."""
    lines = [f"# {remark}" for remark in remarks]
    for rule, found in [*rules, Folded(REST, [])]:
        lines.append("")
        if found and found[0].evidence != "value" and "from" in rule:
            notes = sorted({note for link in found for note in link.notes})
            lines.append(f"# {'; '.join([f'Paired by {found[0].evidence}, not by value', *notes])}")
        lines += ["[[rule]]", *(f"{key} = {links.as_toml(value)}" for key, value in rule.items())]
    return "\n".join(lines).lstrip() + "\n"


class _Folder:
    def __init__(self, keys: Iterable[str]) -> None:
        self._numbers = defaultdict(list)
        for key in keys:
            self._numbers[folding.outline(key)].append(folding.numbers(key))
        self._counts = cache(self._count)

    def fold(self, pairs: list[Link]) -> Iterator[Folded]:
        """One rule for all if there is one, and else one for each value of their first number."""
        ours = list(zip(*(folding.numbers(pair.port.sources[0]) for pair in pairs), strict=True))
        theirs = list(zip(*(folding.numbers(pair.port.targets[0]) for pair in pairs), strict=True))
        varying = [i for i, column in enumerate(ours) if len(set(column)) > 1]
        fields = {_values(ours[i]): f"n{i}" if len(varying) > 1 else "n" for i in varying[::-1]}
        source = _template(folding.outline(pairs[0].port.sources[0]), ours, fields)
        target = _template(folding.outline(pairs[0].port.targets[0]), theirs, fields)
        if source and target and self._takes_only(pairs, varying):
            yield Folded({"from": source, "to": target, **pairs[0].port.steps}, pairs)
        elif varying:
            parts = defaultdict(list)
            for pair, number in zip(pairs, ours[varying[0]], strict=True):
                parts[number].append(pair)
            for part in parts.values():
                yield from self.fold(part)

    def _takes_only(self, pairs: list[Link], varying: list[int]) -> bool:
        outline, numbers = (
            folding.outline(pairs[0].port.sources[0]),
            folding.numbers(pairs[0].port.sources[0]),
        )
        fixed = tuple(i for i in range(len(numbers)) if i not in varying)
        return self._counts(outline, fixed)[tuple(numbers[i] for i in fixed)] == len(pairs)

    def _count(self, outline: tuple[str, ...], fixed: tuple[int, ...]) -> Counter[tuple[str, ...]]:
        return Counter(tuple(numbers[i] for i in fixed) for numbers in self._numbers[outline])


def _values(column: Sequence[str]) -> tuple[int, ...]:
    return tuple(map(int, column))


def _template(
    outline: Sequence[str], columns: Sequence[Sequence[str]], fields: dict[tuple[int, ...], str]
) -> str | None:
    """None if some number is neither fixed nor a field plus a constant, padded in one way."""
    pieces = [re.sub(r"([{}])", r"\1\1", text) for text in outline]
    for position, column in enumerate(columns):
        if len(set(column)) == 1:
            pieces[position] += column[0]
            continue
        width = min(map(len, column))
        spec = f"0{width}d" if any(n != str(int(n)) for n in column) else "d"
        offsets = {
            name: {int(n) - m for n, m in zip(column, own, strict=True)}
            for own, name in fields.items()
        }
        fitting = sorted((abs(min(o)), name, min(o)) for name, o in offsets.items() if len(o) == 1)
        if not fitting or any(format(int(n), spec) != n for n in column):
            return None
        _, name, offset = fitting[0]
        pieces[position] += f"{{{name}{f'{offset:+}' if offset else ''}:{spec}}}"
    return "".join(pieces)
