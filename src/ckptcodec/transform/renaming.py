"""New names for tensors, from a mapping, regular expressions or a function."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol, TypeAlias, runtime_checkable

from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.errors import InvalidArgumentError, TensorNotFoundError, some_of, warn
from ckptcodec.transform.plan import Plan


@runtime_checkable
class NameTable(Protocol):
    """Columns of names, of which only the checkpoint can tell which holds the old ones."""

    def pairs(self, is_known: Callable[[str], bool], names: Collection[str]) -> Mapping[str, str]:
        """The new names by the old. ``names`` are the commonest of those that are known."""


#: What ``re.sub`` takes: a pattern and its replacement.
Substitution: TypeAlias = tuple[str | re.Pattern[str], str]
_Step: TypeAlias = Mapping[str, str] | Callable[[str], str] | Substitution | NameTable
Rename: TypeAlias = _Step | Sequence[_Step]


def rename(plan: Plan, given: Rename) -> None:
    """Add a rename, or a list of them in turn, to the plan."""
    is_list = isinstance(given, Sequence) and not (given and isinstance(given[0], str | re.Pattern))
    for step in given if is_list and isinstance(given, Sequence) else [given]:
        if isinstance(step, Mapping | NameTable):
            changes = _by_mapping(plan, step)
        else:
            change = _as_function(step)
            renamed = ((k, n, change(n)) for k, n in plan.names.items() if k != OBJECT_GRAPH)
            changes = {key: new for key, old, new in renamed if new != old}
        if isinstance(step, Sequence) and not changes:
            warn(
                f"renaming {step[0]!r} to {step[1]!r} changes no name; it goes by the NAME column "
                "of `ckpt-inspect ls`, unless with --readable-names"
            )
        for key, name in changes.items():
            if not isinstance(name, str) or not name:
                raise InvalidArgumentError(f"its new name would be {name!r}", tensor=key)
        plan.rename(changes)


def _by_mapping(plan: Plan, given: Mapping[str, str] | NameTable) -> dict[str, str]:
    """The new names, by key. An old name may be any that finds one tensor, even a dropped one."""
    current = {name: key for key, name in plan.names.items()}

    def key_of(name: str) -> str | None:
        found = [current[name]] if name in current else plan.variables.find(name)
        return found[0] if len(found) == 1 else None

    pairs = given if isinstance(given, Mapping) else given.pairs(lambda n: bool(key_of(n)), current)
    found = {old: key_of(old) for old in pairs}
    if unknown := [repr(old) for old, key in found.items() if key is None]:
        message = f"there is no {some_of(unknown)} to rename; `ckpt-inspect ls` lists the names"
        raise TensorNotFoundError(message)
    renamed = ((key, old) for old, key in found.items() if key and key != OBJECT_GRAPH)
    return {key: pairs[old] for key, old in renamed if key in plan.names}


def _as_function(step: object) -> Callable[[str], str]:
    if callable(step):
        return step
    match step:
        case (str() | re.Pattern() as pattern, str(replacement)):
            try:
                (compiled := re.compile(pattern)).sub(replacement, "")
            except (re.error, IndexError) as error:
                message = f"cannot rename {pattern!r} to {replacement!r}: {error}"
                raise InvalidArgumentError(message) from None
            return lambda name: compiled.sub(replacement, name)
    raise TypeError(f"rename takes a mapping, a function or (pattern, replacement), not {step!r}")
