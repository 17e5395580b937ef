"""Keeping a tied weight from being lost with just one of its owners.

Its key has only one of the ways to it, and TensorFlow chooses which.
"""

from __future__ import annotations

from collections.abc import Mapping

from ckptcodec.errors import some_of, warn
from ckptcodec.object_graph import roles
from ckptcodec.object_graph.places import Places
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.rules.matching import Match, Matcher, Spelling
from ckptcodec.rules.rule import RuleSet
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.variables import keys


class Ties:
    def __init__(
        self, rules: RuleSet, graph: TrackableObjectGraph, tensors: Mapping[str, LazyTensor]
    ) -> None:
        described = roles.in_graph(graph, tensors)
        self._rules = rules
        self._paths = {
            key: paths
            for key, paths in Places(graph).tied_paths().items()
            if paths and key in described and described[key].role == "model"
        }
        ways = (path for paths in self._paths.values() for path in paths)
        spellings = {path: [Spelling(path + keys.VALUE), Spelling(path)] for path in ways}
        self._matcher = Matcher(rules.rules, spellings)

    def rescues(self, matcher: Matcher) -> dict[str, Match]:
        """What no rule takes by its key, and would not be kept, a rule may take by another way."""
        if self._rules.unmatched == "keep":
            return {}
        return {
            key: match
            for key, paths in self._paths.items()
            for match in map(self._matcher.first, reversed(paths))
            if match and not match.rule.drops and not matcher.first(key)
        }

    def warn_of_losses(self, dropped: Mapping[str, str]) -> None:
        lost = [
            f"{keys.path_of(key)!r} is also {path!r}"
            for key in sorted(self._paths.keys() & dropped.keys())
            for path in self._paths[key]
            if self._would_stay(path)
        ]
        if lost:
            warn(f"some dropped weights are tied to what stays, which loses them: {some_of(lost)}")

    def _would_stay(self, path: str) -> bool:
        match = self._matcher.first(path)
        return not match.rule.drops if match else self._rules.unmatched == "keep"
