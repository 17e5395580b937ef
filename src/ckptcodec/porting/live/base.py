"""What ``load_into`` needs of a framework's model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple, Protocol, TypeAlias

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Shape
from ckptcodec.model.reading import Model
from ckptcodec.porting.layers.stored import model_of
from ckptcodec.porting.matching.as_rules import REST
from ckptcodec.rules.rule import RuleSet
from ckptcodec.rules.steps import Step
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.transform.plan import RuleApplication


@dataclass(frozen=True)
class Source:
    """A checkpoint, before and after the rules."""

    stored: TensorSet
    tensors: TensorSet
    #: Those of the live model.
    arguments: Sequence[str]
    rules: RuleSet | None = None
    #: By the names that they make.
    applications: Mapping[str, RuleApplication] = field(default_factory=dict)

    @cached_property
    def model(self) -> Model | None:
        return model_of(self.stored, self.arguments)

    @property
    def is_matched(self) -> bool:
        """Whether the last rule drops all that is left, so that nobody has chosen what goes."""
        last = self.rules.rules[-1] if self.rules and self.rules.rules else None
        return bool(
            last and last.drops and last.is_optional and last.sources[0].text == REST["from"]
        )

    def origins(self, name: str) -> tuple[str, ...]:
        """The keys that a tensor is made of."""
        if made := self.applications.get(name):
            return made.sources
        return (name,) if name in self.stored else ()

    def steps(self, name: str) -> tuple[Step, ...]:
        return made.steps if (made := self.applications.get(name)) else ()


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


#: It is told of each call of a layer: the layer's name, the names of its weights, its result,
#: and the axis that has the result's channels.
Watcher: TypeAlias = Callable[[str, Sequence[str], "Array", int], None]
#: In order, or by their keys if the model returns a dict of tensors.
Outputs: TypeAlias = "list[Array] | dict[str, Array]"
#: From the arrays of a model's arguments, those of its outputs.
Runner: TypeAlias = Callable[[Sequence["Array"], Watcher], Outputs]


def keyed(result: object, arrays: list[Array]) -> Outputs:
    """``arrays`` are those of the tensors in what a model has returned, in the same order."""
    if isinstance(result, Mapping) and len(result) == len(arrays):
        return dict(zip(map(str, result), arrays, strict=True))
    return arrays


class LiveModel(Protocol):
    #: Whether it follows an object graph, which rules then have to keep.
    follows_graph: bool
    #: The names of its inputs, in order, if they may differ in order from the stored ones.
    arguments: Sequence[str]

    def pair(self, source: Source) -> Pairing: ...

    def check(self, source: Source, loaded: Mapping[str, str]) -> Findings:
        """``loaded`` has the key for each weight that fits."""

    def explain(self, source: Source, missing: list[str]) -> dict[str, str]:
        """Why some of these weights have no tensor, though the checkpoint may have theirs."""

    def runner(self, values: Mapping[str, Array]) -> Runner | None:
        """It runs the model for inference, with these weights, and leaves the model as it is.

        The floats are float32. None if the model cannot be made to compute that precisely.
        """

    def assign(self, values: Mapping[str, Array]) -> None:
        """They have the weights' shapes and types."""
