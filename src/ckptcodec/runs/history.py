"""Following each tensor through the checkpoints of a run."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TypedDict, TypeVar

from ckptcodec.core.regions import Shape
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import Progress, part_of
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import CheckpointError, UnavailableError, refusal
from ckptcodec.object_graph.pairing import is_a_position, moved_keys
from ckptcodec.object_graph.roles import Objects
from ckptcodec.runs import counter, movement, run
from ckptcodec.runs.movement import Reading
from ckptcodec.runs.run import Saved
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.tools import roles
from ckptcodec.tools.inputs import Globs, as_list, matches, select_among
from ckptcodec.variables.keys import path_of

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


def history(
    directory: AnyPath,
    *,
    include: Globs = None,
    exclude: Globs = None,
    threads: int | None = None,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> History:
    """Each tensor's norm, and how far it moved, in each of a folder's checkpoints by step.

    Two checkpoints are open at a time, and are read a piece at a time. A damaged one is passed
    over, and listed in ``damaged``.
    """
    folder = resolve(directory, storage_options)
    series, log = run.series_of(run.find(folder)), _Log(as_list(include), as_list(exclude))
    damaged: dict[str, str] = {}
    with ExitStack() as holding:
        for number, saved in enumerate(series):
            options = RunOptions(threads=threads, progress=part_of(progress, number, len(series)))
            try:
                with ExitStack() as attempt:
                    now = attempt.enter_context(closing(StoredSet(saved.path, whole=True)))
                    with now.reading():
                        log.add(saved, now, options)
                    holding.close()  # the one before, which the log has now done with
                    holding.push(attempt.pop_all())
            except UnavailableError:
                raise
            except CheckpointError as error:
                damaged[str(saved.path)] = str(error)
    if not log.saves:
        raise refusal("none of its checkpoints can be read", list(damaged.values()), str(folder))
    return log.result(damaged)


class _Log:
    """What has been read so far."""

    def __init__(self, include: list[str], exclude: list[str]) -> None:
        self._include, self._exclude = include, exclude
        self.saves: list[Saved] = []
        self._last: Objects | None = None
        self._readings: list[dict[str, Reading]] = []
        self._counters: list[dict[str, int]] = []
        # Of all the tensors, chosen or not.
        self._layouts: dict[str, tuple[str, Shape]] = {}
        self._variables: dict[str, str] = {}
        self._weights: set[str] = set()

    def add(self, saved: Saved, now: StoredSet, options: RunOptions) -> None:
        """The last one added must still be open. If it raises, nothing has been added."""
        objects, keys = Objects(now), list(now)
        layouts = dict(zip(keys, now.layouts(keys), strict=True))
        weights, variables = roles.weights_of(objects), objects.names
        chosen = {key for key in keys if self._is_chosen(key, variables.get(key))}
        if any(map(is_a_position, keys)):  # then a weight may be chosen by a key that it gets later
            chosen.update(weights)
        names = [key for key in keys if key in chosen and layouts[key].nbytes]
        moved = moved_keys(self._last, objects) if self._last else {}
        before = self._last.tensors.renamed(moved) if self._last else None
        found = movement.measure(now, before, names, options)
        readings = dict(zip(names, found, strict=True))
        counters = counter.counters_in(now, saved.step)

        if renames := self._displaced_by(now) | moved:
            self._rename(renames)
        self._last = objects
        self._readings.append(readings)
        self._counters.append(counters)
        self.saves.append(saved)
        self._layouts |= {key: (each.dtype.name, each.shape) for key, each in layouts.items()}
        self._variables |= variables
        self._weights = self._weights.difference(keys).union(weights)

    def result(self, damaged: dict[str, str]) -> History:
        chosen = select_among(sorted(self._layouts), self._variables, self._include, self._exclude)
        measured = set[str]().union(*self._readings)
        tensors = {name: self._of(name) for name in chosen if name in measured}
        weights = {name: each for name, each in tensors.items() if each.is_weight}
        kernels = roles.kernels_among({name: each.shape for name, each in weights.items()})
        moved = {name: share for name in kernels if (share := tensors[name].moved)}
        return History(
            paths=[str(saved.path) for saved in self.saves],
            steps=self._steps(),
            damaged=damaged,
            first_non_finite=self._first(tensors, lambda reading: reading.nans + reading.infs),
            first_nan=self._first(tensors, lambda reading: reading.nans),
            never_moved=[name for name, each in weights.items() if _never_moved(each)],
            moved_most=sorted(moved, key=moved.__getitem__, reverse=True),
            tensors=tensors,
        )

    def _displaced_by(self, now: StoredSet) -> dict[str, str]:
        """Names for the variables that went earlier, from positions that are now filled again."""
        gone = self._layouts.keys() - self._last.tensors if self._last else ()
        refilled = (key for key in gone if key in now and is_a_position(key))
        return {key: self._variables.get(key) or path_of(key) for key in refilled}

    def _rename(self, moved: dict[str, str]) -> None:
        """A variable goes by the last key that it had."""

        def renamed(by_key: dict[str, Value]) -> dict[str, Value]:
            kept = {key: value for key, value in by_key.items() if key not in moved}
            return kept | {new: by_key[old] for old, new in moved.items() if old in by_key}

        self._readings = list(map(renamed, self._readings))
        self._layouts, self._variables = renamed(self._layouts), renamed(self._variables)
        self._weights = {moved.get(key, key) for key in self._weights}

    def _steps(self) -> list[int]:
        return counter.steps_by(self._counters) or [saved.step for saved in self.saves]

    def _is_chosen(self, key: str, variable: str | None) -> bool:
        is_included = not self._include or any(matches(g, key, variable) for g in self._include)
        return is_included and not any(matches(g, key, variable) for g in self._exclude)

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
        for saved, step, readings in zip(self.saves, self._steps(), self._readings, strict=True):
            if names := [name for name in among if name in readings and count(readings[name])]:
                return Sighting(path=str(saved.path), step=step, tensors=names)
        return None


def _finite(values: list[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]


def _never_moved(tensor: TensorHistory) -> bool:
    pairs = zip(tensor.l2_norms, tensor.distances, strict=True)
    later = [distance for norm, distance in pairs if norm is not None][1:]
    return bool(later) and all(distance == 0 for distance in later)
