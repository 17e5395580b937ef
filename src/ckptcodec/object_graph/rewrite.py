"""Keeping an object graph true when its tensors are dropped or renamed."""

from __future__ import annotations

import copy
import itertools
from bisect import bisect_left
from collections.abc import Iterable, Mapping, MutableSequence, Sequence
from typing import TypeVar

from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.object_graph import roles
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.variables.keys import MARK

Item = TypeVar("Item")


def keep_marks(names: Mapping[str, str]) -> dict[str, str]:
    """Give each new name the end of its old one, without which TensorFlow can't restore it."""
    kept = dict(names)
    for old, new in names.items():
        _, mark, own = old.partition(MARK)
        if mark and (not new.endswith(mark + own) or new.count(mark) > old.count(mark)):
            kept[old] = new.partition(mark)[0] + mark + own
    if changed := [repr(kept[old]) for old in names if kept[old] != names[old]]:
        warn(
            f"TensorFlow needs a key to keep its {MARK} ending, so the new names are "
            f"{some_of(changed, 3)}; for plain ones, exclude the object graph"
        )
    return kept


def require_registered_savers_whole(
    graph: TrackableObjectGraph, stored: Iterable[str], names: Mapping[str, str]
) -> None:
    """Such a saver asks for its keys by name, whatever the graph says."""
    keys = roles.registered_saver_keys(graph, stored)
    if changed := sorted(repr(key) for key in keys if names.get(key) != key):
        raise InvalidArgumentError(
            f"a registered saver restores {some_of(changed)} by name, and would fail if they were "
            "renamed or left out; keep them as they are, or exclude the object graph too"
        )


def rewritten(
    graph: TrackableObjectGraph, stored: Iterable[str], names: Mapping[str, str]
) -> TrackableObjectGraph:
    """The graph for when only the ``stored`` keys that are in ``names`` are left, so renamed.

    Nodes keep their numbers. One that has lost all that it had is unlinked, so that TensorFlow
    reports its object as not restored, instead of passing over it.
    """
    graph, keys, gone = copy.deepcopy(graph), sorted(stored), set()
    for number, node in enumerate(graph.nodes):
        lost = []
        for attribute in node.attributes:
            new = new_key(attribute.checkpoint_key, keys, names)
            lost.append(new is None)
            attribute.checkpoint_key = new or ""
        remove(node.attributes, lost)
        if lost and all(lost) and not node.children:
            gone.add(number)
    for node in graph.nodes:
        remove(node.children, [child.node_id in gone for child in node.children])
        ends = [(s.original_variable_node_id, s.slot_variable_node_id) for s in node.slot_variables]
        remove(node.slot_variables, [not gone.isdisjoint(pair) for pair in ends])
    return graph


def new_key(key: str, keys: Sequence[str], names: Mapping[str, str]) -> str | None:
    """A key in the graph is a stored one, or else what several of them start with."""
    later = map(keys.__getitem__, range(bisect_left(keys, key), len(keys)))
    members = list(itertools.takewhile(lambda other: other.startswith(key), later)) if key else []
    if not members:
        return key
    if members[0] == key:
        return names.get(key)
    found = {names[m].removesuffix(m[len(key) :]) if m in names else None for m in members}
    if len(found) > 1:
        raise InvalidArgumentError(
            f"{some_of(list(map(repr, members)))} are one object's; keep, drop or rename them alike"
        )
    return found.pop()


def remove(items: MutableSequence[Item], which: Sequence[bool]) -> None:
    for i in reversed(range(len(which))):
        if which[i]:
            del items[i]
