"""Finding which weight of one checkpoint is which of another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.porting.matching import as_rules
from ckptcodec.porting.matching.as_rules import Folded
from ckptcodec.porting.matching.pairing import COPY, Pairer, TensorPair
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.variables import keys
from ckptcodec.variables.table import Filter, Globs, Variables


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

    @property
    def ok(self) -> bool:
        """Whether every weight on both sides is paired by value, which proves a port."""
        is_all_paired = not (self.unmatched_source or self.unmatched_target)
        return is_all_paired and all(pair.evidence == "value" for pair in self.pairs)


def match(
    source: Tensors,
    target: Tensors,
    *,
    exclude: Globs = None,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> MatchReport:
    """Pair the weights of two checkpoints or mappings: by value, by name, and then by shape.

    ``exclude`` has globs of tensors to leave out. The report has the pairs, and rules for them.
    """
    with opened(source, storage_options) as old, opened(target, storage_options) as new:
        return match_sets(old, new, exclude, progress)[0]


def match_sets(
    source: TensorSet, target: TensorSet, exclude: Globs, progress: Progress | None
) -> tuple[MatchReport, list[Folded]]:
    """With the pairs that each rule stands for."""
    wanted = set(Filter(exclude=exclude).select(source, target))
    (sources, source_labels), (targets, target_labels) = (
        _weights(side, wanted) for side in (source, target)
    )
    size = sum(tensor.nbytes for side in (sources, targets) for tensor in side.values())
    with Meter(progress, size).part(size) as meter:  # which counts each tensor's first reading
        sources, targets = ({k: meter.watch(t) for k, t in s.items()} for s in (sources, targets))
        options = RunOptions(threads=source.threads or target.threads)
        pairer = Pairer(sources, targets, (source_labels, target_labels), options)
        ambiguous = pairer.run()

    pairs = sorted(pairer.pairs, key=lambda pair: (COPY in pair.notes, pair.source))
    folded = as_rules.fold(as_rules.one_to_one(pairs), source)
    report = MatchReport(
        pairs=pairs,
        unmatched_source={name: sources[name].shape for name in pairer.free_sources},
        unmatched_target={name: targets[name].shape for name in pairer.free_targets},
        ambiguous=[{"sources": ours, "targets": theirs} for ours, theirs in ambiguous],
        rules=[*(each.rule for each in folded), dict(as_rules.REST)],
    )
    return report, folded


def _weights(tensors: TensorSet, wanted: set[str]) -> tuple[dict[str, LazyTensor], dict[str, str]]:
    """And the name to know each by: its label, if that names its layer too."""
    table = Variables.of(tensors)
    weights = {key: tensors[key] for key in table.weights() if key in wanted}
    if not weights:
        file = str(tensors.path) if tensors.path else None
        raise InvalidArgumentError("there are no weights to match", file=file)
    for tensor in weights.values():
        tensor.require_available()
    labels = table.labels_among(weights).items()
    return weights, {k: (n if "/" in n else keys.path_of(k)).removesuffix(":0") for k, n in labels}
