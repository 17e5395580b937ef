"""Choosing by their names among candidates that values and shapes do not tell apart."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from ckptcodec.core.folding import numbers
from ckptcodec.core.regions import Shape
from ckptcodec.porting.matching.links import Group

Words: TypeAlias = tuple[str, ...]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_SEPARATOR = re.compile(r"[/.]")
#: What the frameworks call the same variable, at the end of its name.
_SYNONYMS = {
    **dict.fromkeys(("kernel", "weights", "w", "gamma", "scale", "g"), "weight"),
    **dict.fromkeys(("embedding", "embeddings"), "weight"),
    **dict.fromkeys(("biases", "b", "beta", "offset"), "bias"),
    "variance": "var",
}
_BY_CHANCE = 0.6  # the share of their letters that unrelated names may have in common
#: What a vector does, by the last word of its name. A bias is added to a product, and a shift to
#: what a norm has scaled.
_ROLES = {"weight": "scale", "alpha": "scale", "bias": "bias", "mean": "mean", "var": "variance"}
#: "order" is that of their numbers; "elimination" means that no other candidate was left.
Reason: TypeAlias = Literal["neighbours", "name", "order", "elimination"]
_Pairs: TypeAlias = list[tuple[str, str]]

_MAX_COMPARISONS = 2500  # of each name with each, in one group
_MIN_LIKENESS = 0.3
_MIN_LEAD = 0.02


class Names:
    """``labels`` has the name to go by for each key."""

    def __init__(self, labels: Mapping[str, str], shapes: Mapping[str, Shape]) -> None:
        self.labels = labels
        self.words = {key: _words(label) for key, label in labels.items()}
        self.numbers = {key: tuple(map(int, numbers(each))) for key, each in labels.items()}
        self._scopes = {key: _scopes(label) for key, label in labels.items()}
        # For each scope, a sum that stands for the set of the pairs in it.
        self._pairs_in: defaultdict[Words, int] = defaultdict(int)
        self._noted: set[tuple[str, str]] = set()
        vectors = {key for key, shape in shapes.items() if sum(n != 1 for n in shape) <= 1}
        last = {key: "".join(self.words[key][-1:]) for key in vectors}
        #: None if the name does not tell, or the weight is no vector.
        self.roles = {key: _ROLES.get(last.get(key, "")) for key in labels}
        self.roles |= {k: None for k in vectors if len(shapes[k]) > 1 and last[k] == "weight"}
        norms = {self._scope(k) for k, role in self.roles.items() if role not in (None, "bias")}
        norms -= {self._scope(key) for key in labels.keys() - vectors}
        for key in (key for key in vectors if last[key] == "bias"):
            if self._scope(key) in norms or labels[key].endswith(("beta", "offset")):
                self.roles[key] = "shift"

    def _scope(self, key: str) -> Words:
        return next(iter(self._scopes[key]), ())

    def has_paired_sibling(self, key: str) -> bool:
        return bool(self._pairs_in.get(self._scope(key)))

    def note_pair(self, key: str, pair: tuple[str, str]) -> None:
        for scope in self._scopes[key] if pair not in self._noted else ():
            self._pairs_in[scope] += hash(pair)
        self._noted.add(pair)

    def neighbours(self, key: str) -> int | None:
        """Stands for the pairs in its innermost scope that has any."""
        return next(filter(None, map(self._pairs_in.get, self._scopes[key])), None)

    def rank(self, key: str) -> tuple[Words, tuple[int, ...], str]:
        """Sorts biases together, and so on, in the order of their layers."""
        return self.words[key][-1:], self.numbers[key], self.labels[key]

    def gist(self, key: str) -> tuple[Words, tuple[int, ...]]:
        """The same for the names that anyone would take for one layer's one variable."""
        return self.words[key][-2:], self.numbers[key]


@lru_cache(maxsize=1 << 16)  # a model has many names, but its layers have the same words
def likeness(ours: Words, theirs: Words) -> float:
    """A third each: their letters, their words, and the last, which tells weight from bias."""
    words = 2 * (Counter(ours) & Counter(theirs)).total() / max(1, len(ours) + len(theirs))
    return (_letters(ours, theirs) + words + (ours[-1:] == theirs[-1:])) / 3


def are_related(ours: Words, theirs: Words) -> bool:
    """Whether they have more in common than that both are weights."""
    return ours == theirs or bool({*ours[:-1]} & {*theirs[:-1]} or _letters(ours, theirs))


def _letters(ours: Words, theirs: Words) -> float:
    share = SequenceMatcher(None, " ".join(ours[:-1]), " ".join(theirs[:-1])).ratio()
    return share if share > _BY_CHANCE and ours[:-1] else 0


def _words(name: str) -> Words:
    words = [
        "running" if word == "moving" else word for word in map(str.lower, _WORD.findall(name))
    ]
    return (*words[:-1], *(_SYNONYMS.get(last, last) for last in words[-1:]))


def _scopes(name: str) -> list[Words]:
    """From the innermost out."""
    parts = _SEPARATOR.split(name)
    return [tuple(parts[:depth]) for depth in range(len(parts) - 1, 0, -1)]


class Choice(NamedTuple):
    source: str
    target: str
    reason: Reason


class _Sign(NamedTuple):
    reason: Reason
    #: The same for the names that may belong together; None for one that it says nothing of.
    key: Callable[[Names, str], Hashable | None]
    #: Finds the pairs among those.
    pair: Callable[[list[str], list[str]], _Pairs]


class Chooser:
    def __init__(self, source: Names, target: Names) -> None:
        self.source, self.target = source, target

    def note_pair(self, source: str, target: str) -> None:
        self.source.note_pair(source, (source, target))
        self.target.note_pair(target, (source, target))

    def choose(
        self, sources: Iterable[str], targets: Iterable[str], *, by_roles: bool = True
    ) -> list[Choice]:
        """``by_roles`` keeps a bias from a scale, and so on."""
        ours, theirs = dict.fromkeys(sources), dict.fromkeys(targets)
        if not by_roles:
            return self._choose(ours, theirs)
        chosen = []
        for group in self._groups(ours, theirs, lambda names, key: names.roles[key]):
            chosen += self._choose(*map(dict.fromkeys, group))
        for source, target, _ in chosen:
            del ours[source], theirs[target]
        # A vector whose name tells nothing may be a bias, but is not taken for a norm's weight.
        is_told = all(map(self.source.roles.get, ours)) and all(map(self.target.roles.get, theirs))
        for choice in () if is_told else self._choose(ours, theirs):
            roles = {self.source.roles[choice.source], self.target.roles[choice.target]}
            is_named = choice.reason in ("name", "neighbours") and None in roles
            chosen += [choice] if is_named or roles <= {None, "bias"} else []
        return chosen

    def _choose(self, ours: dict[str, None], theirs: dict[str, None]) -> list[Choice]:
        """From the surest sign to the weakest. Each sign is a look-up, which keeps it linear.

        Names that differ only in a number pair only with as many such names. Otherwise nothing
        tells which layer was inserted, or which of LayerNorm and LayerNorm_1 is meant.
        """
        chosen = []
        for sign in self._signs(ours, theirs):
            if not (ours and theirs):
                break
            twins = Counter(map(self.source.words.get, ours))
            their_twins = Counter(map(self.target.words.get, theirs))
            for group in self._groups(ours, theirs, sign.key):
                for source, target in sign.pair(*group):
                    are_even = (
                        twins[self.source.words[source]] == their_twins[self.target.words[target]]
                    )
                    is_in_layer = sign.reason == "neighbours" and self.source.has_paired_sibling(
                        source
                    )
                    if are_even or is_in_layer:
                        chosen.append(Choice(source, target, sign.reason))
                        del ours[source], theirs[target]
        return chosen

    def _signs(self, sources: Mapping[str, None], targets: Mapping[str, None]) -> Iterator[_Sign]:
        longest = max((len(self.source.words[key]) for key in sources), default=0)
        for length in range(longest, 0, -1):
            yield _Sign("neighbours", _ending(length, in_scope=True), self._in_order)
        yield _Sign("neighbours", Names.neighbours, self._likest)
        yield _Sign("neighbours", Names.neighbours, _the_only_two)

        yield _Sign("name", lambda names, key: names.words[key], self._in_order)
        for length in range(longest, 1, -1):
            yield _Sign("name", _ending(length, in_scope=False), self._in_order)
        ours = {self.source.numbers[key] for key in sources}
        theirs = {self.target.numbers[key] for key in targets}
        if ours <= theirs or theirs <= ours:  # else one side may count from 0, and the other from 1
            yield _Sign("name", lambda names, key: names.numbers[key], self._likest_related)
        yield _Sign("name", lambda names, key: (), self._likest_related)

        if len(sources) > 1:
            yield _Sign("order", _ending(1, in_scope=False), self._in_order)
        yield _Sign("elimination", lambda names, key: (), _the_only_two)

    def _groups(
        self, sources: Iterable[str], targets: Iterable[str], key: Callable[[Names, str], Hashable]
    ) -> list[Group]:
        groups: defaultdict[Hashable, Group] = defaultdict(lambda: ([], []))
        for name in sources:
            groups[key(self.source, name)][0].append(name)
        for name in targets:
            groups[key(self.target, name)][1].append(name)
        return [group for found, group in groups.items() if found is not None and all(group)]

    def _in_order(self, sources: list[str], targets: list[str]) -> _Pairs:
        """As dense, dense_1 and dense_2 go with fc1, fc2 and fc3."""
        ours = {self.source.numbers[key]: key for key in sources}
        theirs = {self.target.numbers[key]: key for key in targets}
        are_counted = len(ours) == len(sources) == len(targets) == len(theirs)
        if not (are_counted and self._differ_only_in_numbers(sources, targets)):
            return []
        return [(ours[a], theirs[b]) for a, b in zip(sorted(ours), sorted(theirs), strict=True)]

    def _differ_only_in_numbers(self, sources: list[str], targets: list[str]) -> bool:
        sides = (self.source, sources), (self.target, targets)
        return all(len({names.words[key] for key in keys}) == 1 for names, keys in sides)

    def _likest(self, sources: list[str], targets: list[str]) -> _Pairs:
        """The pairs in which each is clearly more like the other than like any third."""
        if len(sources) * len(targets) > _MAX_COMPARISONS:
            return []
        ours, theirs = self.source.words, self.target.words
        scores = {(s, t): likeness(ours[s], theirs[t]) for s in sources for t in targets}
        best_for = {t: _clear_best({s: scores[s, t] for s in sources}) for t in targets}
        bests = ((s, _clear_best({t: scores[s, t] for t in targets})) for s in sources)
        return [(s, t) for s, t in bests if t is not None and best_for[t] == s]

    def _likest_related(self, sources: list[str], targets: list[str]) -> _Pairs:
        ours, theirs = self.source.words, self.target.words
        return [
            (s, t) for s, t in self._likest(sources, targets) if are_related(ours[s], theirs[t])
        ]


def _ending(length: int, *, in_scope: bool) -> Callable[[Names, str], Hashable | None]:
    def key(names: Names, name: str) -> Hashable | None:
        scope = names.neighbours(name) if in_scope else ()
        return None if scope is None else (scope, names.words[name][-length:])

    return key


def _the_only_two(sources: list[str], targets: list[str]) -> _Pairs:
    return [(sources[0], targets[0])] if len(sources) == len(targets) == 1 else []


def _clear_best(scores: Mapping[str, float]) -> str | None:
    first, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    is_clear = not others or scores[first] - scores[others[0]] >= _MIN_LEAD
    return first if is_clear and scores[first] >= _MIN_LIKENESS else None
