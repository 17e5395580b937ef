"""What ``export`` has to know of a model, beside its rules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, TypeAlias

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Shape
from ckptcodec.errors import RefusalError, refusal
from ckptcodec.porting.families.settings import Config, Kind
from ckptcodec.porting.families.vocabularies import Vocabulary
from ckptcodec.rules import reading
from ckptcodec.rules.rule import Rule

#: By transformers' names.
Shapes: TypeAlias = Mapping[str, Shape]

#: The heads that fine-tuning adds. Any unknown weight beside one may be a layer of it.
TASK_HEADS = ("classifier", "qa_outputs")


class Family(ABC):
    #: Its ``model_type`` in transformers.
    name: str
    #: A tensor that only this family has: by the authors' name, and by transformers'.
    signature: str
    signature_in_transformers: str
    #: How the names of the model proper start, with dots for slashes.
    scopes: tuple[str, ...]

    #: The names that the authors' file of settings may have, beside the checkpoint.
    settings_files: tuple[str, ...]
    #: Every setting that config.json may have.
    settings: ClassVar[Mapping[str, Kind]]
    #: The keys that the authors' file may have though no model computes with them.
    idle_settings: tuple[str, ...] = ()
    #: The setting that counts the heads, and the one that they divide.
    heads: tuple[str, str] | None = None
    #: Any other settings that no shape tells and that have no safe default.
    required: tuple[str, ...] = ()
    #: Ends the message that asks for one of those.
    advice_on_sizes = ""
    #: The settings that shapes tell: each is the length of a tensor's axis.
    sizes: ClassVar[Mapping[str, tuple[str, int]]]
    #: And those that count layers: each has what comes before the layer's number in a name.
    depths: ClassVar[Mapping[str, str]]
    #: transformers' name for the function that the authors call "gelu" in ``hidden_act``.
    gelu: str | None = None

    #: The classes of transformers that it can be written for, and the parts that each adds to the
    #: model proper. The first class whose parts are all in the checkpoint is the default.
    architectures: ClassVar[Mapping[str, tuple[str, ...]]]
    #: How the names start of any other weights that a checkpoint may have and no class uses.
    spare: tuple[str, ...] = ()

    #: The kinds of tokenizer that it may have, the usual one first.
    vocabularies: tuple[type[Vocabulary], ...]

    def rules(self) -> tuple[Rule, ...]:
        """From the authors' names, once they are ``respelled``, towards transformers'."""
        return reading.read(self.name).rules

    def respelled(self, names: Collection[str], architecture: str | None) -> dict[str, str]:
        """How the rules spell each of the authors' names."""
        return {name: name for name in names}

    def own_name(self, name: str) -> str:
        """transformers' name for what the rules give, where the rules are another family's."""
        return name

    def translate(self, settings: Mapping[str, Any]) -> Config:
        """From the authors' keys to transformers'. Any others stay as they are."""
        return dict(settings)

    def measure(self, shapes: Shapes, architecture: str) -> Config:
        """What else the tensors tell, beside ``sizes`` and ``depths``."""
        return {}

    def assumptions(self, shapes: Shapes) -> Config:
        """As in the published models. A warning names each one that has to be used."""
        return {}

    def defaults(self, config: Config, tokenizer: Mapping[str, bytes]) -> Config:
        """The rest of config.json."""
        return {}

    @abstractmethod
    def weights(self, config: Config) -> dict[str, Shape]:
        """Exactly those that transformers loads into the model of this configuration."""

    def neutral_weights(self, config: Config) -> dict[str, Array]:
        """Values that change nothing, for a layer that only transformers' model always has."""
        return {}

    def misfit(self, reasons: list[str]) -> RefusalError:
        return refusal(f"this cannot be exported as {self.name}", reasons)


def affine(name: str, weight: Shape, bias: int) -> dict[str, Shape]:
    return {f"{name}.weight": weight, f"{name}.bias": (bias,)}


def is_under(name: str, parts: Collection[str]) -> bool:
    """Whether a weight such as "cls.predictions.bias" is of a part such as "cls.predictions"."""
    return any(name.startswith(f"{part}.") for part in parts)
