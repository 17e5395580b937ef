"""Pairs as rules, with the layers' numbers folded into templates."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from ckptcodec.core import folding
from ckptcodec.porting.matching.pairing import TensorPair


class Folded(NamedTuple):
    rule: dict[str, Any]
    pairs: list[TensorPair]


#: It comes last, and takes the optimizer's state and whatever has no partner.
REST: dict[str, Any] = {"from": "{rest}", "drop": True, "optional": True}


def fold(pairs: Iterable[TensorPair], keys: Iterable[str]) -> list[Folded]:
    """``keys`` are all the source's, of which no template may take one that is not its own."""
    folder = _Folder(keys)
    alike = defaultdict(list)
    for pair in pairs:
        outlines = folding.outline(pair.source), folding.outline(pair.target)
        alike[outlines, pair.rearrange, pair.evidence].append(pair)
    return [folded for group in alike.values() for folded in folder.fold(group)]


def one_to_one(pairs: Sequence[TensorPair]) -> list[TensorPair]:
    """Without the further copies of tied weights, which no rule can state."""
    firsts, sources, targets = [], set(), set()
    for pair in pairs:
        if pair.source not in sources and pair.target not in targets:
            firsts.append(pair)
            sources.add(pair.source)
            targets.add(pair.target)
    return firsts


def as_toml(rules: Sequence[Folded], remarks: Sequence[str]) -> str:
    """Each of the ``remarks`` is a line of printable text."""
    lines = [f"# {remark}" for remark in remarks]
    for rule, pairs in [*rules, Folded(REST, [])]:
        lines.append("")
        if pairs and pairs[0].evidence != "value":
            notes = sorted({note for pair in pairs for note in pair.notes})
            lines.append(f"# {'; '.join([f'Paired by {pairs[0].evidence}, not by value', *notes])}")
        lines += ["[[rule]]", *(f"{key} = {_toml(value)}" for key, value in rule.items())]
    return "\n".join(lines).lstrip() + "\n"


def _toml(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


class _Folder:
    def __init__(self, keys: Iterable[str]) -> None:
        self._numbers = defaultdict(list)
        for key in keys:
            self._numbers[folding.outline(key)].append(folding.numbers(key))
        self._counts = cache(self._count)

    def fold(self, pairs: list[TensorPair]) -> Iterator[Folded]:
        """One rule for all if there is one, and else one for each value of their first number."""
        ours = list(zip(*(folding.numbers(pair.source) for pair in pairs), strict=True))
        theirs = list(zip(*(folding.numbers(pair.target) for pair in pairs), strict=True))
        varying = [i for i, column in enumerate(ours) if len(set(column)) > 1]
        fields = {_values(ours[i]): f"n{i}" if len(varying) > 1 else "n" for i in varying[::-1]}
        source = _template(folding.outline(pairs[0].source), ours, fields)
        target = _template(folding.outline(pairs[0].target), theirs, fields)
        if source and target and self._takes_only(pairs, varying):
            more = {"rearrange": pairs[0].rearrange} if pairs[0].rearrange else {}
            yield Folded({"from": source, "to": target, **more}, pairs)
        elif varying:
            parts = defaultdict(list)
            for pair, number in zip(pairs, ours[varying[0]], strict=True):
                parts[number].append(pair)
            for part in parts.values():
                yield from self.fold(part)

    def _takes_only(self, pairs: list[TensorPair], varying: list[int]) -> bool:
        outline, numbers = folding.outline(pairs[0].source), folding.numbers(pairs[0].source)
        fixed = tuple(i for i in range(len(numbers)) if i not in varying)
        return self._counts(outline, fixed)[tuple(numbers[i] for i in fixed)] == len(pairs)

    def _count(self, outline: tuple[str, ...], fixed: tuple[int, ...]) -> Counter[tuple[str, ...]]:
        return Counter(tuple(numbers[i] for i in fixed) for numbers in self._numbers[outline])


def _values(column: Sequence[str]) -> tuple[int, ...]:
    return tuple(map(int, column))


def _template(
    outline: Sequence[str], columns: Sequence[Sequence[str]], fields: dict[tuple[int, ...], str]
) -> str | None:
    """None if some number is neither fixed nor one of the ``fields``, padded in one way."""
    pieces = [re.sub(r"([{}])", r"\1\1", text) for text in outline]
    for position, column in enumerate(columns):
        if len(set(column)) == 1:
            pieces[position] += column[0]
            continue
        width = min(map(len, column))
        spec = f"0{width}d" if any(n != str(int(n)) for n in column) else "d"
        if _values(column) not in fields or any(format(int(n), spec) != n for n in column):
            return None
        pieces[position] += f"{{{fields[_values(column)]}:{spec}}}"
    return "".join(pieces)
