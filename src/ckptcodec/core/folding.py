"""Short lists of names, in which layer_0/kernel to layer_11/kernel are layer_{0..11}/kernel."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from ckptcodec.errors import some_of

_NUMBER = re.compile(r"([0-9]{1,18})")
_MAX_LISTED = 20


def outline(name: str) -> tuple[str, ...]:
    """The text between a name's numbers. Names with the same outline fold into one."""
    return tuple(_NUMBER.split(name)[::2])


def numbers(name: str) -> list[str]:
    return _NUMBER.findall(name)


def separator(name: str) -> str:
    """Between the parts of a name: TensorFlow's, or else PyTorch's."""
    return "/" if "/" in name else "."


def natural_key(name: str) -> str:
    """Sorts layer_2 before layer_10."""

    def with_its_length(number: re.Match[str]) -> str:
        digits = number[0].lstrip("0")
        return f"{len(digits):02}{digits}"

    return _NUMBER.sub(with_its_length, name)


def fold(names: Iterable[str]) -> list[str]:
    alike = defaultdict(list)
    for name in names:
        alike[outline(name)].append(_NUMBER.split(name))
    return [name for group in alike.values() for name in _folded(group)]


def _folded(group: list[list[str]]) -> list[str]:
    """One folded name only if it stands for no name that the group lacks."""
    columns = [list(dict.fromkeys(column)) for column in zip(*group, strict=True)]
    if math.prod(map(len, columns)) == len(set(map(tuple, group))):
        return ["".join(c[0] if len(c) == 1 else f"{{{_ranges(c)}}}" for c in columns)]
    # Else the first number that varies is folded only where the same names follow it.
    at = next(i for i, column in enumerate(columns) if len(column) > 1)
    rests = defaultdict(set)
    for parts in group:
        rests[parts[at]].add(tuple(parts[at + 1 :]))
    by_rest = defaultdict(list)
    for parts in group:
        by_rest[frozenset(rests[parts[at]])].append(parts)
    if len(by_rest) > 1:
        return [name for part in by_rest.values() for name in _folded(part)]
    start = "".join(group[0][:at]) + f"{{{_ranges(columns[at])}}}"
    return [start + rest for rest in _folded([p[at + 1 :] for p in group if p[at] == group[0][at]])]


def scopes(names: Collection[str], among: Iterable[str]) -> list[str]:
    """With "scope/*" for several names, where ``among`` has no other in that scope."""

    def scopes_of(name: str) -> list[str]:
        return [name[: slash.end()] for slash in re.finditer("/", name)]

    mixed = {scope for other in set(among).difference(names) for scope in scopes_of(other)}
    by_scope = defaultdict(list)
    for name in names:
        by_scope[next((s for s in scopes_of(name) if s not in mixed), name)].append(name)
    return [f"{scope}*" if len(group) > 1 else group[0] for scope, group in by_scope.items()]


def listed(names: Iterable[str]) -> str:
    """For a message."""
    return some_of([repr(name) for name in fold(names)], _MAX_LISTED)


def _ranges(numbers: Sequence[str]) -> str:
    runs: list[list[str]] = []
    for number in sorted(numbers, key=int):
        if runs and int(number) == int(runs[-1][-1]) + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    texts = [run[0] if len(run) == 1 else f"{run[0]}..{run[-1]}" for run in runs]
    return ",".join(texts if len(texts) <= 6 else [*texts[:3], "...", texts[-1]])
