"""A port of some tensors: a rule without templates, and the tensors that it makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ckptcodec.rules import reading
from ckptcodec.rules.steps import Step
from ckptcodec.tensors.lazy import LazyTensor


class Port(NamedTuple):
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    #: The other keys of its rule, such as "rearrange".
    steps: Mapping[str, Any]
    #: Why it may be wrong. Only equal values can then settle it.
    doubt: str | None = None

    def rule(self) -> dict[str, Any]:
        rule: dict[str, Any] = {}
        for side, names in (("from", self.sources), ("to", self.targets)):
            escaped = [name.replace("{", "{{").replace("}", "}}") for name in names]
            rule |= {side: escaped if escaped[1:] else escaped[0]} if names else {}
        return rule | dict(self.steps)

    def parsed(self) -> tuple[Step, ...]:
        return reading.read([self.rule()]).rules[0].steps

    def made_of(self, tensors: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
        """By its targets. Raises an InvalidArgumentError if the tensors do not fit."""
        values = [tensors[key] for key in self.sources]
        for step in self.parsed():
            values = step.apply(values)
        return dict(zip(self.targets, values, strict=True))


def created(target: str, shape: tuple[int, ...], value: int) -> Port:
    return Port((), (target,), {"create": {"shape": list(shape), "value": value}})
