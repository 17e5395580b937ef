"""What ``export`` has to know of a model, beside its rules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeAlias

from ckptcodec.core.regions import Shape

#: Settings, by the keys of transformers' config.json.
Config: TypeAlias = dict[str, Any]
#: By transformers' names.
Shapes: TypeAlias = Mapping[str, Shape]


class Family(ABC):
    #: Its ``model_type`` in transformers, and the name of its built-in rules.
    name: str
    #: A tensor that only this family has, and how the names of the model proper start.
    signature: str
    scopes: tuple[str, ...]

    #: The authors' settings, beside the checkpoint, and those of them that transformers takes.
    settings_file: str
    settings: tuple[str, ...]
    #: The setting that counts the heads, and the one that they divide.
    heads: tuple[str, str] | None = None
    #: The settings that shapes tell: each is the length of a tensor's axis.
    sizes: ClassVar[Mapping[str, tuple[str, int]]]
    #: And those that count layers: each has what comes before the layer's number in a name.
    depths: ClassVar[Mapping[str, str]]

    #: The classes of transformers that it can be written for.
    architectures: tuple[str, ...]
    #: How the names start that a checkpoint may have though the architecture has no use for them.
    spare: tuple[str, ...] = ()

    tokenizer_class: str
    #: Each file that the tokenizer needs, and the names that it may have beside the checkpoint.
    tokenizer_files: ClassVar[Mapping[str, tuple[str, ...]]]
    #: The settings that are the tokenizer's, and their types.
    tokenizer_settings: ClassVar[Mapping[str, type]] = {}

    def translate(self, settings: Mapping[str, Any]) -> Config:
        """From the authors' keys to transformers'. Any others stay as they are."""
        return dict(settings)

    def measure(self, shapes: Shapes) -> Config:
        """What else the tensors tell, beside ``sizes`` and ``depths``."""
        return {}

    def assumptions(self, shapes: Shapes) -> Config:
        """As in the published models. A warning names each one that has to be used."""
        return {}

    @abstractmethod
    def defaults(self, config: Config, shapes: Shapes, tokenizer: Mapping[str, bytes]) -> Config:
        """The rest of config.json, ``architectures`` included."""

    @abstractmethod
    def weights(self, config: Config) -> dict[str, Shape]:
        """Exactly those that transformers loads into the model of this configuration."""

    def tokenizer_config(self, config: Config, tokenizer: Mapping[str, bytes]) -> Config:
        return {}

    def count_tokens(self, tokenizer: Mapping[str, bytes]) -> int | None:
        """None if the files are not ones that we can read."""
        return None


def affine(name: str, weight: Shape, bias: int) -> dict[str, Shape]:
    return {f"{name}.weight": weight, f"{name}.bias": (bias,)}
