"""Which of the weights that the last rule of ``match`` drops are needed by those that it keeps.

That rule is meant for a head that a port leaves out. It would also take a layer from the middle.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Set
from dataclasses import replace

from ckptcodec.core import folding
from ckptcodec.model.nodes import Node, upstream, weights_in
from ckptcodec.model.reading import Model
from ckptcodec.porting.layers.stored import labels_of
from ckptcodec.porting.live.base import Source
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.transform.loading import planned
from ckptcodec.variables.table import Variables

_OF_NORMS = ("beta", "gamma", "mean", "moving_mean", "moving_variance", "variance")
_NUMBERED = re.compile(r"(?:^|/)layer_with_weights-([0-9]+)/")


def still_needed(source: Source, by_the_model: Set[str]) -> set[str]:
    """``by_the_model`` are the keys that the loaded layers depend on, if a model tells."""
    stored = source.stored
    kept = {key for name in source.tensors for key in source.origins(name)}
    labels = labels_of(stored, Variables.of(stored).weights())
    parts = {key: label.rpartition("/") for key, label in labels.items()}
    scopes = {parts[key][0] for key in kept & parts.keys()} - {""}
    found = set(by_the_model)
    found.update(
        key
        for key, (scope, _, last) in parts.items()
        if scope in scopes and last in ("bias", "biases", *_OF_NORMS)
    )
    if source.model:
        found.update(_of_no_head(source.model, kept, labels.keys() - kept))
    else:
        dropped = {key for key in labels.keys() - kept if stored[key].shape}
        found.update(_without_a_kernel(stored, {key: parts[key][2] for key in dropped}))
        found.update(_before_a_kept_layer(stored, labels, dropped, kept))
    found -= kept
    return found - _dropped_on_purpose(source) if found else found


def _of_no_head(model: Model, kept: Set[str], dropped: Set[str]) -> Iterator[str]:
    """A head has a kernel, changes the output's shape, and is the only way to that output.

    Without other last layers, such as a norm or one of two branches, a port would return something
    that passes for the model's output.
    """
    whole, suspects = set[str](), list[str]()
    for output in model.outputs.values():
        nodes = upstream([output])
        weights = {n.attrs["key"]: n.outputs[0] for n in nodes if n.op == "Weight"}
        lost = weights.keys() & dropped
        whole |= set() if lost else weights.keys()
        last, is_bypassed = None, False
        is_open: dict[Node, bool] = {}  # whether a kept layer reaches it, past no dropped one
        for node in (each for each in nodes if not each.outputs[0].is_weight):
            own = {each.attrs["key"] for each in weights_in(node.needs())}
            is_reached = bool(own & kept) or any(is_open.get(x.node) for x in node.inputs)
            is_open[node] = is_bypassed = is_reached and not own & lost
            last = node.outputs[0] if own & kept else last
        if last:
            kernels = sum(len(weights[key].shape or ()) > 1 for key in lost)
            is_alike = output.known_shape and output.known_shape == last.known_shape
            is_a_network = model.is_guessed and kernels > 1  # such as a critic after its actor
            suspects += (
                lost if is_bypassed or not kernels or (is_alike and not is_a_network) else ()
            )
    used = {node.attrs["key"] for node in model.nodes if node.op == "Weight"}
    yield from () if kept & used <= whole else suspects


def _without_a_kernel(stored: TensorSet, roles: Mapping[str, str]) -> Iterator[str]:
    """A head has a kernel. A norm that fits no dropped kernel belongs to the layers that stay."""
    widths = {n for key in roles if len(shape := stored[key].shape) > 1 for n in shape}
    for key, role in roles.items():
        if not widths or (role in _OF_NORMS and stored[key].shape[-1] not in widths):
            yield key


def _before_a_kept_layer(
    stored: TensorSet, labels: Mapping[str, str], dropped: Set[str], kept: Set[str]
) -> set[str]:
    """By the order in which Keras lists its layers, or else by the numbers in their names."""
    listed = {key: (i,) for i, key in enumerate(stored.keras.listed if stored.keras else ())}
    places: dict[str, tuple[Hashable, tuple[int, ...]]] = {}
    for key, label in labels.items():
        scope = label.rpartition("/")[0] or label
        order = listed.get(key) or tuple(map(int, _NUMBERED.findall(key)))
        series = folding.outline(re.sub(r"_[0-9]+", "", scope))
        places[key] = (None, order) if order else (series, tuple(map(int, folding.numbers(scope))))
    last: defaultdict[Hashable, tuple[int, ...]] = defaultdict(tuple)
    for name, order in (places[key] for key in kept & places.keys()):
        last[name] = max(last[name], order)
    return {key for key in dropped if places[key][1] < last[places[key][0]]}


def _dropped_on_purpose(source: Source) -> Set[str]:
    assert source.rules is not None
    own = tuple(rule for rule in source.rules.rules[:-1] if rule.drops)
    rules = replace(source.rules, rules=own, unmatched="keep")
    return planned(source.stored, rules, keeps_graph=False).dropped.keys() if own else set()
