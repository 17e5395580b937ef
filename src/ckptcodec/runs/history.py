"""Following each tensor through the checkpoints of a run."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, TypeVar

from ckptcodec.core import frames
from ckptcodec.core.dtypes import DType
from ckptcodec.core.frames import Frame
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Shape
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import Progress, part_of
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import CheckpointError, InvalidArgumentError, UnavailableError, refusal
from ckptcodec.numerics import distance, summary
from ckptcodec.numerics.computing import SameName, for_each_name, of_tensors
from ckptcodec.numerics.distance import Comparison, Distance
from ckptcodec.numerics.summary import Summary
from ckptcodec.runs.health import Health
from ckptcodec.runs.scan import Save, find_run
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.variables import keys as key_syntax
from ckptcodec.variables.align import align, may_move
from ckptcodec.variables.table import Filter, Globs, Variables, kernels_among

Value = TypeVar("Value")


@dataclass(frozen=True)
class TensorHistory:
    """Each list has an item for each of the history's steps: None where the tensor is absent."""

    #: These four are as in the last checkpoint that has it.
    variable: str | None
    dtype: str
    shape: tuple[int, ...]
    is_weight: bool
    #: NaN where it has a NaN, and else infinite where it has an Inf.
    l2_norms: list[float | None]
    #: The L2 norm of the change since the step before; None also where there is nothing to compare.
    distances: list[float | None]
    nan_counts: list[int | None]
    inf_counts: list[int | None]
    #: The sum of the finite distances, over the largest finite norm.
    moved: float | None


class Sighting(TypedDict):
    path: str
    step: int
    tensors: list[str]


@dataclass(frozen=True)
class History:
    #: Of the checkpoints that were read, in order.
    paths: list[str]
    steps: list[int]
    #: What is wrong with each of the others, by its path.
    damaged: dict[str, str]
    #: The first checkpoint with a NaN or an Inf; and with a NaN, as an Inf may well be meant.
    first_non_finite: Sighting | None
    first_nan: Sighting | None
    #: The weights that are the same in every checkpoint.
    never_moved: list[str]
    #: The kernels and embeddings that did move, the furthest first.
    moved_most: list[str]
    #: Those that hold numbers, sorted by name.
    tensors: dict[str, TensorHistory]
    #: The newest checkpoint that is sound and from before any divergence.
    resume_from: str | None = None


def history(
    directory: AnyPath,
    *,
    include: Globs = None,
    exclude: Globs = None,
    threads: int | None = None,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
    steps: str | None = None,
) -> History:
    """Each tensor's norm, and how far it moved, in each of a folder's checkpoints by step.

    It follows the attempt that is alive, and passes over a damaged checkpoint. ``include`` and
    ``exclude`` are globs that pick tensors. ``steps`` is a pattern such as "fold1_epoch{step}",
    for a folder whose names leave doubt. ``progress`` counts thousandths of a checkpoint.
    """
    run = find_run(resolve(directory, storage_options), steps)
    saves, log = run.current(), _Log(Filter(include, exclude), Health(RunOptions(threads=threads)))
    damaged: dict[str, str] = {}
    with ExitStack() as holding:
        for number, save in enumerate(saves):
            options = RunOptions(threads=threads, progress=part_of(progress, number, len(saves)))
            try:
                with ExitStack() as attempt:
                    now = attempt.enter_context(closing(StoredSet(save.path, whole=True)))
                    with now.reading():
                        log.add(save, now, options)
                    holding.close()  # the one before, which the log has now done with
                    holding.push(attempt.pop_all())
            except (UnavailableError, InvalidArgumentError):
                raise
            except CheckpointError as error:
                damaged[str(save.path)] = str(error)
    if not log.saves:
        raise refusal(
            "none of its checkpoints can be read", list(damaged.values()), str(run.folder)
        )
    return log.result(damaged, log.health.to_resume_from(run))


class Reading(NamedTuple):
    norm: float
    distance: float | None  # None if there was no tensor of its name and shape before
    nans: int
    infs: int


class _Measuring:
    """A tensor's norm, and its distance from the one in a second set, in one pass over both."""

    def of_runs(self, dtypes: Sequence[DType], values: Sequence[Array], counts: Array) -> Frame:
        own = frames.tuples(Summary, summary.of_runs(dtypes[0], values[0], counts))
        if not values[1:]:
            return {"own": own, "apart": [None] * len(own)}
        apart = Comparison(dtypes[1], dtypes[0], 0, 0).of_runs(values[1], values[0], counts)
        return {"own": own, "apart": frames.tuples(Distance, apart)}

    def join(self, runs: Frame) -> Frame:
        apart = runs["apart"][0] and distance.join(runs["apart"])
        return {"own": [summary.join(runs["own"])], "apart": [apart]}

    def results(self, layouts: Sequence[list[Layout]], joined: Frame) -> Frame:
        return {"reading": list(map(_reading, joined["own"], joined["apart"]))}

    def otherwise(self, tensors: SameName, threads: int) -> Frame:
        return of_tensors(self, tensors[:1], threads)


def _reading(own: Summary, apart: Distance | None) -> Reading:
    nans, infs = own.nans.total, own.infs.total
    norm = math.nan if nans else math.inf if infs else own.norm
    moved = apart and (math.nan if apart.changed and (nans or apart.nans) else apart.l2)
    return Reading(norm, moved, nans, infs)


class _Log:
    """What has been read so far."""

    def __init__(self, wanted: Filter, health: Health) -> None:
        self._wanted, self.health = wanted, health
        self.saves: list[Save] = []
        self._last: Variables | None = None
        self._readings: list[dict[str, Reading]] = []
        # Of all the tensors, chosen or not.
        self._layouts: dict[str, tuple[str, Shape]] = {}
        self._variables: dict[str, str] = {}
        self._aliases: dict[str, list[str]] = {}
        self._weights: set[str] = set()

    def add(self, save: Save, now: StoredSet, options: RunOptions) -> None:
        """The last one added must still be open. If it raises, nothing has been added."""
        table, keys = Variables.of(now), list(now)
        layouts = dict(zip(keys, now.layouts(keys), strict=True))
        weights = table.weights()
        aliases = {key: table.aliases(key) for key in keys} if self._wanted else {}
        chosen = {key for key in keys if not self._wanted or self._wanted.takes(aliases[key])}
        if table.is_told:  # then a weight may be chosen by a key that it gets later
            chosen.update(weights if any(map(may_move, keys)) else ())
        names = [key for key in keys if key in chosen and layouts[key].nbytes]
        sets: list[TensorSet] = [now]
        moved: dict[str, str] = {}
        if self._last:
            moved, _ = alignment = align(self._last, table)
            alignment.require_clear(
                k for k in self._last.tensors if self._wanted.takes(self._aliases.get(k, [k]))
            )
            sets = [now, self._last.tensors.renamed(moved)]
        readings: dict[str, Reading] = {}
        for frame in for_each_name(_Measuring(), sets, names, options):
            readings.update(zip(frame["name"], frame["reading"], strict=True))
        self.health.note(save, table, ((name, r.nans, r.infs) for name, r in readings.items()))

        if renames := self._displaced_by(table) | moved:
            self._rename(renames)
        self._last = table
        self._readings.append(readings)
        self.saves.append(save)
        self._layouts |= {key: (each.dtype.name, each.shape) for key, each in layouts.items()}
        self._variables |= table.names
        self._aliases |= aliases
        self._weights = self._weights.difference(keys).union(weights)

    def result(self, damaged: dict[str, str], resume_from: Save | None) -> History:
        chosen = self._wanted.among(sorted(self._layouts), lambda k: [k, *self._aliases[k]])
        measured = set[str]().union(*self._readings)
        tensors = {name: self._of(name) for name in chosen if name in measured}
        weights = {name: each for name, each in tensors.items() if each.is_weight}
        kernels = kernels_among({name: each.shape for name, each in weights.items()})
        moved = {name: share for name in kernels if (share := tensors[name].moved)}
        return History(
            paths=[str(save.path) for save in self.saves],
            steps=[save.step for save in self.saves],
            damaged=damaged,
            first_non_finite=self._first(tensors, lambda reading: reading.nans + reading.infs),
            first_nan=self._first(tensors, lambda reading: reading.nans),
            never_moved=[name for name, each in weights.items() if _never_moved(each)],
            moved_most=sorted(moved, key=moved.__getitem__, reverse=True),
            tensors=tensors,
            resume_from=str(resume_from.path) if resume_from else None,
        )

    def _displaced_by(self, now: Variables) -> dict[str, str]:
        """Names for the variables that went earlier, from positions that are now filled again."""
        gone = self._layouts.keys() - self._last.tensors if self._last and now.is_told else ()
        refilled = (key for key in gone if key in now.tensors and may_move(key))
        return {key: self._variables.get(key) or key_syntax.path_of(key) for key in refilled}

    def _rename(self, moved: dict[str, str]) -> None:
        """A variable goes by the last key that it had."""

        def renamed(by_key: dict[str, Value]) -> dict[str, Value]:
            kept = {key: value for key, value in by_key.items() if key not in moved}
            return kept | {new: by_key[old] for old, new in moved.items() if old in by_key}

        self._readings = list(map(renamed, self._readings))
        self._layouts, self._variables = renamed(self._layouts), renamed(self._variables)
        self._aliases = renamed(self._aliases)
        self._weights = {moved.get(key, key) for key in self._weights}

    def _of(self, name: str) -> TensorHistory:
        readings = [each.get(name) for each in self._readings]
        norms = [each.norm if each else None for each in readings]
        distances = [each.distance if each else None for each in readings]
        moves, largest = _finite(distances), max(_finite(norms), default=0)
        return TensorHistory(
            self._variables.get(name),
            *self._layouts[name],
            is_weight=name in self._weights,
            l2_norms=norms,
            distances=distances,
            nan_counts=[each.nans if each else None for each in readings],
            inf_counts=[each.infs if each else None for each in readings],
            moved=sum(moves) / (largest or 1) if moves else None,
        )

    def _first(self, among: Collection[str], count: Callable[[Reading], int]) -> Sighting | None:
        for save, readings in zip(self.saves, self._readings, strict=True):
            if names := [name for name in among if name in readings and count(readings[name])]:
                return Sighting(path=str(save.path), step=save.step, tensors=names)
        return None


def _finite(values: list[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]


def _never_moved(tensor: TensorHistory) -> bool:
    pairs = zip(tensor.l2_norms, tensor.distances, strict=True)
    later = [distance for norm, distance in pairs if norm is not None][1:]
    return bool(later) and all(distance == 0 for distance in later)
