"""Finding one variable in two checkpoints whose keys for it differ.

Keras keeps an optimizer's slots in a list, and Keras 3 the weights that it trains too. The key of
each is its position there, so the keys change with the first step, and when a layer is unfrozen.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.errors import CheckpointError
from ckptcodec.object_graph.places import THROUGH_OPTIMIZER, Places
from ckptcodec.object_graph.roles import Objects
from ckptcodec.variables import keys

_SLOT = re.compile(rf"(.+)/_variables/[0-9]+{re.escape(keys.VALUE)}")


def moved_keys(old: Objects, new: Objects) -> dict[str, str]:
    """What to call ``old``'s tensors, where not by their keys, to set them beside ``new``'s."""
    with suppress(CheckpointError):  # without the graphs, the keys are all there is to go by
        if _have_graphs_and_lists(old, new):
            for labels_of in (_own_names, _places):
                before, after = _unique(labels_of(old)), _unique(labels_of(new))
                if _fit(_of_weights(old, before), _of_weights(new, after)):
                    return _moved(old.tensors, before, after)
    return {}


def _have_graphs_and_lists(*both: Objects) -> bool:
    if not all(OBJECT_GRAPH in each.tensors for each in both):
        return False
    return any(is_a_position(key) for each in both for key in each.tensors)


def is_a_position(key: str) -> bool:
    return f"/{THROUGH_OPTIMIZER}/" in key or bool(_SLOT.fullmatch(key))


def _own_names(objects: Objects) -> dict[str, str]:
    """A slot's starts with its optimizer's name, which is another after each ``compile``."""
    names = {key: each.name for key, each in objects.variables.items() if each.name}
    for key, name in names.items():
        if objects.variables[key].role == "optimizer" and (slot := _SLOT.fullmatch(key)):
            names[key] = f"{slot[1]}/{name.split('/', 1)[-1]}"
    return names


def _places(objects: Objects) -> dict[str, str]:
    assert objects.graph is not None
    paths = Places(objects.graph).paths_of_variables()
    return {key: paths[key][0] for key in paths if key in objects.tensors}


def _unique(labels: dict[str, str]) -> dict[str, str]:
    uses = Counter(labels.values())
    return {key: label for key, label in labels.items() if uses[label] == 1}


def _of_weights(objects: Objects, labels: dict[str, str]) -> set[str | None]:
    return {labels.get(key) for key, each in objects.variables.items() if each.role == "model"}


def _fit(before: set[str | None], after: set[str | None]) -> bool:
    """Whether every weight has a label, and one model is the other or a part of it."""
    return None not in before | after and (before <= after or after <= before)


def _moved(old: Iterable[str], before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    key_by_label = {label: key for key, label in after.items()}
    partners = {key: key_by_label.get(label, key) for key, label in before.items()}
    moved = {a: b for a, b in partners.items() if a != b and any(map(is_a_position, (a, b)))}
    # One whose key is now another variable's needs something else to go by.
    taken = {*moved.values(), *filter(is_a_position, before.keys() & after.keys())}
    displaced = (key for key in old if key in taken and after[key] != before.get(key))
    return {key: before.get(key) or keys.path_of(key) for key in displaced} | moved
