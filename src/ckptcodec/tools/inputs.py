"""What a tool works on: a tensor set from any source, and the names that are chosen of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from itertools import chain
from typing import TypeAlias

from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import TensorNotFoundError, warn
from ckptcodec.object_graph.roles import Objects
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, is_path, resolve
from ckptcodec.tensors.sets import TensorSet, as_tensor_set

Tensors: TypeAlias = AnyPath | Mapping[str, object]
Globs: TypeAlias = str | Iterable[str] | None


@contextmanager
def opened(given: Tensors, storage_options: StorageOptions = None) -> Iterator[TensorSet]:
    if is_path(given):
        with closing(StoredSet(resolve(given, storage_options))) as stored, stored.reading():
            yield stored
    elif hasattr(given, "items"):
        tensors = as_tensor_set(given)
        with tensors.reading():
            yield tensors
    else:
        raise TypeError(f"give a path or a mapping of tensors, not a {type(given).__name__}")


def as_list(globs: Globs) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs or ())


def matches(glob: str, *names: str | None) -> bool:
    return any(name is not None and (name == glob or fnmatchcase(name, glob)) for name in names)


def select(sets: Sequence[TensorSet], include: Globs, exclude: Globs) -> list[str]:
    """The sorted names that match an ``include``, if there is one, and no ``exclude``.

    A glob is tried against the key and against the variable's own name.
    """
    names = sorted(dict.fromkeys(chain(*sets)))
    include, exclude = as_list(include), as_list(exclude)
    if not include and not exclude:
        return names
    variables: dict[str, str] = {}
    for each in sets:
        variables |= Objects(each).names
    return select_among(names, variables, include, exclude)


def select_among(
    names: list[str], variables: Mapping[str, str], include: list[str], exclude: list[str]
) -> list[str]:
    """The same, given the names and the variables' own."""
    found = {g: {n for n in names if matches(g, n, variables.get(n))} for g in include + exclude}
    if include and not any(found[glob] for glob in include):
        wanted = " or ".join(map(repr, include))
        raise TensorNotFoundError(f"no tensor matches {wanted}; `ckpt-inspect ls` lists the names")
    for glob in (glob for glob, matching in found.items() if not matching):
        warn(f"no tensor matches {glob!r}")
    chosen = set().union(*(found[glob] for glob in include)) if include else set(names)
    chosen = chosen.difference(*(found[glob] for glob in exclude))
    if names and not chosen:
        raise TensorNotFoundError("every tensor is excluded")
    return sorted(chosen)
