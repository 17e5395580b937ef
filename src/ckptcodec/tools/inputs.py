"""What a tool works on: a path, an open checkpoint or arrays in memory, all made to look alike."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TypeAlias

from ckptcodec.checkpoint import OBJECT_GRAPH, Checkpoint
from ckptcodec.core import dtypes
from ckptcodec.core.regions import Region
from ckptcodec.errors import CheckpointError, TensorNotFoundError, warn
from ckptcodec.formats.common import messages
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.storage.paths import AnyPath
from ckptcodec.tensors.planned import PlannedSlice
from ckptcodec.tensors.stored import Typed
from ckptcodec.tools.object_graph import roles
from ckptcodec.writer import plan_array, plan_copy

Tensors: TypeAlias = AnyPath | Mapping[str, object]
Globs: TypeAlias = str | Iterable[str] | None


class Input:
    def __init__(self, given: Mapping[str, object]) -> None:
        self.checkpoint = given if isinstance(given, Checkpoint) else None
        self._arrays: dict[str, PlannedSlice] = {}
        if self.checkpoint is None:
            self._arrays = {name: plan_array(name, given[name]) for name in given}

    @property
    def tensors(self) -> Mapping[str, Typed]:
        return self._arrays if self.checkpoint is None else self.checkpoint._tensors

    def plan(self, name: str, threads: int = 1) -> PlannedSlice:
        """The tensor, to be read from the start, a run at a time."""
        if self.checkpoint is None:
            return self._arrays[name]
        return plan_copy(self.checkpoint._stored(name), threads)

    def nbytes(self, name: str) -> int:
        """Of the array; 0 where elements vary in size."""
        tensor = self.tensors[name]
        return math.prod(tensor.shape) * tensor.dtype.itemsize

    @cached_property
    def graph(self) -> TrackableObjectGraph | None:
        if self.checkpoint is not None:
            return self.checkpoint.object_graph()
        held = self._arrays.get(OBJECT_GRAPH)
        if held is None or held.shape or held.dtype is not dtypes.STRING:
            return None
        return messages.parse(TrackableObjectGraph, held.fetch(Region.whole(())).item())

    @cached_property
    def variables(self) -> dict[str, str]:
        """The variables' own names, by key, where an object graph records them."""
        try:
            described = roles.in_graph(self.graph, self.tensors) if self.graph else {}
        except CheckpointError as error:
            warn(f"the variables' own names are not known: {error}")
            return {}
        return {key: variable.name for key, variable in described.items() if variable.name}


@contextmanager
def opened(given: Tensors) -> Iterator[Input]:
    if isinstance(given, str | bytes | os.PathLike):
        with Checkpoint(given) as checkpoint, checkpoint._reading():
            yield Input(checkpoint)
    elif isinstance(given, Checkpoint):
        with given._reading():
            yield Input(given)
    elif hasattr(given, "items"):
        yield Input(given)
    else:
        raise TypeError(f"give a path or a mapping of tensors, not a {type(given).__name__}")


def as_list(globs: Globs) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs or ())


def matches(glob: str, *names: str | None) -> bool:
    return any(name is not None and (name == glob or fnmatchcase(name, glob)) for name in names)


def select(inputs: Iterable[Input], include: Globs, exclude: Globs) -> list[str]:
    """The sorted names that match an ``include``, if there is one, and no ``exclude``.

    A glob is tried against the key and against the variable's own name.
    """
    inputs = list(inputs)
    names = {name for each in inputs for name in each.tensors}
    include, exclude = as_list(include), as_list(exclude)
    variables: dict[str, str] = {}
    for each in inputs if include or exclude else ():
        variables |= each.variables

    found = {g: {n for n in names if matches(g, n, variables.get(n))} for g in include + exclude}
    if include and not any(found[glob] for glob in include):
        wanted = " or ".join(map(repr, include))
        raise TensorNotFoundError(f"no tensor matches {wanted}; `ckpt-inspect ls` lists the names")
    for glob in (glob for glob, matching in found.items() if not matching):
        warn(f"no tensor matches {glob!r}")
    chosen = set().union(*(found[glob] for glob in include)) if include else names
    chosen = chosen.difference(*(found[glob] for glob in exclude))
    if names and not chosen:
        raise TensorNotFoundError("every tensor is excluded")
    return sorted(chosen)
