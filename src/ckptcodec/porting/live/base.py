"""What ``load_into`` needs of a framework's model."""

from __future__ import annotations

from collections.abc import Mapping, Set
from types import MappingProxyType
from typing import NamedTuple, Protocol

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Shape
from ckptcodec.rules.steps import Step
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.transform.plan import RuleApplication


class Source(NamedTuple):
    """A checkpoint, before and after the rules."""

    stored: TensorSet
    tensors: TensorSet
    #: By the names that they make. None if there are no rules.
    applications: Mapping[str, RuleApplication] | None = None
    #: Whether the rules end as those of ``match`` do, by dropping whatever is left.
    is_matched: bool = False

    def origins(self, name: str) -> tuple[str, ...]:
        """The keys that a tensor is made of."""
        if made := (self.applications or {}).get(name):
            return made.sources
        return (name,) if name in self.stored else ()

    def steps(self, name: str) -> tuple[Step, ...]:
        return made.steps if (made := (self.applications or {}).get(name)) else ()


class Weight(NamedTuple):
    shape: Shape
    dtype: str
    #: The key of the tensor that is meant for it, if there is one.
    key: str | None
    #: Whether the model is whole without it, as it is if a tied weight is given once.
    is_optional: bool = False
    #: Its values, if they are stored in another layout.
    converted: LazyTensor | None = None


class Pairing(NamedTuple):
    #: The model's, by its own names for them.
    weights: dict[str, Weight]
    #: Keys that need no place in the model, though they look like weights.
    spare: frozenset[str] = frozenset()


class Findings(NamedTuple):
    """What the checkpoint's model says of a pairing."""

    #: By the name of a layer or an output of the live model: how it computes something else.
    differences: Mapping[str, str] = MappingProxyType({})
    #: The stored keys on which the outputs of the loaded layers depend.
    needed: Set[str] = frozenset()


class LiveModel(Protocol):
    #: Whether it follows an object graph, which rules then have to keep.
    follows_graph: bool

    def pair(self, source: Source) -> Pairing: ...

    def check(self, source: Source, loaded: Mapping[str, str]) -> Findings:
        """``loaded`` has the key for each weight that fits."""

    def explain(self, source: Source, missing: list[str]) -> dict[str, str]:
        """Why some of these weights have no tensor, though the checkpoint may have theirs."""

    def assign(self, values: Mapping[str, Array]) -> None:
        """They have the weights' shapes and types."""
