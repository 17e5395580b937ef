"""The stored weights of a model that is being exported: which values, and what became of each."""

from __future__ import annotations

from collections.abc import Mapping

from ckptcodec.errors import InvalidArgumentError
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.transform.plan import Plan
from ckptcodec.variables.table import Filter, Globs, Variables


class _WithAverages(TensorSet):
    """The same checkpoint, in which each weight has the values of its moving average."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.source)
        self._plan, self.path, self.keras = plan, plan.source.path, plan.source.keras
        self.default_target = plan.source.default_target

    def __getitem__(self, name: str) -> LazyTensor:
        return self._plan.values_of(name)


def weights_to_export(source: TensorSet, exclude: Globs, *, ema: bool) -> TensorSet:
    """``exclude`` can only choose among a weight's several averages."""
    if exclude and not ema:
        message = "--exclude does not apply: a model keeps the weights that its outputs need"
        raise InvalidArgumentError(message, advice="choose a part of it with --output")
    if not ema:
        return source
    plan = Plan(source, keeps_graph=False)
    plan.select(Filter(exclude=exclude))
    plan.use_averages()
    return _WithAverages(plan)


def left_out(source: TensorSet, written: Mapping[str, str]) -> dict[str, str]:
    """By key, why each of the other tensors is not in the export."""
    weights = set(Variables.of(source).weights())
    others = sorted(key for key in source if key not in written)
    return {key: "unused" if key in weights else "training" for key in others}
