"""What an export wrote."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ExportReport:
    path: str
    #: "transformers", "torch" or "keras".
    to: str
    #: These three are for transformers: the family, config.json and tokenizer_config.json.
    family: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    tokenizer_config: dict[str, Any] = field(default_factory=dict)
    #: Also for transformers: each setting that no file settled, with what was taken and why.
    assumed: dict[str, str] = field(default_factory=dict)
    #: These two are for the others: the model's names for them, in the order of the new model.
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    files: list[str]
    #: The new name of each tensor that was written, by its old one.
    written: dict[str, str]
    #: Why each of the others was not: "filtered", "training", "duplicate" or "unused".
    dropped: dict[str, str]
    nbytes: int
