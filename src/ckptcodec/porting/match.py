"""Finding which weight of one checkpoint is which of another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

from ckptcodec.core import folding
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.porting.layers import torch_flow, torch_layers, torch_modules
from ckptcodec.porting.layers.flow import Flow
from ckptcodec.porting.layers.stored import StoredFlow, labels_of, model_of
from ckptcodec.porting.matching import as_rules
from ckptcodec.porting.matching.as_rules import Folded
from ckptcodec.porting.matching.by_layers import pair_layers
from ckptcodec.porting.matching.choosing import Chooser, Names
from ckptcodec.porting.matching.links import COPY, Link, Links, as_toml
from ckptcodec.porting.matching.pairing import Pairer
from ckptcodec.porting.matching.values import Side, Values
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.variables.table import Filter, Globs, Variables


@dataclass(frozen=True)
class TensorPair:
    """A tensor that is split, or that is joined from others, is in a pair with each part."""

    source: str
    target: str
    #: "value": they are equal. "layer": their layers are partners. "name": their shapes fit and
    #: their names or neighbours agree. "shape": no other is left that has a shape like theirs.
    evidence: Literal["value", "layer", "name", "shape"]
    #: The einops pattern from the source to the target, if one is needed.
    rearrange: str | None
    #: What else there is to know, in words: the rule's other steps, for one.
    notes: list[str]


@dataclass(frozen=True)
class MatchReport:
    pairs: list[TensorPair]
    #: The shapes of the weights that have no partner.
    unmatched_source: dict[str, tuple[int, ...]]
    unmatched_target: dict[str, tuple[int, ...]]
    #: Each has the "sources" and the "targets" between which nothing decides. If they are equal,
    #: and as many, any pairing gives the same values, so they are among the pairs too.
    ambiguous: list[dict[str, list[str]]]
    #: For ``convert``, ``load`` and ``load_into``. The last one drops all that has no partner.
    rules: list[dict[str, Any]]
    #: The targets that the source has no weight for, and that a rule fills with 0 or 1.
    created: list[str]
    #: By target: why it has no rule, though some source may be meant for it.
    unsettled: dict[str, str]
    #: By target: why it is no right port.
    wrong: dict[str, str]

    @property
    def ok(self) -> bool:
        """Whether every weight on both sides is paired by value, which proves a port."""
        is_all_paired = not (self.unmatched_source or self.unmatched_target or self.wrong)
        return is_all_paired and all(pair.evidence == "value" for pair in self.pairs)


def match(
    source: Tensors,
    target: Any,
    *,
    exclude: Globs = None,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> MatchReport:
    """Pair the weights of two checkpoints or mappings: by layer, by value, by name and by shape.

    ``target`` may also be a ``torch.nn.Module``, whose classes and ``forward`` then count too.
    ``exclude`` has globs of tensors to leave out. The report has the pairs, and rules for them.
    """
    module = target if torch_modules.is_module(target) else None
    if module is not None:
        torch_modules.require_values(module)
    tensors = target if module is None else torch_modules.tensors_of(module)
    with opened(source, storage_options) as old, opened(tensors, storage_options) as new:
        return match_sets(old, new, exclude, progress, module)[0]


def match_sets(
    source: TensorSet,
    target: TensorSet,
    exclude: Globs,
    progress: Progress | None,
    module: Any = None,
) -> tuple[MatchReport, list[Folded]]:
    """With the links that each rule stands for. ``module`` is the one that has the target."""
    wanted = set(Filter(exclude=exclude).select(source, target))
    (sources, source_labels), (targets, target_labels) = (
        _weights(side, wanted) for side in (source, target)
    )
    size = sum(tensor.nbytes for side in (sources, targets) for tensor in side.values())
    with Meter(progress, size).part(size) as meter:  # which counts each tensor's first reading
        sources, targets = ({k: meter.watch(t) for k, t in s.items()} for s in (sources, targets))
        links = Links(sources, targets, (source_labels, target_labels))
        _find(links, source, target, module)

    found = sorted(links.found, key=lambda link: (COPY in link.notes, link.port.sources))
    folded = as_rules.fold(found, source)
    ambiguous = [group for group in links.ambiguous if _is_open(links, group[1])]
    for keys_, names in ambiguous:
        why = f"nothing tells which of {folding.listed(keys_)} is meant for it"
        links.unsettled = dict.fromkeys(names, why) | links.unsettled
    report = MatchReport(
        pairs=[pair for link in found for pair in _pairs(link)],
        unmatched_source={name: sources[name].shape for name in sorted(links.free_sources)},
        unmatched_target={name: targets[name].shape for name in sorted(links.free_targets)},
        ambiguous=[{"sources": ours, "targets": theirs} for ours, theirs in ambiguous],
        rules=[*(each.rule for each in folded), dict(as_rules.REST)],
        created=[link.port.targets[0] for link in found if not link.port.sources],
        unsettled={k: why for k, why in links.unsettled.items() if k in links.free_targets},
        wrong=links.wrong,
    )
    return report, folded


def _find(links: Links, source: TensorSet, target: TensorSet, module: Any) -> None:
    options = RunOptions(threads=source.threads or target.threads)
    values = Values(Side(links.sources, options), Side(links.targets, options))
    lots = values.candidates()
    ours = {key: tensor.shape for key, tensor in links.sources.items()}
    theirs = {name: links.targets[name].shape for name in target if name in links.targets}
    chooser = Chooser(Names(links.labels[0], ours), Names(links.labels[1], theirs))
    if module is None:
        layers = torch_layers.layers_of(theirs, None, is_in_order=not target.is_stored)
        flow = Flow(layers)
    else:
        flow, layers = torch_flow.flow_of(module, theirs)
    modelled = set()
    if layers:
        model = model_of(source, torch_modules.arguments_of(module))
        stored = StoredFlow(source, model, links.labels[0], layers)
        pair_layers(links, stored, flow, lots, chooser)
        modelled = {key for layer in stored.stored for key in layer.keys}
    Pairer(links, values, chooser).run(lots, flow, modelled)


def _is_open(links: Links, targets: list[str]) -> bool:
    """Layers that nothing else told apart may have been paired by their values since."""
    return any(name in links.free_targets or name not in links.withheld[1] for name in targets)


def _pairs(link: Link) -> Iterator[TensorPair]:
    steps = dict(link.port.steps)
    pattern = steps.pop("rearrange", None)
    pattern = "; ".join(pattern) if isinstance(pattern, list) else pattern
    notes = link.notes + [f"{key} = {as_toml(value)}" for key, value in steps.items()]
    for source, target in product(link.port.sources, link.port.targets):
        yield TensorPair(source, target, link.evidence, pattern, notes)


def _weights(tensors: TensorSet, wanted: set[str]) -> tuple[dict[str, LazyTensor], dict[str, str]]:
    """And the name to know each by."""
    table = Variables.of(tensors)
    weights = {key: tensors[key] for key in table.weights() if key in wanted}
    if not weights:
        file = str(tensors.path) if tensors.path else None
        raise InvalidArgumentError("there are no weights to match", file=file)
    for tensor in weights.values():
        tensor.require_available()
    return weights, labels_of(tensors, weights)
