"""Pairing weights: by their values first, and what is left by its shapes and names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ckptcodec.core.regions import Shape
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.porting.matching import axes
from ckptcodec.porting.matching.axes import Order
from ckptcodec.porting.matching.names import Chooser, Names
from ckptcodec.porting.matching.values import Candidates, Side, Values
from ckptcodec.tensors.lazy import LazyTensor

#: Sources and targets of which any might go with any.
Group = tuple[list[str], list[str]]

COPY = "one of several copies"

_KERNELS = ("kernel", "weights")


@dataclass(frozen=True)
class TensorPair:
    source: str
    target: str
    #: "value": they are equal. "name": their shapes fit and their names or neighbours agree.
    #: "shape": no other is left that has a shape like theirs.
    evidence: Literal["value", "name", "shape"]
    #: The einops pattern from the source to the target, if one is needed.
    rearrange: str | None
    #: What else there is to know, in words.
    notes: list[str]


class Pairer:
    """``labels`` has, for each side, the names to go by."""

    def __init__(
        self,
        sources: Mapping[str, LazyTensor],
        targets: Mapping[str, LazyTensor],
        labels: tuple[Mapping[str, str], Mapping[str, str]],
        options: RunOptions,
    ) -> None:
        self._sources, self._targets, self._labels = sources, targets, labels
        self._values = Values(Side(sources), Side(targets), options)
        self._chooser = Chooser(Names(labels[0]), Names(labels[1]))
        self.pairs: list[TensorPair] = []
        self.free_sources, self.free_targets = dict.fromkeys(sources), dict.fromkeys(targets)

    def run(self) -> list[Group]:
        """Returns those that are ambiguous. Each stage gives the next more neighbours to go by."""
        contested = []
        for lot in self._values.candidates():
            if len(lot.sources) == len(lot.targets) == 1 and not lot.is_constant:
                self._add_equal(lot.sources[0], lot.targets[0], lot, [])
            else:
                contested.append(lot)

        for sources, targets in self._by_shape(contested):
            if len(axes.lengths(self._sources[sources[0]].shape)) > 1:
                self._add_alike(sources, targets)
        for lot in contested * 2:
            for source, target, reason in self._chooser.choose(*self._free(lot)):
                has_rivals = reason and len(lot.sources) + len(lot.targets) > 2
                self._add_equal(source, target, lot, [f"settled by {reason}"] if has_rivals else [])
        for lot in contested:
            self._add_copies(lot)

        unsettled = [lot for lot in contested if all(self._free(lot))]
        for _ in range(2):
            for sources, targets in self._by_shape(unsettled):
                self._add_alike(sources, targets)
        return [*map(self._free, unsettled), *self._by_shape(unsettled)]

    def _free(self, lot: Candidates) -> Group:
        return (
            [name for name in lot.sources if name in self.free_sources],
            [name for name in lot.targets if name in self.free_targets],
        )

    def _by_shape(self, reserved: list[Candidates]) -> list[Group]:
        """The free tensors, but for those that have equals."""
        groups: defaultdict[Shape, Group] = defaultdict(lambda: ([], []))
        for side, free, tensors in (
            (0, self.free_sources, self._sources),
            (1, self.free_targets, self._targets),
        ):
            with_equals = {name for lot in reserved for name in (lot.sources, lot.targets)[side]}
            for name in free:
                if name not in with_equals:
                    groups[axes.lengths(tensors[name].shape)][side].append(name)
        return [group for group in groups.values() if all(group)]

    def _add_equal(self, source: str, target: str, lot: Candidates, notes: list[str]) -> None:
        order = self._values.order_of(source, target, lot.rounding)
        if order is None:
            return
        if lot.is_constant:  # any order fits
            order, more = self._likeliest_order(source, target)
            notes = [*notes, *more]
        for side, dtype in lot.rounding._asdict().items():
            notes += [f"the {side} rounded to {dtype.name}"] if dtype else []
        self._add(TensorPair(source, target, "value", self._pattern(source, target, order), notes))

    def _add_copies(self, lot: Candidates) -> None:
        """A tied weight may be stored once on one side and twice on the other."""
        sources, targets = self._free(lot)
        if lot.is_constant or (sources and targets and min(len(lot.sources), len(lot.targets)) > 1):
            return
        for target in targets:
            self._add_equal(lot.sources[0], target, lot, [COPY])
        for source in self._free(lot)[0]:
            self._add_equal(source, lot.targets[0], lot, [COPY])

    def _add_alike(self, sources: Iterable[str], targets: Iterable[str]) -> None:
        for source, target, reason in self._chooser.choose(sources, targets):
            order, notes = self._likeliest_order(source, target)
            notes += ["by its neighbours"] if reason == "neighbours" else []
            pattern = self._pattern(source, target, order)
            self._add(TensorPair(source, target, "name" if reason else "shape", pattern, notes))

    def _add(self, pair: TensorPair) -> None:
        self.pairs.append(pair)
        self.free_sources.pop(pair.source, None)
        self.free_targets.pop(pair.target, None)
        self._chooser.note_pair(pair.source, pair.target)

    def _likeliest_order(self, source: str, target: str) -> tuple[Order, list[str]]:
        """Where no values tell it, with a note if the shapes don't either."""
        old, new = self._sources[source].shape, self._targets[target].shape
        first, *others = axes.orders(old, new)
        if not others:
            return first, []
        ours, theirs = self._labels[0][source], self._labels[1][target]
        order = None
        if ours.endswith(_KERNELS) and theirs.endswith("weight"):
            order = axes.conventional(old, new)
        elif ours.endswith("weight") and theirs.endswith(_KERNELS):
            order = (back := axes.conventional(new, old)) and axes.inverse(back)
        return order or first, ["the order of its equal axes is assumed"]

    def _pattern(self, source: str, target: str, order: Order) -> str | None:
        return axes.pattern(self._sources[source].shape, self._targets[target].shape, order)
