"""Pairing the layers of two flows by their own names, their shapes and their connections.

Layers whose weights fit each other are paired only if each side has as many. If one side has one
more, nothing tells which layer was inserted.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeAlias

from ckptcodec.core import folding
from ckptcodec.model.keras_layers import ROWS
from ckptcodec.porting.layers.flow import Flow, Layer, Step, align_outputs

Group: TypeAlias = tuple[list[Layer], list[Layer]]

_NUMBER = re.compile(r"_[0-9]+$")
_DEFAULT_NAMES = {kind.lower() for kind in ROWS} | {"bidirectional", "timedistributed", "rnn"}
_DEFAULT_NAMES |= {"model", "sequential", "functional", "variable", "fullyconnected", "conv"}
_DEFAULT_NAMES |= {"batchnorm", "layernorm", "convolution1d", "convolution2d", "convolution3d"}


def is_default_name(name: str, kind: str = "") -> bool:
    """Whether it is such as dense_3, whose number depends on what else the process had made."""
    stem = _NUMBER.sub("", name).replace("_", "").lower()
    return stem in _DEFAULT_NAMES or stem == kind.replace("_", "").lower()


def renumbered(ours: Iterable[str], theirs: Iterable[str]) -> set[str]:
    """The names that one side counts from elsewhere, as conv1 to conv3 against conv0 to conv2."""
    series: defaultdict[Hashable, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for side, names in enumerate((ours, theirs)):
        for name in names:
            series[folding.outline(name)][side].add(name)
    return {name for a, b in series.values() if len(a) == len(b) and a != b for name in a | b}


class Partners:
    def __init__(self, ours: Flow, theirs: Flow) -> None:
        align_outputs(ours, theirs)
        self._flows = ours, theirs
        #: Their layer for each of ours.
        self.pairs: dict[Layer, Layer] = {}

    def add(self, pairs: Iterable[tuple[Layer, Layer]]) -> bool:
        """Of those that are both still free. Returns whether there were any."""
        taken, count = set(self.pairs.values()), len(self.pairs)
        for ours, theirs in pairs:
            if ours not in self.pairs and theirs not in taken:
                self.pairs[ours] = theirs
                taken.add(theirs)
        return len(self.pairs) > count

    def free(self) -> Group:
        taken = {*self.pairs, *self.pairs.values()}
        ours, theirs = ([each for each in f.layers if each not in taken] for f in self._flows)
        return ours, theirs

    def unsettled(self) -> list[Group]:
        """The free layers whose weights would fit each other."""
        return _grouped(self.free(), lambda layer: layer.shapes)

    def by_own_names(self, *, of_any_shape: bool) -> None:
        shifted = renumbered(*([x.own_name or "" for x in flow.layers] for flow in self._flows))

        def key(layer: Layer) -> Hashable:
            is_trusted = layer.own_name and layer.own_name not in shifted
            return (layer.own_name, of_any_shape or layer.shapes) if is_trusted else None

        self.add(_lone(_grouped(self.free(), key)))

    def by_structure(self) -> None:
        """From the surest sign to the weakest, and from the start again after each new pair."""
        while any(self.add(pairs) for pairs in self._signs()):
            pass

    def by_position(self) -> None:
        """Pair what is left between the same neighbours, so as to report how its shapes differ."""
        contested = {layer for group in self.unsettled() for side in group for layer in side}
        if all(flow.steps for flow in self._flows):
            above, _ = self._surroundings(is_fine=False, with_shapes=False)
            groups = _grouped(self.free(), lambda x: None if x in contested else above.get(x))
            self.add(_lone(groups))

    def _signs(self) -> Iterator[list[tuple[Layer, Layer]]]:
        groups, has_steps = self.unsettled(), all(flow.steps for flow in self._flows)
        details = {x: self._detail(f, x, has_steps) for f in self._flows for x in f.layers}
        finer = [each for group in groups for each in _grouped(group, details.get)]
        even = [[g for g in level if len(g[0]) == len(g[1])] for level in (groups, finer)]
        for level in even:
            yield [pair for group in level for pair in self._in_order(group)]
        groups = even[0] + even[1]
        if not (groups and has_steps):
            return
        fine, coarse = (self._surroundings(is_fine=each) for each in (True, False))
        for signs in (fine, fine[:1], fine[1:], coarse, coarse[:1], coarse[1:]):
            keys = {x: tuple(sign[x] for sign in signs) for x in signs[0]}
            tied = [each for group in groups for each in _grouped(group, keys.get)]
            yield _lone(tied)
            if signs is fine and self._is_all_known():
                # Nothing tells such branches apart, so either way round gives the same function.
                yield [(a[0], b[0]) for a, b in tied if len(a) == len(b)][:1]

    def _in_order(self, group: Group) -> Iterable[tuple[Layer, Layer]]:
        if lone := _lone([group]):
            return lone
        ours, theirs = self._flows[0].in_series(group[0]), self._flows[1].in_series(group[1])
        return zip(ours, theirs, strict=True) if ours and theirs else []

    def _is_all_known(self) -> bool:
        return all(step.is_telling for flow in self._flows for step in flow.steps)

    @staticmethod
    def _detail(flow: Flow, layer: Layer, has_steps: bool) -> Hashable:
        """With the steps that take only its output, such as its activation."""
        calls = flow.calls[layer] if has_steps else []
        users = (user for step in calls for user, _ in flow.users[step])
        after = {user.op for user in users if len(user.inputs) == 1 and not user.layer}
        return layer.detail, frozenset(step.op for step in calls), frozenset(after)

    def _surroundings(
        self, *, is_fine: bool, with_shapes: bool = True
    ) -> tuple[dict[Layer, int], dict[Layer, int]]:
        """For each layer, a hash of all that is before it, and one of all that is after it.

        Unless it ``is_fine``, the steps without weights do not count.
        """
        numbers = {layer: i for i, pair in enumerate(self.pairs.items()) for layer in pair}

        def label(step: Step) -> Hashable:
            if step.layer:
                return with_shapes and step.layer.shapes, is_fine and step.op
            return step.op if step.is_telling else "?"

        def hashes(
            steps: Iterable[Step], next_to: Callable[[Step], list[tuple[Step, int]]]
        ) -> Mapping[Step, frozenset[int]]:
            found: dict[Step, frozenset[int]] = {}
            for step in steps:
                near = [(found[each], position) for each, position in next_to(step)]
                if step.layer and step.layer in numbers:
                    found[step] = frozenset([numbers[step.layer]])
                elif is_fine:
                    found[step] = frozenset([hash((label(step), *sorted(map(hash, near))))])
                else:
                    merged = frozenset[int]().union(*(each for each, _ in near))
                    is_passed_over = near and not step.layer
                    own = frozenset([hash((label(step), merged))])
                    found[step] = merged if is_passed_over else own
            return found

        above: dict[Layer, int] = {}
        below: dict[Layer, int] = {}
        for flow in self._flows:
            up = hashes(flow.steps, flow.inputs_of)
            down = hashes(reversed(flow.steps), flow.users.__getitem__)
            for layer in filter(flow.calls.get, flow.layers):
                above[layer] = hash(frozenset(up[step] for step in flow.calls[layer]))
                below[layer] = hash(frozenset(down[step] for step in flow.calls[layer]))
        return above, below


def _grouped(group: Group, key: Callable[[Layer], Hashable]) -> list[Group]:
    """Those with a layer on each side. A key of None says nothing."""
    found: defaultdict[Hashable, Group] = defaultdict(lambda: ([], []))
    for side, layers in enumerate(group):
        for layer in layers:
            found[key(layer)][side].append(layer)
    return [each for shared, each in found.items() if shared is not None and all(each)]


def _lone(groups: Iterable[Group]) -> list[tuple[Layer, Layer]]:
    return [(ours[0], theirs[0]) for ours, theirs in groups if len(ours) == len(theirs) == 1]
