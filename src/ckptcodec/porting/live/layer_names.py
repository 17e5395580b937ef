"""What the names of a model's layers tell of which is which in a checkpoint.

Each function gives nodes by the positions of the layers. ``scopes`` has, for each node, the names
that its layer may have had.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ckptcodec.core import folding
from ckptcodec.errors import warn

_NUMBERED = re.compile(r"(?P<kind>.*?)(?:_(?P<number>[0-9]{1,9}))?", re.DOTALL)


def by_own_name(layers: Sequence[Any], scopes: Mapping[int, set[str]]) -> dict[int, int]:
    """Not by a name such as dense_3, whose number depends on what else the process has made."""
    holders = defaultdict(list)
    for node, names in scopes.items():
        for name in names:
            holders[name].append(node)
    return {
        position: holders[layer.name][0]
        for position, layer in enumerate(layers)
        if len(holders[layer.name]) == 1 and not _has_default_name(layer)
    }


def by_creation(
    layers: Sequence[Any], scopes: Mapping[int, set[str]], in_order: Sequence[int | None]
) -> dict[int, int]:
    """Those numbers do tell the order in which the layers of one class were made.

    That outlasts a rewrite of the operations between them, which changes their depths, and so the
    order in which Keras lists parallel branches.
    """
    ours, theirs = defaultdict(list), defaultdict(list)
    for position, layer in enumerate(layers):
        if _has_default_name(layer):
            kind, number = _parsed(layer.name)
            ours[kind].append((number, position))
    for node, names in scopes.items():
        for kind, number in map(_parsed, names):
            theirs[kind].append((number, node))
    found = {
        position: node
        for kind in ours
        if len(ours[kind]) == len(dict(theirs[kind])) == len(theirs[kind])
        for (_, position), (_, node) in zip(sorted(ours[kind]), sorted(theirs[kind]), strict=True)
    }
    if moved := [layers[i].name for i, node in found.items() if in_order[i : i + 1] != [node]]:
        warn(
            f"{folding.listed(moved)} are paired by the order in which they were made, as the two "
            "models' graphs differ; check the outputs"
        )
    return found


def _parsed(name: str) -> tuple[str, int]:
    match = _NUMBERED.fullmatch(name)
    assert match is not None
    return match["kind"].replace("_", ""), int(match["number"] or 0)


def _has_default_name(layer: Any) -> bool:
    return _parsed(layer.name)[0] == type(layer).__name__.lower().replace("_", "")
