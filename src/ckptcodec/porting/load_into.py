"""Filling a Keras 3 model or a PyTorch module from a checkpoint."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass

from ckptcodec.core import dtypes, folding, parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CheckpointError, add_location, refusal
from ckptcodec.porting.layers.stored import labels_of
from ckptcodec.porting.live.base import LiveModel, Pairing, Source, Weight
from ckptcodec.porting.live.keras3 import KerasModel
from ckptcodec.porting.live.pytorch import TorchModel
from ckptcodec.porting.matching.as_rules import REST
from ckptcodec.porting.model_weights import weights_to_export
from ckptcodec.rules import reading
from ckptcodec.rules.reading import Rules
from ckptcodec.rules.rule import RuleSet
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tensors import arrays
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.transform.loading import planned
from ckptcodec.variables.table import Variables

_PARTS = ("bias", "biases", "beta", "gamma", "moving_mean", "moving_variance")


@dataclass(frozen=True)
class LoadReport:
    #: The key of the tensor that each of the model's weights was given.
    loaded: dict[str, str]
    #: The model's weights that the checkpoint has nothing for.
    missing: list[str]
    #: The checkpoint's weights that the model has no place for.
    unexpected: list[str]
    #: By the model's names, how each tensor of another shape or kind differs, and how each layer
    #: or output computes something else than the checkpoint's model.
    mismatched: dict[str, str]
    #: Why some of the missing weights have no tensor, though the checkpoint may have theirs.
    unsettled: dict[str, str]

    @property
    def ok(self) -> bool:
        return not (self.missing or self.unexpected or self.mismatched)


def load_into(
    model: object,
    source: Tensors,
    rules: Rules | None = None,
    strict: bool = True,
    *,
    ema: bool = False,
    storage_options: StorageOptions = None,
) -> LoadReport:
    """Fill a Keras 3 model or a ``torch.nn.Module`` from a checkpoint or a mapping.

    A module's weights are paired by name, after ``rules``, and a Keras model's by how its
    layers are connected. ``ema`` loads each weight's moving average in its place.
    With ``strict``, anything missing, unexpected or mismatched is an error. All values are read and
    checked before the first is assigned, so an error leaves the model as it was.
    """
    live = _live(model)
    rule_set = reading.read_if_given(rules, False, storage_options)
    with opened(source, storage_options) as given:
        stored = weights_to_export(given, None, ema=ema)
        ruled, ignored = _after_rules(stored, rule_set, keeps_graph=live.follows_graph)
        pairing, tensors = live.pair(ruled), ruled.tensors
        report = _report(live, pairing, ruled, ignored)
        if strict and not report.ok:
            summary = "the checkpoint does not fit the model, which is untouched"
            raise refusal(summary, list(_reasons(report)), str(given.path) if given.path else None)

        def read(name: str, threads: int) -> Array:
            key, weight = report.loaded[name], pairing.weights[name]
            return _values(key, weight.converted or tensors[key], weight.dtype)

        sizes = [tensors[key].nbytes for key in report.loaded.values()]
        threads = parallel.thread_count(given.threads)
        values = parallel.parallel_map(read, list(report.loaded), sizes, threads)
    live.assign(dict(zip(report.loaded, values, strict=True)))
    return report


def _live(model: object) -> LiveModel:
    """Keras comes first: on its PyTorch back end, a layer is a module too."""
    keras, torch = sys.modules.get("keras"), sys.modules.get("torch")
    if isinstance(model, getattr(keras, "Layer", ())):
        return KerasModel(model, keras)
    if torch is not None and isinstance(model, torch.nn.Module):
        return TorchModel(model, torch)
    kind = f"{type(model).__module__}.{type(model).__name__}"
    raise TypeError(f"the model must be of Keras 3 or a torch.nn.Module, not a {kind}")


def _after_rules(
    given: TensorSet, rules: RuleSet | None, *, keeps_graph: bool
) -> tuple[Source, set[str]]:
    """The tensors, and those of their names that are not weights."""
    others = given.keys() - Variables.of(given).weights()
    if rules is None:
        return Source(given, given), others
    plan = planned(given, rules, keeps_graph=keeps_graph)
    made = (a.targets for a in plan.applications if a.sources and others.issuperset(a.sources))
    applications = {name: each for each in plan.applications for name in each.targets}
    source = Source(given, plan.tensors(), applications, _ends_as_match_does(rules))
    return source, (others & plan.names.keys()).union(*made)


def _ends_as_match_does(rules: RuleSet) -> bool:
    """Whether the last rule drops all that is left, so that nobody has chosen what goes."""
    last = rules.rules[-1] if rules.rules else None
    return bool(last and last.drops and last.is_optional and last.sources[0].text == REST["from"])


def _report(live: LiveModel, pairing: Pairing, source: Source, ignored: set[str]) -> LoadReport:
    tensors = source.tensors
    loaded, missing, mismatched = {}, [], {}
    for name, weight in pairing.weights.items():
        if weight.key is None:
            missing += [] if weight.is_optional else [name]
        elif difference := _difference(weight.converted or tensors[weight.key], weight):
            mismatched[name] = difference
        else:
            loaded[name] = weight.key
    placed = {weight.key for weight in pairing.weights.values()}
    unexpected = tensors.keys() - placed - ignored - pairing.spare
    findings = live.check(source, loaded)
    if source.is_matched:
        unexpected |= _lost(source, findings.needed)
    unsettled = live.explain(source, missing) if missing else {}
    mismatched |= findings.differences
    return LoadReport(loaded, missing, sorted(unexpected), mismatched, unsettled)


def _lost(source: Source, needed: Set[str]) -> set[str]:
    """The dropped weights that what is kept depends on: by the model, or as parts of its layers."""
    kept = {key for name in source.tensors for key in source.origins(name)}
    labels = labels_of(source.stored, Variables.of(source.stored).weights())
    parts = {key: label.rpartition("/") for key, label in labels.items()}
    scopes = {parts[key][0] for key in kept & parts.keys()} - {""}
    siblings = {
        key for key, (scope, _, last) in parts.items() if scope in scopes and last in _PARTS
    }
    return (siblings | set(needed)) - kept


def _difference(tensor: LazyTensor, weight: Weight) -> str | None:
    if tensor.shape != weight.shape:
        is_transposed = sorted(tensor.shape) == sorted(weight.shape)
        hint = ", so it needs a rule with rearrange" if is_transposed else ""
        return f"{list(tensor.shape)} in the checkpoint but {list(weight.shape)} in the model{hint}"
    kinds = {tensor.dtype.kind, dtypes.BY_NAME.get(weight.dtype, dtypes.unknown(weight.dtype)).kind}
    if "unknown" in kinds or (len(kinds) > 1 and kinds != {"int", "uint"}):
        return f"{tensor.dtype.name} in the checkpoint but {weight.dtype} in the model"
    return None


def _reasons(report: LoadReport) -> Iterator[str]:
    if report.missing:
        yield f"missing: {folding.listed(report.missing)}"
    if report.unexpected:
        yield f"unexpected: {folding.listed(report.unexpected)}"
    for verdict, reasons in (("mismatched", report.mismatched), ("unsettled", report.unsettled)):
        alike = defaultdict(list)
        for name, reason in reasons.items():
            alike[reason].append(name)
        yield from (f"{verdict}: {folding.listed(names)}: {why}" for why, names in alike.items())
    if report.mismatched and not (report.missing or report.unexpected):
        yield "if the model is meant to differ, strict=False loads the weights that fit"
    if report.missing and report.unexpected and not report.unsettled:
        yield "ckptcodec.match can find rules for other names; strict=False loads what fits"


def _values(key: str, tensor: LazyTensor, dtype: str) -> Array:
    try:
        values, _ = arrays.prepare(tensor.read_all(), dtype)
    except CheckpointError as error:
        add_location(error, tensor=key)
        raise
    return np.require(values, dtypes.BY_NAME[dtype].numpy, ["C", "WRITEABLE"])
