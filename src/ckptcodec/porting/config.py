"""A model's config.json: from its settings, checked against its shapes and its graph."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ckptcodec.discovery.names import is_saved_model_prefix
from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    InvalidArgumentError,
    add_location,
    warn,
)
from ckptcodec.porting.encoder_graph import GraphFacts
from ckptcodec.porting.families import mesh_gin
from ckptcodec.porting.families import settings as kinds
from ckptcodec.porting.families.base import TASK_HEADS, Family, Shapes, is_under
from ckptcodec.porting.families.dialects import Dialect, Told
from ckptcodec.porting.families.settings import Config, Kind
from ckptcodec.storage import text
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath

#: Settings, or a file of them.
Settings: TypeAlias = Mapping[str, Any] | AnyPath

CONFIG = "config.json"
_OF_THE_HEAD = ("architectures", "num_labels", "id2label", "label2id", "problem_type")
_IN_YAML = re.compile(
    r"^\s*(hidden_activation|mlm_activation|norm_first):[ \t]*['\"]?(\w+)", re.MULTILINE
)
#: The activations that transformers has under several names, by one of those names.
_SYNONYMS = dict.fromkeys(("gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"), "gelu_new")
_SYNONYMS |= {"gelu_python": "gelu", "swish": "silu"}
_GELUS = {"gelu": "the exact form, with erf", "gelu_new": "the tanh form"}


@dataclass
class Stated:
    """The settings in files and from the user, by transformers' keys."""

    of_model: Config = field(default_factory=dict)
    of_tokenizer: Config = field(default_factory=dict)
    #: The keys whose values the user gave directly, and not in a file.
    chosen: set[str] = field(default_factory=set)

    @property
    def architecture(self) -> str | None:
        return str(self.of_model["architectures"][0]) if "architectures" in self.of_model else None


def resolved(
    dialect: Dialect, given: Settings | list[Settings] | None, storage_options: StorageOptions
) -> list[Mapping[str, Any] | StorePath]:
    """A folder stands for the authors' file in it, or else for its config.json."""
    found: list[Mapping[str, Any] | StorePath] = []
    for each in given if isinstance(given, list) else [given or {}]:
        if isinstance(each, Mapping):
            found.append(each)
            continue
        path = resolve(each, storage_options)
        if path.is_folder():
            names = (*dialect.settings_files, *dialect.family.settings_files, CONFIG)
            files = [path / name for name in names]
            path = next(filter(StorePath.is_file, files), files[0])
        if not path.is_file() and not path.is_pipe():
            message = "this is neither a file of settings nor KEY=VALUE"
            raise path.refusal() or CheckpointNotFoundError(message, file=str(path))
        found.append(path)
    return found


def folders_near(path: StorePath) -> list[StorePath]:
    """Where the files that go with a checkpoint may be."""
    if is_saved_model_prefix(path):
        return [path.parent, path.parent.parent, path.parent.parent / "assets"]
    return [path.parent]


def gather(
    dialect: Dialect, checkpoint: StorePath | None, given: list[Mapping[str, Any] | StorePath]
) -> Stated:
    """The settings beside the checkpoint, and over them those that are given."""
    family, stated = dialect.family, Stated()
    beside = _file_beside(dialect, checkpoint) if checkpoint else None
    found: Config = {}
    files: dict[str, StorePath] = {}  # the last file that has each key
    for each in [beside, *given] if beside else given:
        if isinstance(each, StorePath):
            settings = _from_file(family, each)
            files |= dict.fromkeys(settings, each)
            stated.chosen -= settings.keys()
        else:
            renamed = {"dtype" if k == "torch_dtype" else str(k): v for k, v in each.items()}
            settings = family.translate(renamed)
            stated.chosen |= settings.keys()
        found |= settings
    if isinstance(names := found.get("architectures"), str | list):
        names = [names] if isinstance(names, str) else names
        found["architectures"] = [n.removeprefix("TF") if isinstance(n, str) else n for n in names]

    of_tokenizer = dict(kinds.OF_TOKENIZERS)
    for vocabulary in family.vocabularies:
        of_tokenizer |= vocabulary.settings
    known, reasons = {**family.settings, **of_tokenizer}, []
    for key, value in found.items():
        if (kind := known.get(key)) is None:
            is_waived = value is None and key in files
            if not is_waived and key not in kinds.IDLE and key not in family.idle_settings:
                reasons.append(_unknown(key, known, files.get(key)))
        elif kind.fits(value):
            value = float(value) if kind in (kinds.FLOAT, kinds.SMALL_FLOAT) else value
            (stated.of_tokenizer if key in of_tokenizer else stated.of_model)[key] = value
        elif value is not None or key not in files:  # in a file, null says nothing
            reasons.append(f"{key} is {value!r:.100}, but has to be {kind.wanted}")
    if reasons:
        raise family.misfit(reasons)
    return stated


def read_json(path: StorePath) -> dict[str, Any]:
    content = text.read(path)
    try:
        settings = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"this is not valid JSON: {error}", file=str(path)) from None
    if not isinstance(settings, dict):
        raise InvalidArgumentError("this is not a JSON object", file=str(path))
    return settings


def encode(config: Config) -> bytes:
    try:
        return f"{json.dumps(config, indent=2, sort_keys=True)}\n".encode()
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the settings cannot be written as JSON: {error}") from None


def _file_beside(dialect: Dialect, checkpoint: StorePath) -> StorePath | None:
    folders = folders_near(checkpoint)
    for path in (folder / name for name in dialect.settings_files for folder in folders):
        if path.is_file():
            return path
    # A run's config.json may as well be a training script's.
    marks = {"model_type", *(dialect.family.heads or ())[:1]}
    for path in filter(StorePath.is_file, (folder / CONFIG for folder in folders)):
        try:
            settings = read_json(path)
        except InvalidArgumentError:
            continue
        if marks & settings.keys() and settings.get("model_type") in (None, dialect.family.name):
            return path
    return None


def _from_file(family: Family, path: StorePath) -> Config:
    ending = path.name.lower().rpartition(".")[2]
    try:
        if ending == "gin":
            settings = mesh_gin.parse(text.read(path))
        elif ending in ("yaml", "yml"):
            settings = _from_yaml(text.read(path))
        else:
            settings = read_json(path)
            settings.pop("torch_dtype", None)  # which is the type of some other file's weights
            settings = {k: v for k, v in settings.items() if (k, v) != ("tokenizer_class", None)}
        return family.translate(settings)
    except CheckpointError as error:
        add_location(error, file=str(path))
        raise


def _from_yaml(content: str) -> Config:
    """The Model Garden's params.yaml. Shapes tell all of its encoder's settings but these."""
    found: Config = {}
    for name, word in _IN_YAML.findall(content):
        key, value = (
            ("hidden_act", word) if name != "norm_first" else (name, word.lower() == "true")
        )
        if found.setdefault(key, value) != value:
            raise InvalidArgumentError(f"this has several values for {name}")
    return found


def _unknown(key: str, known: Mapping[str, Kind], file: StorePath | None) -> str:
    if file is not None:
        return (
            f"{file.name} has the unknown setting {key}, which may change what the model computes; "
            f"if it does not, give --config {key}=null"
        )
    near = difflib.get_close_matches(key, known, 1)
    hint = f"did you mean {near[0]}?" if near else f"the settings are {', '.join(sorted(known))}"
    return f"there is no setting {key}; {hint}"


class Configuration:
    """``config`` is config.json. ``assumed`` explains each setting in it that nothing settled."""

    def __init__(
        self,
        dialect: Dialect,
        stated: Stated,
        shapes: Shapes,
        told: Told,
        graph: GraphFacts,
        tokenizer: Mapping[str, bytes],
    ) -> None:
        """``told`` is what the weights showed before they were ported."""
        family = self._family = dialect.family
        self._dialect, self._chosen = dialect, stated.chosen
        self.config, self.assumed = dict(stated.of_model), dict[str, str]()
        self._reasons = list(graph.faults)

        self._choose_architecture(shapes, graph)
        measured = _measure(family, shapes, self.config["architectures"][0])
        measured |= told.settings | {"model_type": family.name}
        self._agree_with(measured, "the checkpoint")
        lacking = (name for key, (name, _) in family.sizes.items() if key not in measured)
        self._reasons += [f"the checkpoint has no matrix for {n!r}" for n in dict.fromkeys(lacking)]
        self._agree_with(
            {k: v for k, v in graph.settings.items() if k != "hidden_act"}, "the graph"
        )
        self._reasons += self._faults_of_sizes()
        if traced := graph.settings.get("hidden_act"):
            self._take_activation(traced)
        if self._reasons:
            raise family.misfit(self._reasons)

        assumptions = family.assumptions(shapes)
        untold = sorted(assumptions.keys() - self.config.keys())
        self.config = assumptions | family.defaults(self.config, tokenizer) | self.config
        if not traced and self.config.get("hidden_act") == "gelu":
            self._choose_gelu(graph.gelu)
        if not traced:
            self.assumed |= {k: why for k, why in told.doubts.items() if k not in self.config}
        for key in untold:
            why = f"{self.config[key]!r}, as in the published models"
            self.assumed[key] = why
            warn(f"nothing tells {key}, so it is {why}; --config {key}=... changes that")

    def _agree_with(self, facts: Config, where: str) -> None:
        self._reasons += [
            f"{key} is {self.config[key]!r} in the settings, but {value} in {where}"
            for key, value in facts.items()
            if self.config.get(key, value) != value
        ]
        self.config |= facts

    def _choose_architecture(self, shapes: Shapes, graph: GraphFacts) -> None:
        """A file may be from before fine-tuning, so the checkpoint's own head comes first."""
        choices = self._family.architectures
        stated = self.config.get("architectures", [None])[0]
        is_chosen = "architectures" in self._chosen
        is_binding = is_chosen or CONFIG in self._dialect.settings_files  # transformers saved both
        if is_binding and "architectures" in self.config and str(stated) not in choices:
            message = f"it cannot be a {stated!r}; choose from {', '.join(choices)}"
            raise self._family.misfit([message])
        if is_chosen:
            return

        def has(part: str) -> bool:
            return any(is_under(name, [part]) for name in shapes)

        def task(name: str) -> set[str]:
            return {part.split(".")[0] for part in choices[name]} & set(TASK_HEADS)

        fitting = [name for name, parts in choices.items() if all(map(has, parts))]
        if stated in fitting and task(stated) >= task(fitting[0]):
            return
        if stated is not None:
            for key in set(_OF_THE_HEAD) - self._chosen:
                self.config.pop(key, None)
        best = next(iter(fitting), list(choices)[-1])
        self.config["architectures"] = [best]
        if graph.skips_the_pooler:
            self._reasons.append(
                "in the graph, the classifier does not take the pooler's output; if it classifies "
                f"each token, give --config architectures={best.split('For')[0]}"
                "ForTokenClassification"
            )

    def _faults_of_sizes(self) -> Iterator[str]:
        family, config = self._family, self.config
        for key in (*(family.heads or ())[:1], *family.required):
            if key not in config:
                yield (
                    f"no shape tells {key}, and no {self._dialect.settings_files[0]} beside the "
                    f"checkpoint does; give it with --config {key}=N, or --config FILE"
                    f"{family.advice_on_sizes}"
                )
        if family.heads:
            key, width = family.heads
            if config.get(width, 0) % config.get(key, 1):
                yield f"{key} is {config[key]}, but has to be a whole number that divides {width}"
        if (pad := config.get("pad_token_id")) and pad >= config.get("vocab_size", pad + 1):
            yield f"pad_token_id is {pad}, but has to be less than vocab_size"
        problem = config.get("problem_type")
        if problem == "single_label_classification" and config.get("num_labels") == 1:
            yield f"problem_type is {problem!r}, but there is only one label"

    def _take_activation(self, traced: str) -> None:
        stated = self.config.get("hidden_act", traced)
        meant = _SYNONYMS.get(stated, stated)
        is_chosen = "hidden_act" in self._chosen
        if traced not in kinds.ACTIVATIONS:
            if not is_chosen:
                self._reasons.append(
                    f"the graph's activation is {traced}, which is not known; if transformers "
                    "has it, name it with --config hidden_act=NAME"
                )
        elif meant == traced:
            self.config["hidden_act"] = stated
        elif not {meant, traced} <= _GELUS.keys():
            self._agree_with({"hidden_act": traced}, "the graph")
        elif is_chosen:
            warn(f"hidden_act is {stated!r}, as given, though the graph has {traced!r}")
        else:
            self.config["hidden_act"] = traced

    def _choose_gelu(self, by_ops: str | None) -> None:
        """In the authors' files, "gelu" names either of two functions."""
        if "hidden_act" in self._chosen or not (usual := self._dialect.gelu):
            return
        self.config["hidden_act"] = by_ops or usual
        if not by_ops:
            other = next(name for name in _GELUS if name != usual)
            self.assumed["hidden_act"] = (
                f"{usual!r}, {_GELUS[usual]}, since no graph tells which GELU it is; for "
                f"{_GELUS[other]}, give --config hidden_act={other}"
            )


def _measure(family: Family, shapes: Shapes, architecture: str) -> Config:
    found: Config = {
        key: shapes[name][axis]
        for key, (name, axis) in family.sizes.items()
        if len(shapes.get(name, ())) == 2
    }
    for key, start in family.depths.items():
        numbers = (re.match(rf"{re.escape(start)}([0-9]+)\.", name) for name in shapes)
        found[key] = len({number[1] for number in numbers if number})
    return found | family.measure(shapes, architecture)
