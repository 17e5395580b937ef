"""What ``load_into`` needs of a framework's model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Shape
from ckptcodec.tensors.sets import TensorSet


class Weight(NamedTuple):
    shape: Shape
    dtype: str
    #: The key of the tensor that is meant for it, if there is one.
    key: str | None
    #: Whether the model is whole without it, as it is if a tied weight is given once.
    is_optional: bool = False


class Pairing(NamedTuple):
    #: The model's, by its own names for them.
    weights: dict[str, Weight]
    #: Keys that need no place in the model, though they look like weights.
    spare: frozenset[str] = frozenset()


class LiveModel(Protocol):
    #: Whether it follows an object graph, which rules then have to keep.
    follows_graph: bool

    def pair(self, source: TensorSet, *, has_rules: bool) -> Pairing: ...

    def assign(self, values: Mapping[str, Array]) -> None:
        """They have the weights' shapes and types."""
