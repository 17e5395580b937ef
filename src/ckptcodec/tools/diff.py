"""What differs between two checkpoints, however each is stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from operator import attrgetter, mul, ne, truediv
from typing import Any, Literal

from ckptcodec.core import frames, parallel
from ckptcodec.core.columns import union
from ckptcodec.core.dtypes import DType
from ckptcodec.core.frames import Frame
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.numerics import distance, numbers
from ckptcodec.numerics.computing import SameName, for_each_name, in_windows, of_tensors
from ckptcodec.numerics.distance import Comparison, Distance
from ckptcodec.numerics.results import Results
from ckptcodec.rules import reading
from ckptcodec.rules.reading import Rules
from ckptcodec.rules.rule import RuleSet
from ckptcodec.storage.address import StorageOptions
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.lazy import LazyTensor, have_same_bits
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.transform.applying_rules import max_threads
from ckptcodec.transform.loading import planned
from ckptcodec.variables.align import Alignment, align
from ckptcodec.variables.table import Filter, Globs, Variables
from ckptcodec.wire.lists import map_alike

Status = Literal["added", "removed", "shape_changed", "value_changed", "unchanged"]
_SKIPPED = Distance(0, 0, 0.0)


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
    tensors: Sequence[TensorDiff]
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
        return Diff(tensors_in(summing.through(found)), summing.result())


def tensors_in(found: Iterable[Frame]) -> Sequence[TensorDiff]:
    return Results(TensorDiff, frames.stacked(list(found)))


def diff_of_each(
    old: TensorSet,
    new: TensorSet,
    tolerance: tuple[float, float] | None,
    include: Globs,
    exclude: Globs,
    rules: RuleSet | None,
    options: RunOptions,
) -> Iterator[Frame]:
    """``diff`` as frames, with the histograms packed. With no ``tolerance``, only shapes count."""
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

    names = Filter(include, exclude).among(union(old, new), names_of)
    alignment.require_clear(names)
    if tolerance is None:
        return (
            {"name": some} | frames.of(_by_shape(old.get(name), new.get(name)) for name in some)
            for some in in_windows(names)
        )
    # An array can't say that it is quantized, so that is no change.
    judge = _Judge(float(atol), float(rtol), is_typed=old.is_stored and new.is_stored)
    return for_each_name(judge, [old, new], names, options)


class Summing:
    """Makes a summary of the tensors as they pass."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def through(self, found: Iterable[Frame]) -> Iterator[Frame]:
        for frame in found:
            self._counts.update(frame["status"])
            self._counts["total_changed_elements"] += sum(frame["changed_elements"])
            yield frame

    def result(self) -> DiffSummary:
        return DiffSummary(**self._counts)


@dataclass(frozen=True)
class _Judge:
    atol: float
    rtol: float
    is_typed: bool  # whether both sides know their stored types

    #: Bits are much cheaper to compare than numbers, so a run that has the same is passed over.
    skips_equal_runs: bool = True

    def of_runs(self, dtypes: Sequence[DType], values: Sequence[Array], counts: Array) -> Frame:
        (old_type, new_type), (old, new) = dtypes, values
        may_skip = self.skips_equal_runs and not self._is_retyped(old_type, new_type)
        if may_skip and have_same_bits(old, new):
            return {field: [value] * len(counts) for field, value in _SKIPPED._asdict().items()}
        return Comparison(old_type, new_type, self.atol, self.rtol).of_runs(old, new, counts)

    def join(self, runs: Frame) -> Frame | None:
        apart = frames.tuples(Distance, runs)
        if self.skips_equal_runs and 0 < apart.count(_SKIPPED) < len(apart):
            return None  # the equal runs count towards the norms too
        return frames.of([distance.join(apart)._asdict()])

    def results(self, layouts: Sequence[list[Layout]], joined: Frame) -> Frame:
        (old, *_), (new, *_) = layouts
        shapes, changed = map_alike(attrgetter("shape"), layouts[0]), joined["changed"]
        norms, totals = (joined["old_norm"], joined["new_norm"]), joined["total"]
        means = map(truediv, totals, map_alike(attrgetter("size"), layouts[0]))
        figures: Frame = {
            "max_abs_diff": joined["largest"],
            "mean_abs_diff": list(map(mul, means, joined["unit"])),
            "relative_l2": list(map(distance.relative_l2, totals, joined["norm"], norms[0])),
            "cosine_similarity": list(map(distance.cosine_similarity, joined["cosine"], *norms)),
            "histogram": joined["bins"],
        }
        statuses = ["value_changed"] * len(shapes)
        if not (all(changed) or self._is_retyped(old.dtype, new.dtype)):
            statuses = ["value_changed" if count else "unchanged" for count in changed]
            for field, values in figures.items():
                figures[field] = [x if n else None for x, n in zip(values, changed, strict=True)]
        return {
            "status": statuses,
            "old_dtype": [old.dtype.name] * len(shapes),
            "new_dtype": [new.dtype.name] * len(shapes),
            "old_shape": shapes,
            "new_shape": shapes,
            "changed_elements": changed,
            **figures,
            "changed_nans": joined["nans"],
        }

    def otherwise(self, tensors: SameName, threads: int) -> Frame:
        old, new = tensors
        if old is None or new is None or old.shape != new.shape:
            return frames.of([_by_shape(old, new)])
        if old.nbytes and new.nbytes:
            return of_tensors(replace(self, skips_equal_runs=False), tensors, threads)
        is_retyped = self._is_retyped(old.dtype, new.dtype)
        changed = _changed_strings(old, new) if old.dtype.kind == new.dtype.kind else old.size
        status: Status = "value_changed" if changed or is_retyped else "unchanged"
        return frames.of([_described(status, old, new) | {"changed_elements": changed}])

    def _is_retyped(self, old: DType, new: DType) -> bool:
        return old is not new if self.is_typed else old.numpy != new.numpy


def _changed_strings(old: LazyTensor, new: LazyTensor) -> int:
    pairs = zip(old.string_lists(), new.string_lists(), strict=True)
    return sum(sum(map(ne, a, b)) for a, b in pairs)


def _by_shape(old: LazyTensor | None, new: LazyTensor | None) -> dict[str, Any]:
    if old is None or new is None:
        return _described("added" if old is None else "removed", old, new)
    return _described("unchanged" if old.shape == new.shape else "shape_changed", old, new)


def _described(status: Status, old: LazyTensor | None, new: LazyTensor | None) -> dict[str, Any]:
    """The fields of a ``TensorDiff``, but for its name."""
    old_dtype, old_shape = (old.dtype.name, old.shape) if old else (None, None)
    new_dtype, new_shape = (new.dtype.name, new.shape) if new else (None, None)
    fields = vars(TensorDiff("", status, old_dtype, new_dtype, old_shape, new_shape))
    del fields["name"]
    return fields
