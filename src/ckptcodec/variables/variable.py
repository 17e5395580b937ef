"""What is known of one tensor: a row of the table of variables."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from ckptcodec.tensors.stored import HasDtypeAndShape

Kind = Literal["weight", "slot", "average", "counter", "table", "other"]
Role = Literal["model", "optimizer", "bookkeeping"]
ROLES: tuple[Role, ...] = ("model", "optimizer", "bookkeeping")


class Variable(NamedTuple):
    kind: Kind
    #: The variable's own name, such as "dense/kernel", if the file records it.
    name: str | None = None
    #: Whether an optimizer keeps it. A moving average may be an optimizer's, or stand alone.
    is_optimizers: bool = False
    #: Of a slot or an average: the keys of the weights that it may belong to. Usually one.
    owners: tuple[str, ...] = ()
    #: What tells it from its owner's other slots, such as "optimizer/m".
    slot: str = ""

    @property
    def role(self) -> Role:
        if self.is_optimizers:
            return "optimizer"
        return "model" if self.kind == "weight" else "bookkeeping"

    @property
    def owner(self) -> str | None:
        return self.owners[0] if len(self.owners) == 1 else None


WEIGHT, OTHER = Variable("weight"), Variable("other")


def could_be_weights(tensor: HasDtypeAndShape) -> bool:
    """Integer and boolean scalars are steps, epochs, save counters and flags."""
    if tensor.dtype.kind in ("bytes", "unknown"):
        return False
    return bool(tensor.shape) or tensor.dtype.kind in ("float", "complex")


def of_optimizer(
    tensor: HasDtypeAndShape, name: str | None, owners: tuple[str, ...] = (), slot: str = ""
) -> Variable:
    """The row of a variable that an optimizer keeps."""
    if slot.rpartition("/")[2] == "average":
        return Variable("average", name, True, owners, slot)
    return Variable("slot" if owners or tensor.shape else "counter", name, True, owners, slot)


def is_default_name(name: str) -> bool:
    """Whether it is what TensorFlow or Keras 3 calls a variable that was given no name."""
    return bool(re.fullmatch(r"[Vv]ariable(?:_[0-9]+)?", name))
