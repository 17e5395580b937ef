"""Filling a Keras 3 model or a PyTorch module from a checkpoint."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from ckptcodec.core import dtypes, folding, parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CheckpointError, add_location, refusal
from ckptcodec.porting.live import trial
from ckptcodec.porting.live.base import LiveModel, Pairing, Runner, Source, Weight
from ckptcodec.porting.live.dropped import still_needed
from ckptcodec.porting.live.keras3 import KerasModel
from ckptcodec.porting.live.pytorch import TorchModel
from ckptcodec.porting.model_weights import weights_to_export
from ckptcodec.rules import reading
from ckptcodec.rules.reading import Rules
from ckptcodec.rules.rule import RuleSet
from ckptcodec.rules.steps import Resize, Value
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tensors import arrays
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.transform.loading import planned
from ckptcodec.variables.table import Variables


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
    #: What a run of both models on random inputs has not compared, and why. None if it has all.
    not_compared: str | None = None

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
    If the checkpoint has its model, both models are run on random inputs and have to agree.
    With ``strict``, anything missing, unexpected or mismatched is an error. All values are read and
    checked before the first is assigned, so an error leaves the model as it was.
    """
    live = _live(model)
    rule_set = reading.read_if_given(rules, False, storage_options)
    with opened(source, storage_options) as given:
        stored = weights_to_export(given, None, ema=ema)
        ruled, ignored = _after_rules(stored, rule_set, live)
        pairing, tensors = live.pair(ruled), ruled.tensors
        report = _report(live, pairing, ruled, ignored)
        if strict:
            _require_fit(report, given)
        types = {name: pairing.weights[name].dtype for name in report.loaded}
        read = partial(_read, pairing=pairing, tensors=tensors, threads=given.threads)
        # The run reads a copy of its own, which a forward may change. 16 bits would hide a mistake.
        precise = {name: "float32" if "float" in each else each for name, each in types.items()}
        verdict = _verdict_of_a_run(report, ruled, lambda: live.runner(read(precise)))
        mismatched = report.mismatched | verdict.differences
        report = replace(report, mismatched=mismatched, not_compared=verdict.gap)
        if strict:
            _require_fit(report, given)
        values = read(types)
    live.assign(values)
    return report


def _require_fit(report: LoadReport, source: TensorSet) -> None:
    if not report.ok:
        summary = "the checkpoint does not fit the model, which is untouched"
        raise refusal(summary, list(_reasons(report)), str(source.path) if source.path else None)


def _verdict_of_a_run(
    report: LoadReport, source: Source, runner: Callable[[], Runner | None]
) -> trial.Verdict:
    if not report.ok:
        return trial.not_run("the checkpoint does not fit the model")
    if not source.model:
        return trial.not_run("the checkpoint has no model")
    for name in report.loaded.values():
        is_new = not source.origins(name) and len(source.tensors[name].shape) > 1
        if is_new or any(isinstance(step, Resize | Value) for step in source.steps(name)):
            return trial.not_run(f"the rules give {name!r} other values")
    origins = {name: source.origins(key) for name, key in report.loaded.items()}
    return trial.compare(source.model, origins, runner())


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
    given: TensorSet, rules: RuleSet | None, live: LiveModel
) -> tuple[Source, set[str]]:
    """The tensors, and those of their names that are not weights."""
    others = given.keys() - Variables.of(given).weights()
    if rules is None:
        return Source(given, given, live.arguments), others
    plan = planned(given, rules, keeps_graph=live.follows_graph)
    made = (a.targets for a in plan.applications if a.sources and others.issuperset(a.sources))
    applications = {name: each for each in plan.applications for name in each.targets}
    source = Source(given, plan.tensors(), live.arguments, rules, applications)
    return source, (others & plan.names.keys()).union(*made)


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
        unexpected |= still_needed(source, findings.needed)
    unsettled = live.explain(source, missing) if missing else {}
    mismatched |= findings.differences
    return LoadReport(loaded, missing, sorted(unexpected), mismatched, unsettled)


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
    if report.unexpected and not report.missing:
        yield "if the model is meant to lack those, drop them with a rule, or pass strict=False"
    if report.missing and report.unexpected and not report.unsettled:
        yield "ckptcodec.match can find rules for other names; strict=False loads what fits"


def _read(
    types: Mapping[str, str], pairing: Pairing, tensors: TensorSet, threads: int | None
) -> dict[str, Array]:
    """``types`` has the weights to read, by the model's names."""
    weights = {name: pairing.weights[name] for name in types}
    lazy = {name: each.converted or tensors[str(each.key)] for name, each in weights.items()}

    def read(name: str, threads: int) -> Array:
        return _values(str(weights[name].key), lazy[name], types[name])

    sizes = [each.nbytes for each in lazy.values()]
    values = parallel.parallel_map(read, list(types), sizes, parallel.thread_count(threads))
    return dict(zip(types, values, strict=True))


def _values(key: str, tensor: LazyTensor, dtype: str) -> Array:
    try:
        values, _ = arrays.prepare(tensor.read_all(), dtype)
    except CheckpointError as error:
        add_location(error, tensor=key)
        raise
    return np.require(values, dtypes.BY_NAME[dtype].numpy, ["C", "WRITEABLE"])
