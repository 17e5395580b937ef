"""What a match has found so far: the ports, and the weights that are still free."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

from ckptcodec.porting.layers.ports import Port
from ckptcodec.tensors.lazy import LazyTensor

Evidence: TypeAlias = Literal["value", "layer", "name", "shape"]
#: Sources and targets of which any might go with any.
Group: TypeAlias = tuple[list[str], list[str]]

COPY = "one of several copies"


class Link(NamedTuple):
    port: Port
    evidence: Evidence
    notes: list[str]


class Links:
    """``labels`` has, for each side, the names to go by."""

    def __init__(
        self,
        sources: Mapping[str, LazyTensor],
        targets: Mapping[str, LazyTensor],
        labels: tuple[Mapping[str, str], Mapping[str, str]],
    ) -> None:
        self.sources, self.targets, self.labels = sources, targets, labels
        self.found: list[Link] = []
        self.free_sources, self.free_targets = dict.fromkeys(sources), dict.fromkeys(targets)
        #: The free weights that only their values may pair, for each side.
        self.withheld: tuple[set[str], set[str]] = set(), set()
        self.ambiguous: list[Group] = []
        #: By target: why it has no rule, and the rules that may be meant.
        self.unsettled: dict[str, str] = {}
        #: By target: why it is no right port, though it has the source's values.
        self.wrong: dict[str, str] = {}

    def add(self, port: Port, evidence: Evidence, notes: Iterable[str] = ()) -> None:
        self.found.append(Link(port, evidence, list(notes)))
        for key in port.sources:
            self.free_sources.pop(key, None)
        for name in port.targets:
            self.free_targets.pop(name, None)

    def withhold(self, sources: Iterable[str], targets: Iterable[str], why: str = "") -> None:
        self.withheld[0].update(sources)
        self.withheld[1].update(targets := list(targets))
        self.unsettled |= dict.fromkeys(targets if why else (), why)

    def leave_open(self, why: str, *candidates: Port) -> None:
        rules = " or ".join(as_toml(port.rule()) for port in candidates)
        self.withhold(candidates[0].sources, candidates[0].targets, f"{why}; it may be {rules}")

    def is_free(self, port: Port) -> bool:
        are_free = all(key in self.free_sources for key in port.sources)
        return are_free and all(name in self.free_targets for name in port.targets)


def as_toml(value: object) -> str:
    """On one line, and printable."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key} = {as_toml(each)}' for key, each in value.items())}}}"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
