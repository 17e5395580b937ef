"""What the names of one side's tensors tell: their words, their numbers and their neighbours."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from typing import TypeAlias

from ckptcodec.core.folding import numbers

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


class Names:
    """``labels`` has the name to go by for each key."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels
        self.words = {key: _words(label) for key, label in labels.items()}
        self.numbers = {key: tuple(map(int, numbers(each))) for key, each in labels.items()}
        self._scopes = {key: _scopes(label) for key, label in labels.items()}
        # For each scope, a sum that stands for the set of the pairs in it.
        self._pairs_in: defaultdict[Words, int] = defaultdict(int)

    def note_pair(self, key: str, pair: tuple[str, str]) -> None:
        for scope in self._scopes[key]:
            self._pairs_in[scope] += hash(pair)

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
