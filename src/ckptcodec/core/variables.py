"""What some files tell of a tensor, beside its key."""

from __future__ import annotations

from typing import Literal, NamedTuple

Role = Literal["model", "optimizer", "bookkeeping"]
ROLES: tuple[Role, ...] = ("model", "optimizer", "bookkeeping")


class Variable(NamedTuple):
    name: str | None  # the variable's own, such as "dense/kernel", if the file records it
    role: Role
