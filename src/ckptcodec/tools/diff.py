"""What differs between two checkpoints, however each is stored."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Literal

from ckptcodec.core import parallel
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.numerics import distance, numbers
from ckptcodec.numerics.computing import SameName, for_each_name, of_tensors
from ckptcodec.numerics.distance import Comparison, Distance
from ckptcodec.rules import reading
from ckptcodec.rules.reading import Rules
from ckptcodec.rules.rule import RuleSet
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.lazy import LazyTensor, have_same_bits
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.stored import HasDtypeAndShape
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.transform.applying_rules import max_threads
from ckptcodec.transform.loading import planned
from ckptcodec.variables.align import Alignment, align
from ckptcodec.variables.table import Filter, Globs, Variables

Status = Literal["added", "removed", "shape_changed", "value_changed", "unchanged"]


@dataclass(frozen=True)
class TensorDiff:
    """One tensor. The distances are None unless it is value-changed and holds numbers."""

    name: str
    status: Status
    old_dtype: str | None = None
    new_dtype: str | None = None
    old_shape: tuple[int, ...] | None = None
    new_shape: tuple[int, ...] | None = None
    changed_elements: int = 0
    max_abs_diff: float | None = None
    #: Over all the elements, changed or not.
    mean_abs_diff: float | None = None
    #: The L2 norm of the difference, over that of the old tensor.
    relative_l2: float | None = None
    #: None also if either tensor is all zeros.
    cosine_similarity: float | None = None
    #: Of new minus old.
    histogram: numbers.Histogram | None = None
    #: The elements that are NaN on one side only. Each is infinitely far from its partner.
    changed_nans: int = 0


@dataclass(frozen=True)
class DiffSummary:
    added: int = 0
    removed: int = 0
    shape_changed: int = 0
    value_changed: int = 0
    unchanged: int = 0
    total_changed_elements: int = 0

    def has_changes(self) -> bool:
        return bool(self.added or self.removed or self.shape_changed or self.value_changed)


@dataclass(frozen=True)
class Diff:
    #: Every tensor of either checkpoint, sorted by name.
    tensors: list[TensorDiff]
    summary: DiffSummary


def diff(
    old: Tensors,
    new: Tensors,
    atol: float = 0.0,
    rtol: float = 0.0,
    *,
    include: Globs = None,
    exclude: Globs = None,
    threads: int | None = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
    rules: Rules | None = None,
    reverse: bool = False,
    shapes_only: bool = False,
) -> Diff:
    """Compare two checkpoints or mappings, tensor by tensor.

    An element is changed when ``abs(new - old) > atol + rtol * abs(old)``. ``rules`` are applied
    to ``old`` before all else. With ``shapes_only`` no values are read, and a tensor that keeps
    its shape is unchanged.
    """
    options = RunOptions(threads=threads, progress=progress, executor=executor)
    rule_set = reading.read_if_given(rules, reverse, storage_options)
    with opened(old, storage_options) as before, opened(new, storage_options) as after:
        tolerance = None if shapes_only else (atol, rtol)
        found = diff_of_each(before, after, tolerance, include, exclude, rule_set, options)
        summing = Summing()
        return Diff(list(summing.through(found)), summing.result())


def diff_of_each(
    old: TensorSet,
    new: TensorSet,
    tolerance: tuple[float, float] | None,
    include: Globs,
    exclude: Globs,
    rules: RuleSet | None,
    options: RunOptions,
) -> Iterator[TensorDiff]:
    """``diff`` of one tensor after another. With no ``tolerance``, only the shapes count."""
    atol, rtol = tolerance or (0, 0)
    if not (atol >= 0 and rtol >= 0):
        raise InvalidArgumentError(f"atol and rtol must be 0 or more, not {atol} and {rtol}")
    before, after = Variables.of(old), Variables.of(new)
    alignment = align(before, after)
    if rules:  # what they take goes by its new name, and the rest is paired as usual
        plan = planned(old, rules, keeps_graph=OBJECT_GRAPH in new)
        old, made = plan.tensors(), {name for each in plan.applications for name in each.targets}
        kept = {key for key, name in plan.names.items() if key == name}
        renames = {a: b for a, b in alignment.renames.items() if a in kept and b not in made}
        alignment = Alignment(renames, [key for key in alignment.unclear if key in kept])
        threads = options.threads or max_threads(plan, parallel.thread_count(old.threads))
        options, before = replace(options, threads=threads), Variables.of(old)
    old, old_keys = old.renamed(alignment.renames), {b: a for a, b in alignment.renames.items()}

    def names_of(name: str) -> list[str]:
        if name in new:
            return after.aliases(name)
        return [name, *before.aliases(old_keys.get(name, name))]

    names = Filter(include, exclude).among(sorted(dict.fromkeys(chain(old, new))), names_of)
    alignment.require_clear(names)
    if tolerance is None:
        return (_by_shape(name, old.get(name), new.get(name)) for name in names)
    # An array can't say that it is quantized, so that is no change.
    judge = _Judge(float(atol), float(rtol), is_typed=old.is_stored and new.is_stored)
    return for_each_name(judge, [old, new], names, options)


class Summing:
    """Makes a summary of the tensors as they pass."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def through(self, tensors: Iterable[TensorDiff]) -> Iterator[TensorDiff]:
        for tensor in tensors:
            self._counts[tensor.status] += 1
            self._counts["total_changed_elements"] += tensor.changed_elements
            yield tensor

    def result(self) -> DiffSummary:
        return DiffSummary(**self._counts)


@dataclass(frozen=True)
class _Judge:
    atol: float
    rtol: float
    is_typed: bool  # whether both sides know their stored types

    #: Bits are much cheaper to compare than numbers, so a run that has the same is passed over.
    skips_equal_runs: bool = True

    def of_runs(
        self, dtypes: Sequence[DType], values: Sequence[Array], counts: Array
    ) -> Iterable[Distance | None]:
        (old_type, new_type), (old, new) = dtypes, values
        may_skip = self.skips_equal_runs and not self._is_retyped(old_type, new_type)
        if may_skip and have_same_bits(old, new):
            return repeat(None, len(counts))
        return Comparison(old_type, new_type, self.atol, self.rtol).of_runs(old, new, counts)

    def result(
        self, name: str, layouts: Sequence[Layout], parts: list[Distance | None]
    ) -> TensorDiff | None:
        (old, new), apart = layouts, parts[0]
        if len(parts) > 1 and (measured := list(filter(None, parts))):
            if len(measured) < len(parts):  # the equal runs count towards the norms too
                return None
            apart = distance.join(measured)
        if apart is None or not (apart.changed or self._is_retyped(old.dtype, new.dtype)):
            return _described(name, "unchanged", old, new)
        return _changed(name, old, new, apart)

    def otherwise(self, name: str, tensors: SameName, threads: int) -> TensorDiff:
        old, new = tensors
        if old is None or new is None or old.shape != new.shape:
            return _by_shape(name, old, new)
        if old.nbytes and new.nbytes:
            return of_tensors(replace(self, skips_equal_runs=False), name, tensors, threads)
        is_retyped = self._is_retyped(old.dtype, new.dtype)
        changed = _changed_strings(old, new) if old.dtype.kind == new.dtype.kind else old.size
        status: Status = "value_changed" if changed or is_retyped else "unchanged"
        return replace(_described(name, status, old, new), changed_elements=changed)

    def _is_retyped(self, old: DType, new: DType) -> bool:
        return old is not new if self.is_typed else old.numpy != new.numpy


def _changed_strings(old: LazyTensor, new: LazyTensor) -> int:
    pairs = zip(old.string_lists(), new.string_lists(), strict=True)
    return sum(sum(map(operator.ne, a, b)) for a, b in pairs)


def _by_shape(name: str, old: LazyTensor | None, new: LazyTensor | None) -> TensorDiff:
    if old is None or new is None:
        return _described(name, "added" if old is None else "removed", old, new)
    return _described(name, "unchanged" if old.shape == new.shape else "shape_changed", old, new)


def _described(
    name: str, status: Status, old: HasDtypeAndShape | None, new: HasDtypeAndShape | None
) -> TensorDiff:
    old_dtype, old_shape = (old.dtype.name, old.shape) if old else (None, None)
    new_dtype, new_shape = (new.dtype.name, new.shape) if new else (None, None)
    return TensorDiff(name, status, old_dtype, new_dtype, old_shape, new_shape)


def _changed(name: str, old: Layout, new: Layout, apart: Distance) -> TensorDiff:
    return TensorDiff(
        name,
        "value_changed",
        old.dtype.name,
        new.dtype.name,
        old.shape,
        new.shape,
        changed_elements=apart.changed,
        max_abs_diff=apart.largest,
        mean_abs_diff=apart.mean(old.size),
        relative_l2=apart.relative_l2,
        cosine_similarity=apart.cosine_similarity,
        histogram=apart.bins.histogram() if apart.bins else None,
        changed_nans=apart.nans,
    )
