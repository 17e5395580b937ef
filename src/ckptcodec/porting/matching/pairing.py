"""Pairing single weights: by their values first, and what is left by its shapes and names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import cast

from ckptcodec.core import folding
from ckptcodec.core.regions import Shape
from ckptcodec.porting.layers.flow import Flow, Layer
from ckptcodec.porting.layers.partners import is_default_name
from ckptcodec.porting.layers.ports import Port
from ckptcodec.porting.layers.torch_layers import RECURRENT, TorchLayer
from ckptcodec.porting.matching import values
from ckptcodec.porting.matching.choosing import Chooser
from ckptcodec.porting.matching.layouts import Layouts
from ckptcodec.porting.matching.links import COPY, Evidence, Group, Links
from ckptcodec.porting.matching.reshaping import Reshaper
from ckptcodec.porting.matching.values import Candidates, Order, Values

_PASSES = 2  # what the first pairs gives the second more neighbours to go by
_UNKNOWN_GATES = "nothing tells the order of this cell's gates in the source"
_NO_SERIES = "only numbers tell these layers apart, and they do not run in the order of those"


class Pairer:
    """It adds to ``links``, which may have whole layers already."""

    def __init__(self, links: Links, found: Values, chooser: Chooser) -> None:
        self._links, self._values, self._chooser = links, found, chooser
        self._sources, self._targets = links.sources, links.targets
        self.free_sources, self.free_targets = links.free_sources, links.free_targets
        #: With the order of the axes, if the values tell it.
        self._pairs: list[tuple[str, str, Evidence, list[str], Order | None]] = []
        for port, _, _ in links.found:
            if port.sources:
                chooser.note_pair(port.sources[0], port.targets[0])

    def run(self, lots: list[Candidates], flow: Flow, modelled: set[str]) -> None:
        """Each stage gives the next more neighbours to go by.

        ``flow`` is the target's, and ``modelled`` the keys of the layers of the source's model.
        """
        contested = []
        for lot in lots:
            if not all(self._free(lot)):
                self._add_copies(lot)
            elif len(lot.sources) == len(lot.targets) == 1 and not lot.is_constant:
                self._add_equal(lot.sources[0], lot.targets[0], lot, [])
            else:
                contested.append(lot)
        reserved = {key for lot in contested for key in lot.sources}
        has_equals = not all(lot.is_constant for lot in lots)
        Reshaper(self._links, self._values).run(reserved, has_equals=has_equals)

        for sources, targets in self._by_shape(contested):
            if len(values.lengths(self._sources[sources[0]].shape)) > 1:
                self._add_alike(sources, targets)
        contested = self._without_misplaced_constants(contested)
        for lot in contested * _PASSES:
            for source, target, reason in self._chooser.choose(
                *self._free(lot), by_roles=lot.is_constant
            ):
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
        self._links.ambiguous += ambiguous + self._by_shape(unsettled)
        ports = (link.port for link in self._links.found)
        pairs = [
            (p.sources[0], p.targets[0]) for p in ports if len(p.sources) == len(p.targets) == 1
        ]
        pairs += (each[:2] for each in self._pairs)
        layers = cast("list[TorchLayer]", flow.layers)
        self._link(Layouts(self._links, pairs, layers, modelled), _out_of_order(flow, layers))

    def _link(self, layouts: Layouts, out_of_order: set[str]) -> None:
        """Give each pair its order of axes, or free it again if nothing settles that."""
        self._note_surprises()
        for source, target, evidence, notes, order in self._pairs:
            if order is not None:
                port = layouts.port(source, target, order)
                self._links.add(port, evidence, notes + self._doubts(layouts, port, order))
                continue
            ports, why = layouts.candidates(source, target)
            label = self._links.labels[0][source]
            is_guess = len(ports) > 1
            if RECURRENT.fullmatch(target) and not RECURRENT.fullmatch(source):
                is_guess, why = True, _UNKNOWN_GATES
            elif target in out_of_order and _is_only_numbered(label):
                is_guess, why = True, _NO_SERIES
            if evidence == "value" or not is_guess:
                self._links.add(ports[-1], evidence, notes)
            else:
                self.free_sources[source] = self.free_targets[target] = None
                self._links.leave_open(why, *ports)

    def _doubts(self, layouts: Layouts, port: Port, order: Order) -> list[str]:
        """Of a pair that is equal in one order of axes."""
        (source,), (target,) = port.sources, port.targets
        if fault := layouts.fault(source, target, order):
            self._links.wrong.setdefault(target, fault)
        reordered = layouts.after_a_flatten(source, target, order)
        if reordered and target not in self._links.wrong:
            self._links.wrong[target] = (
                "it seems to be next to a flatten, and its features are not reordered for "
                "channels first; with the source's model, or the module itself, this is certain"
            )
        usual = [layouts.port(source, target, each) for each in layouts.orders(source, target)]
        is_odd = not port.steps and len(usual) == 1 and usual[0].steps
        return ["not transposed, as a kernel usually is"] if is_odd else []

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
        for key, name, evidence, notes, _ in self._pairs:
            if evidence != "value":
                continue
            source, target = ours.gist(key), theirs.gist(name)
            are_two_kinds = len(kinds & {source[0][-1:], target[0][-1:]}) == 2  # a weight, a bias
            if are_two_kinds or (source != target and source in new and target in old):
                notes.append("their names suggest other partners")

    def _free(self, lot: Candidates) -> Group:
        """A constant is too little evidence for a weight that is withheld."""
        ours, theirs = self._links.withheld if lot.is_constant else ((), ())
        return (
            [name for name in lot.sources if name in self.free_sources and name not in ours],
            [name for name in lot.targets if name in self.free_targets and name not in theirs],
        )

    def _by_shape(self, reserved: list[Candidates]) -> list[Group]:
        """The free tensors, but for those that have equals."""
        groups: defaultdict[Shape, Group] = defaultdict(lambda: ([], []))
        for side, free, tensors in (
            (0, self.free_sources, self._sources),
            (1, self.free_targets, self._targets),
        ):
            with_equals = {name for lot in reserved for name in (lot.sources, lot.targets)[side]}
            with_equals |= self._links.withheld[side]
            for name in free:
                if name not in with_equals:
                    groups[values.lengths(tensors[name].shape)][side].append(name)
        return [group for group in groups.values() if all(group)]

    def _add_equal(self, source: str, target: str, lot: Candidates, notes: list[str]) -> None:
        order = self._values.order_of(source, target, lot.rounding)
        if order is None:
            return
        notes = notes + lot.rounding.notes()
        self._add(source, target, "value", notes, None if lot.is_constant else order)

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
            notes = [f"by {reason}"] if reason in ("neighbours", "order") else []
            evidence: Evidence = "name" if reason in ("neighbours", "name") else "shape"
            self._add(source, target, evidence, notes, None)

    def _add(
        self, source: str, target: str, evidence: Evidence, notes: list[str], order: Order | None
    ) -> None:
        self._pairs.append((source, target, evidence, notes, order))
        self.free_sources.pop(source, None)
        self.free_targets.pop(target, None)
        self._chooser.note_pair(source, target)


def _is_only_numbered(label: str) -> bool:
    """Such as dense_1/kernel, Variable_3 or W2."""
    scope = label.rpartition("/")[0]
    return (
        is_default_name(scope.rpartition("/")[2])
        if scope
        else label[-1:].isdigit() or is_default_name(label)
    )


def _out_of_order(flow: Flow, layers: list[TorchLayer]) -> set[str]:
    """The tensors of like layers that a trace shows side by side, or in another order."""
    alike = defaultdict(list)
    for layer in layers if flow.steps else ():
        alike[layer.shapes, folding.outline(layer.name)].append(layer)
    found: set[str] = set()
    for group in (each for each in alike.values() if len(each) > 1):
        by_number: list[Layer] = sorted(group, key=lambda x: [*map(int, folding.numbers(x.name))])
        if flow.in_series(by_number) != by_number:
            found.update(name for layer in group for name in layer.names.values())
    return found
