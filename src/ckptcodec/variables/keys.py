"""How TensorFlow spells the keys of an object-based checkpoint.

    PATH/.ATTRIBUTES/VARIABLE_VALUE                                  a variable
    PATH/.OPTIMIZER_SLOT/OPTIMIZER/NAME/.ATTRIBUTES/VARIABLE_VALUE   its slot
    PATH/.ATTRIBUTES/table-keys                                      part of another kind of object

A path is the attribute names that lead from the root to an object, with slashes between them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

#: TensorFlow finds an object's tensors by taking its key up to here, and adding their own names.
MARK = "/.ATTRIBUTES/"
VALUE = f"{MARK}VARIABLE_VALUE"

_SLOT = "/.OPTIMIZER_SLOT/"


class Slot(NamedTuple):
    variable: str  # a key
    optimizer: str  # a path
    name: str

    @property
    def key(self) -> str:
        return f"{path_of(self.variable)}{_SLOT}{self.optimizer}/{self.name}{VALUE}"


def as_slot(key: str) -> Slot | None:
    variable, mark, rest = path_of(key).partition(_SLOT)
    optimizer, _, name = rest.rpartition("/")
    return Slot(variable + VALUE, optimizer, name) if mark and key.endswith(VALUE) else None


def path_of(key: str) -> str:
    return f"/{key}".partition(MARK)[0][1:]


def unmarked(key: str) -> str:
    """The key without TensorFlow's marks, as in "dense/kernel/optimizer/m"."""
    return key.removesuffix(VALUE).replace(MARK, "/").replace(_SLOT, "/")


def with_ending(name: str, key: str) -> str:
    """``name`` as a key that ends as ``key`` does, without which TensorFlow can't restore it."""
    _, mark, own = key.partition(MARK)
    return path_of(name) + mark + own if mark else name


def join(attributes: Iterable[str]) -> str:
    return "/".join(name.replace(".", "..").replace("/", ".S") for name in attributes)


def split(path: str) -> list[str]:
    """The attribute names along a path."""
    escaped = filter(None, path.split("/"))
    return [re.sub(r"\.[.S]", lambda m: "." if m[0] == ".." else "/", name) for name in escaped]
