"""Pairing weights: by their values first, and what is left by its shapes and names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ckptcodec.core.regions import Shape
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.porting.matching import values
from ckptcodec.porting.matching.choosing import Chooser, Group, Names
from ckptcodec.porting.matching.values import Candidates, Order, Side, Values
from ckptcodec.tensors.lazy import LazyTensor

COPY = "one of several copies"

_PASSES = 2  # what the first pairs gives the second more neighbours to go by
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
            if len(values.lengths(self._sources[sources[0]].shape)) > 1:
                self._add_alike(sources, targets)
        contested = self._without_misplaced_constants(contested)
        for lot in contested * _PASSES:
            for source, target, reason in self._chooser.choose(*self._free(lot)):
                has_rivals = len(lot.sources) + len(lot.targets) > 2
                self._add_equal(source, target, lot, [f"settled by {reason}"] if has_rivals else [])
        for lot in contested:
            self._add_copies(lot)

        unsettled = [lot for lot in contested if all(self._free(lot))]
        ambiguous = list(map(self._free, unsettled))
        for lot in unsettled:
            self._add_interchangeable(lot)
        for _ in range(_PASSES):
            for sources, targets in self._by_shape(unsettled):
                self._add_alike(sources, targets)
        self._note_surprises()
        return ambiguous + self._by_shape(unsettled)

    def _without_misplaced_constants(self, lots: list[Candidates]) -> list[Candidates]:
        """Zeros are no evidence where a tensor's own layer has only a partner that has no equal."""

        def old(key: str) -> object:
            return self._chooser.source.neighbours(key), values.lengths(self._sources[key].shape)

        def new(key: str) -> object:
            return self._chooser.target.neighbours(key), values.lengths(self._targets[key].shape)

        lone_sources = set(self.free_sources).difference(*(lot.sources for lot in lots))
        lone_targets = set(self.free_targets).difference(*(lot.targets for lot in lots))
        in_source = {old(key) for key in lone_sources if self._chooser.source.neighbours(key)}
        in_target = {new(key) for key in lone_targets if self._chooser.target.neighbours(key)}
        kept = []
        for lot in lots:
            if lot.is_constant:
                here, there = set(map(old, lot.sources)), set(map(new, lot.targets))
                sources = [k for k in lot.sources if old(k) in there or old(k) not in in_target]
                targets = [k for k in lot.targets if new(k) in here or new(k) not in in_source]
                lot = lot._replace(sources=sources, targets=targets)
            kept += [lot] if lot.sources and lot.targets else []
        return kept

    def _note_surprises(self) -> None:
        """Equal values show that a weight is there, but not that it is in the right place."""
        ours, theirs = self._chooser.source, self._chooser.target
        old, new = set(map(ours.gist, self._sources)), set(map(theirs.gist, self._targets))
        kinds = {words[-1:] for words, _ in old} & {words[-1:] for words, _ in new}
        for pair in self.pairs:
            if pair.evidence != "value":
                continue
            source, target = ours.gist(pair.source), theirs.gist(pair.target)
            are_two_kinds = len(kinds & {source[0][-1:], target[0][-1:]}) == 2  # a weight, a bias
            if are_two_kinds or (source != target and source in new and target in old):
                pair.notes.append("their names suggest other partners")
            order, doubts = self._likeliest_order(pair.source, pair.target)
            if doubts and not pair.rearrange and self._pattern(pair.source, pair.target, order):
                pair.notes.append("not transposed, as a kernel usually is")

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
                    groups[values.lengths(tensors[name].shape)][side].append(name)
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

    def _add_interchangeable(self, lot: Candidates) -> None:
        """If there are as many on each side, any pairing gives the same values."""
        sources, targets = self._free(lot)
        if len(sources) == len(targets):
            sources.sort(key=self._chooser.source.rank)
            targets.sort(key=self._chooser.target.rank)
            for source, target in zip(sources, targets, strict=True):
                self._add_equal(source, target, lot, ["ambiguous, but all the same"])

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
            notes += [f"by {reason}"] if reason in ("neighbours", "order") else []
            is_by_name = reason in ("neighbours", "name")
            pattern = self._pattern(source, target, order)
            self._add(TensorPair(source, target, "name" if is_by_name else "shape", pattern, notes))

    def _add(self, pair: TensorPair) -> None:
        self.pairs.append(pair)
        self.free_sources.pop(pair.source, None)
        self.free_targets.pop(pair.target, None)
        self._chooser.note_pair(pair.source, pair.target)

    def _likeliest_order(self, source: str, target: str) -> tuple[Order, list[str]]:
        """Where no values tell it, with a note if the shapes don't either."""
        old, new = self._sources[source].shape, self._targets[target].shape
        first, *others = values.orders(old, new)
        if not others:
            return first, []
        ours, theirs = self._labels[0][source], self._labels[1][target]
        order = None
        if ours.endswith(_KERNELS) and theirs.endswith("weight"):
            order = values.conventional(old, new)
        elif ours.endswith("weight") and theirs.endswith(_KERNELS):
            order = (back := values.conventional(new, old)) and values.inverse(back)
        return order or first, ["the order of its equal axes is assumed"]

    def _pattern(self, source: str, target: str, order: Order) -> str | None:
        return values.pattern(self._sources[source].shape, self._targets[target].shape, order)
