"""What differs between two checkpoints, however each is stored."""

from __future__ import annotations

import itertools
from collections import Counter
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from ckptcodec.core import tuning
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine.jobs import RunOptions, SameName, for_each_name
from ckptcodec.engine.object_graph import OBJECT_GRAPH, graph_of
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.rules import reading
from ckptcodec.rules.applying import apply
from ckptcodec.rules.reading import Rules
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.source import CHUNK
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools import numbers
from ckptcodec.tools.distance import Distance
from ckptcodec.tools.inputs import Globs, Tensors, opened, select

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
) -> Diff:
    """Compare two checkpoints or mappings, tensor by tensor.

    An element is changed when ``abs(new - old) > atol + rtol * abs(old)``. ``rules`` are applied
    to ``old`` before all else.
    """
    if not (atol >= 0 and rtol >= 0):
        raise InvalidArgumentError(f"atol and rtol must be 0 or more, not {atol} and {rtol}")
    rule_set = reading.read_if_given(rules, reverse, storage_options)
    with opened(old, storage_options) as before, opened(new, storage_options) as after:
        if rule_set:
            applied = apply(rule_set, before, graph_of(before), keeps_graph=OBJECT_GRAPH in after)
            threads = threads or applied.max_threads(tuning.thread_count(before.threads))
            is_stored, before = before.is_stored, TensorSet(applied.tensors)
            before.is_stored = is_stored
        # An array can't say that it is quantized, so that is no change.
        is_typed = before.is_stored and after.is_stored
        compare = partial(_compare, float(atol), float(rtol), is_typed)
        names = select([before, after], include, exclude)
        tensors = for_each_name(
            compare,
            [before, after],
            names,
            RunOptions(threads=threads, progress=progress, executor=executor),
        )
    counts: Counter[str] = Counter(tensor.status for tensor in tensors)
    elements = sum(tensor.changed_elements for tensor in tensors)
    return Diff(tensors, DiffSummary(**counts, total_changed_elements=elements))


def _compare(atol: float, rtol: float, is_typed: bool, name: str, tensors: SameName) -> TensorDiff:
    old, new = tensors
    dtypes = [None if tensor is None else tensor.dtype.name for tensor in tensors]
    shapes = [None if tensor is None else tensor.shape for tensor in tensors]
    same = TensorDiff(name, "unchanged", dtypes[0], dtypes[1], shapes[0], shapes[1])
    if old is None or new is None:
        return replace(same, status="added" if old is None else "removed")
    if old.shape != new.shape:
        return replace(same, status="shape_changed")

    is_retyped = old.dtype is not new.dtype if is_typed else old.dtype.numpy != new.dtype.numpy
    if "bytes" in (old.dtype.kind, new.dtype.kind):
        changed = old.size
        if old.dtype.kind == new.dtype.kind:
            changed = sum(a != b for a, b in zip(old.strings(), new.strings(), strict=True))
        found = replace(same, changed_elements=changed)
    elif not is_retyped and are_identical(old, new):
        return same
    else:
        found = _measured(same, old, new, atol, rtol)
    return replace(found, status="value_changed") if found.changed_elements or is_retyped else same


def are_identical(old: LazyTensor, new: LazyTensor) -> bool:
    """Bits are much cheaper to compare than numbers, and a changed tensor seldom starts alike."""

    def bits(values: Array) -> Array:
        return values.view(np.uint8 if values.nbytes % 8 else np.uint64)

    max_elements = CHUNK // old.dtype.itemsize
    pairs = zip(
        map(bits, old.chunks(max_elements)), map(bits, new.chunks(max_elements)), strict=True
    )
    return all(itertools.starmap(np.array_equal, pairs))


def _measured(
    same: TensorDiff, old: LazyTensor, new: LazyTensor, atol: float, rtol: float
) -> TensorDiff:
    kinds = {old.dtype.kind, new.dtype.kind}
    distance = Distance(atol, rtol, whole_numbers=kinds <= {"int", "uint", "bool"})
    with np.errstate(all="ignore"):
        for pair in zip(
            old.chunks(numbers.CHUNK_ELEMENTS), new.chunks(numbers.CHUNK_ELEMENTS), strict=True
        ):
            distance.add(*pair)
    return replace(
        same,
        changed_elements=distance.changed,
        max_abs_diff=distance.largest,
        mean_abs_diff=distance.total / max(1, old.size),
        relative_l2=distance.relative_l2,
        cosine_similarity=distance.cosine,
        histogram=distance.binning.result(),
    )
