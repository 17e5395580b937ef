"""New names for tensors: from a mapping, regular expressions, a function or the object graph."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

from ckptcodec.core.variables import is_default_name
from ckptcodec.errors import InvalidArgumentError, TensorNotFoundError, some_of, warn
from ckptcodec.object_graph.roles import Objects

#: What ``re.sub`` takes: a pattern and its replacement.
Rule: TypeAlias = tuple[str | re.Pattern[str], str]
_Step: TypeAlias = Mapping[str, str] | Callable[[str], str] | Rule
Rename: TypeAlias = _Step | Sequence[_Step]

_KEYS_ONLY = "it goes by the NAME column of `ckpt-inspect ls`, unless with --readable-names"


class EitherWay(dict[str, str]):
    """Pairs of names, of which the old are on whichever side the checkpoint's are."""

    def starting_from(self, names: set[str]) -> dict[str, str]:
        turned = {new: old for old, new in self.items()}
        if len(names & turned.keys()) <= len(names & self.keys()):
            return dict(self)
        if len(turned) < len(self):
            twice = [repr(name) for name, uses in Counter(self.values()).items() if uses > 1]
            raise InvalidArgumentError(f"the rename map has two new names for {some_of(twice)}")
        return turned


def readable(objects: Objects, keys: Sequence[str]) -> dict[str, str]:
    """A variable's name if it was given a unique one, else its key without TensorFlow's marks."""
    plain = {key: _unmarked(key) for key in keys}
    own = {key: name for key, name in objects.names.items() if not is_default_name(name)}
    wanted = {key: own.get(key, plain[key]) for key in keys}
    for fallback in (plain, dict(zip(keys, keys, strict=True))):
        counts = Counter(wanted.values())
        wanted = {k: name if counts[name] == 1 else fallback[k] for k, name in wanted.items()}
    return wanted


def apply(rename: Rename, names: dict[str, str], known: Collection[str]) -> dict[str, str]:
    """Change the values of ``names``. A mapping may also list the ``known``, which are left out."""
    is_rule = isinstance(rename, Sequence) and rename and isinstance(rename[0], str | re.Pattern)
    steps = rename if isinstance(rename, Sequence) and not is_rule else [rename]
    for step in steps:
        change = _as_function(step, {*known, *names.values()})
        before, names = names, {key: change(name) for key, name in names.items()}
        if names == before and isinstance(step, Sequence):
            warn(f"renaming {step[0]!r} to {step[1]!r} changes no name; {_KEYS_ONLY}")
        for key, name in names.items():
            if not isinstance(name, str) or (key and not name):
                raise InvalidArgumentError(f"its new name would be {name!r}", tensor=key)
    return names


def require_distinct(names: Mapping[str, str]) -> None:
    if len(set(names.values())) == len(names):
        return
    sharers: dict[str, list[str]] = {}
    for key, name in names.items():
        sharers.setdefault(name, []).append(repr(key))
    clashes = [f"{some_of(keys)} to {name!r}" for name, keys in sharers.items() if len(keys) > 1]
    raise InvalidArgumentError(f"the new names collide: it would rename {some_of(clashes)}")


def _as_function(step: object, names: set[str]) -> Callable[[str], str]:
    if isinstance(step, EitherWay):
        return _as_function(step.starting_from(names), names)
    if isinstance(step, Mapping):
        if unknown := [repr(old) for old in step if old not in names]:
            raise TensorNotFoundError(f"there is no {some_of(unknown)} to rename; {_KEYS_ONLY}")
        return lambda name: step.get(name, name)
    if callable(step):
        return step
    match step:
        case (str() | re.Pattern() as pattern, str(replacement)):
            try:
                re.sub(pattern, replacement, "")
            except (re.error, IndexError) as error:
                message = f"cannot rename {pattern!r} to {replacement!r}: {error}"
                raise InvalidArgumentError(message) from None
            return lambda name: re.sub(pattern, replacement, name)
    raise TypeError(f"rename takes a mapping, a function or (pattern, replacement), not {step!r}")


def _unmarked(key: str) -> str:
    key = key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")
    return key.replace("/.ATTRIBUTES/", "/").replace("/.OPTIMIZER_SLOT/", "/")
