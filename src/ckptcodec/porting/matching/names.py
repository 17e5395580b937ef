"""Choosing among equal candidates by their names, and by those of their neighbours."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from functools import partial
from typing import NamedTuple, TypeAlias

_WORD = re.compile(r"[0-9]{1,18}|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_SEPARATOR = re.compile(r"[/.]")
#: What the frameworks call the same variable, at the end of its name.
_SYNONYMS = {
    **dict.fromkeys(("kernel", "weights", "w", "gamma", "scale", "g"), "weight"),
    **dict.fromkeys(("embedding", "embeddings"), "weight"),
    **dict.fromkeys(("biases", "b", "beta", "offset"), "bias"),
    "variance": "var",
}
_MAX_COMPARISONS = 2500  # of each name with each, in one group
_MIN_LIKENESS = 0.3
_MIN_LEAD = 0.02
_BY_CHANCE = 0.6  # the share of their letters that unrelated names may have in common

#: The same for the names that may belong together; None for one that it says nothing of.
_Key: TypeAlias = Callable[[str], Hashable | None]


class Choice(NamedTuple):
    source: str
    target: str
    #: "name" or "neighbours"; None if there was no other candidate, and the names are unlike.
    reason: str | None


class _Sign(NamedTuple):
    """A way to group the names of both sides. A group of one and one is a pair."""

    reason: str
    of_source: _Key
    of_target: _Key
    #: Whether the names in a larger group are compared, each with each.
    compares: bool = False
    #: Whether even one and one have to be alike.
    is_weak: bool = False


class Names:
    """Of one side. ``labels`` has the name to go by for each key."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels
        self.words = {key: _words(label) for key, label in labels.items()}
        # For each scope, a sum that stands for the set of the pairs in it.
        self._pairs_in: defaultdict[tuple[str, ...], int] = defaultdict(int)

    def note_pair(self, key: str, pair: tuple[str, str]) -> None:
        for scope in self._scopes(key):
            self._pairs_in[scope] += hash(pair)

    def neighbours(self, key: str) -> int | None:
        """Stands for the pairs in its innermost scope that has any."""
        return next(filter(None, map(self._pairs_in.get, self._scopes(key))), None)

    def ending(self, length: int, key: str) -> tuple[str, ...]:
        return self.words[key][-length:]

    def ending_in_scope(self, length: int, key: str) -> Hashable | None:
        return (scope := self.neighbours(key)) and (scope, self.ending(length, key))

    def numbers(self, key: str) -> tuple[str, ...]:
        return tuple(filter(str.isdigit, self.words[key]))

    def _scopes(self, key: str) -> list[tuple[str, ...]]:
        parts = _SEPARATOR.split(self.labels[key])
        return [tuple(parts[:depth]) for depth in range(len(parts) - 1, 0, -1)]


class Chooser:
    def __init__(self, source: Names, target: Names) -> None:
        self._source, self._target = source, target

    def note_pair(self, source: str, target: str) -> None:
        self._source.note_pair(source, (source, target))
        self._target.note_pair(target, (source, target))

    def choose(self, sources: Iterable[str], targets: Iterable[str]) -> list[Choice]:
        """From the surest sign to the weakest. Each sign is a look-up, which keeps it linear."""
        left = dict.fromkeys(sources), dict.fromkeys(targets)
        chosen = []
        for sign in self._signs(left[0]):
            for ours, theirs in _groups(*left, sign):
                if len(ours) == len(theirs) == 1 and not sign.is_weak:
                    pairs = [(ours[0], theirs[0])]
                else:
                    pairs = self._likest(ours, theirs) if sign.compares else []
                for source, target in pairs:
                    chosen.append(Choice(source, target, sign.reason))
                    del left[0][source], left[1][target]
            if not all(left):
                return chosen
        if len(left[0]) == len(left[1]) == 1:
            (source,), (target,) = left
            chosen.append(Choice(source, target, None))
        return chosen

    def _signs(self, sources: Iterable[str]) -> Iterator[_Sign]:
        source, target = self._source, self._target
        longest = max((len(source.words[key]) for key in sources), default=0)
        for length in range(1, longest + 1):
            ours, theirs = (partial(side.ending_in_scope, length) for side in (source, target))
            yield _Sign("neighbours", ours, theirs)
        for _ in range(2):  # what is left in a scope, after the first time, may be just one
            yield _Sign("neighbours", source.neighbours, target.neighbours, compares=True)
        yield _Sign("name", source.labels.get, target.labels.get)
        for length in range(longest, 1, -1):
            yield _Sign("name", partial(source.ending, length), partial(target.ending, length))
        yield _Sign("name", source.numbers, target.numbers, compares=True, is_weak=True)
        yield _Sign("name", lambda key: (), lambda key: (), compares=True, is_weak=True)

    def _likest(self, sources: list[str], targets: list[str]) -> list[tuple[str, str]]:
        """The pairs in which each is clearly more like the other than like any third."""
        if len(sources) * len(targets) > _MAX_COMPARISONS:
            return []
        scores = {
            (s, t): _likeness(self._source.words[s], self._target.words[t])
            for s in sources
            for t in targets
        }
        best_for = {t: _clear_best({s: scores[s, t] for s in sources}) for t in targets}
        bests = ((s, _clear_best({t: scores[s, t] for t in targets})) for s in sources)
        return [(s, t) for s, t in bests if t is not None and best_for[t] == s]


def _groups(
    sources: Iterable[str], targets: Iterable[str], sign: _Sign
) -> list[tuple[list[str], list[str]]]:
    groups: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name in sources:
        groups[sign.of_source(name)][0].append(name)
    for name in targets:
        groups[sign.of_target(name)][1].append(name)
    return [group for key, group in groups.items() if key is not None and all(group)]


def _words(name: str) -> tuple[str, ...]:
    words = [str(int(w)) if w.isascii() and w.isdigit() else w.lower() for w in _WORD.findall(name)]
    words = ["running" if word == "moving" else word for word in words]
    return (*words[:-1], *(_SYNONYMS.get(last, last) for last in words[-1:]))


def _likeness(ours: tuple[str, ...], theirs: tuple[str, ...]) -> float:
    """A third each: their letters, their words, and the last, which tells weight from bias."""
    letters = SequenceMatcher(None, " ".join(ours[:-1]), " ".join(theirs[:-1])).ratio()
    letters = letters if letters > _BY_CHANCE else 0
    words = 2 * (Counter(ours) & Counter(theirs)).total() / max(1, len(ours) + len(theirs))
    return (letters + words + (ours[-1:] == theirs[-1:])) / 3


def _clear_best(scores: Mapping[str, float]) -> str | None:
    first, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    is_clear = not others or scores[first] - scores[others[0]] >= _MIN_LEAD
    return first if is_clear and scores[first] >= _MIN_LIKENESS else None
