"""Pairing whole layers, of a stored model or stored recurrent cells, with PyTorch's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from ckptcodec.core import folding
from ckptcodec.porting.layers.equality import equal_targets
from ckptcodec.porting.layers.flow import Flow
from ckptcodec.porting.layers.partners import Partners
from ckptcodec.porting.layers.ports import Port
from ckptcodec.porting.layers.stored import StoredFlow, StoredLayer
from ckptcodec.porting.layers.torch_layers import RECURRENT, TorchLayer
from ckptcodec.porting.matching.choosing import Chooser
from ckptcodec.porting.matching.links import Links
from ckptcodec.porting.matching.values import Candidates

_EXPORT = "`ckpt-inspect export --to torch` writes a module that has such a cell"
_UNLESS_PERMUTED = "if forward puts the channels last, give match the module itself"


def pair_layers(
    links: Links, ours: StoredFlow, theirs: Flow, lots: Sequence[Candidates], chooser: Chooser
) -> None:
    """``lots`` are the tensors that have the same values, in any order."""
    equals = {key: lot.targets for lot in lots if not lot.is_constant for key in lot.sources}
    partners = Partners(ours, theirs)
    partners.by_own_names(of_any_shape=False)
    partners.by_structure()
    while _by_values(partners, equals) or _by_names(partners, chooser):
        partners.by_structure()
    for stored, live in cast("dict[StoredLayer, TorchLayer]", partners.pairs).items():
        _add(links, stored, live, equals)
    for group in partners.unsettled():
        stored_ones, live_ones = _typed(group)
        keys = [key for layer in stored_ones for key in layer.keys]
        names = [name for layer in live_ones for name in layer.names.values()]
        links.withhold(keys, names)
        links.ambiguous.append((keys, names))
    # By their shapes alone, a cell's weights would pair with their gates in the wrong order.
    if cells := [layer for layer in ours.stored if layer.cell]:
        names = [name for name in links.free_targets if RECURRENT.fullmatch(name)]
        keys = [key for layer in cells for key in layer.keys] if names else []
        links.withhold(keys, names)


def _typed(group: object) -> tuple[list[StoredLayer], list[TorchLayer]]:
    return cast("tuple[list[StoredLayer], list[TorchLayer]]", group)


def _main(layer: TorchLayer) -> str:
    return next(iter(layer.names.values()))


def _by_values(partners: Partners, equals: dict[str, list[str]]) -> bool:
    pairs = []
    for ours, theirs in map(_typed, partners.unsettled()):
        by_name = {_main(layer): layer for layer in theirs}
        for layer in ours:
            found = [by_name[name] for name in equals.get(layer.keys[0], ()) if name in by_name]
            pairs += [(layer, found[0])] if len(found) == 1 else []
    return partners.add(pairs)


def _by_names(partners: Partners, chooser: Chooser) -> bool:
    """Not by default names, whose numbers say nothing of where a branch leads."""
    for stored, live in cast("dict[StoredLayer, TorchLayer]", partners.pairs).items():
        chooser.note_pair(stored.keys[0], _main(live))
    pairs = []
    for ours, theirs in map(_typed, partners.unsettled()):
        by_key, by_name = {each.keys[0]: each for each in ours}, {_main(x): x for x in theirs}
        for key, name, reason in chooser.choose(by_key, by_name, by_roles=False):
            stored, live = by_key[key], by_name[name]
            if reason in ("name", "neighbours") and stored.own_name and live.own_name:
                pairs.append((stored, live))
    return partners.add(pairs)


def _add(links: Links, stored: StoredLayer, live: TorchLayer, equals: dict[str, list[str]]) -> None:
    names = list(live.names.values())
    if stored.cell and stored.cell.lack:
        why = f"PyTorch lacks the cell of {stored.name!r}: {stored.cell.lack}; {_EXPORT}"
        links.withhold(stored.keys, names, why)
        links.wrong |= dict.fromkeys(names, why)
        return
    ports = [port for port in stored.ports(live) if links.is_free(port)]
    links.withhold(stored.keys, names)
    equal = equal_targets(ports, live, links.sources, links.targets)
    is_ported = all(set(port.targets) <= equal.keys() for port in ports if port.sources)
    for port in ports:
        if set(port.targets) <= equal.keys():
            links.add(port, "value", equal[port.targets[0]])
        elif port.doubt:
            layouts = (replace(live, rows_first=b, columns_first=b) for b in (True, False))
            ways = [p for each in layouts for p in stored.ports(each) if p.targets == port.targets]
            links.leave_open(port.doubt, *(ways if ways[0].steps != ways[1].steps else [port]))
        else:
            links.add(port, "layer")
            if fault := _fault(port, stored, live, equals, is_ported=is_ported):
                links.wrong[port.targets[0]] = fault


def _fault(
    port: Port,
    layer: StoredLayer,
    live: TorchLayer,
    equals: dict[str, list[str]],
    *,
    is_ported: bool,
) -> str | None:
    """Why a tensor's values are wrong, if they are more than another model's."""
    if not port.sources:
        value = port.steps["create"]["value"]
        return f"the source has no such weight, so it has to be {value}" if is_ported else None
    holders = equals.get(port.sources[0], [])
    if port.targets[0] not in holders:
        return f"its values are in {folding.listed(holders)}" if holders else None
    if "reorder" in port.steps or "add" in port.steps:
        return "its gates are not as PyTorch has them"
    if "channels" in str(port.steps.get("sizes")):
        why = "its features are an image's pixels, and are not reordered for channels first"
        return why if live.is_traced else f"{why}; {_UNLESS_PERMUTED}"
    is_square = layer.kind == "Dense" and "rearrange" in port.steps
    return "it is not transposed" if is_square else "its axes are not in PyTorch's order"
