"""What some files tell of a tensor, beside its key."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

Role = Literal["model", "optimizer", "bookkeeping"]
ROLES: tuple[Role, ...] = ("model", "optimizer", "bookkeeping")


def is_default_name(name: str) -> bool:
    """Whether it is what TensorFlow or Keras 3 calls a variable that was given no name."""
    return bool(re.fullmatch(r"[Vv]ariable(?:_[0-9]+)?", name))


class Variable(NamedTuple):
    name: str | None  # the variable's own, such as "dense/kernel", if the file records it
    role: Role
