"""A rule and a set of rules, forwards and backwards."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from ckptcodec.errors import InvalidArgumentError, refusal
from ckptcodec.rules.steps import Step
from ckptcodec.rules.template import Template

Unmatched = Literal["keep", "drop", "error"]


@dataclass(frozen=True, eq=False)
class Rule:
    number: int  # its place in the file, from 1
    sources: tuple[Template, ...]
    #: With none, a tensor keeps its name.
    targets: tuple[Template, ...]
    steps: tuple[Step, ...]
    drops: bool
    is_optional: bool

    def __str__(self) -> str:
        return f"rule {self.number} ({self.sources[0].text!r})"

    def reversed(self) -> Rule:
        steps = tuple(step.undone() for step in reversed(self.steps))
        if not self.targets:
            return replace(self, steps=steps)
        for target in self.targets:
            if lost := sorted(self.sources[0].fields - target.fields):
                raise InvalidArgumentError(f"{target.text!r} does not tell what {{{lost[0]}}} was")
        return replace(self, sources=self.targets, targets=self.sources, steps=steps)


@dataclass(frozen=True)
class RuleSet:
    rules: tuple[Rule, ...]
    unmatched: Unmatched = "keep"
    #: Its file or its built-in name, for messages.
    name: str | None = None

    def reversed(self) -> RuleSet:
        """What was dropped cannot come back, so those rules are passed over.

        A name that a rule spells out can have come from no other, so such rules go first.
        """
        rules, reasons = [], []
        for rule in self.rules:
            try:
                rules += [] if rule.drops else [rule.reversed()]
            except InvalidArgumentError as error:
                reasons.append(f"{rule}: {error}")
        if reasons:
            raise refusal("the rules cannot be reversed", reasons, self.name)
        rules.sort(key=lambda rule: bool(rule.sources[0].fields))
        return replace(self, rules=tuple(rules))
