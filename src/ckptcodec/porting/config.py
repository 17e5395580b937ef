"""A model's config.json: from its settings, in JSON or gin, checked against its shapes."""

from __future__ import annotations

import ast
import difflib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    InvalidArgumentError,
    RefusalError,
    add_location,
    refusal,
    warn,
)
from ckptcodec.porting.families.base import Config, Family, Shapes
from ckptcodec.storage import text
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath

#: Settings, or a file of them.
Settings: TypeAlias = Mapping[str, Any] | AnyPath

_BINDING = re.compile(r"^[ \t]*([\w./]+)[ \t]*=[ \t]*(?:\\\s*)?(.*)", re.MULTILINE)
_MODULES = re.compile(r"(?:\w+\.)+(?=\w+\.\w+$)")  # of a.b.Class.parameter


def resolved(
    family: Family, given: Settings | list[Settings] | None, storage_options: StorageOptions
) -> list[Mapping[str, Any] | StorePath]:
    """A folder stands for the authors' file in it."""
    found: list[Mapping[str, Any] | StorePath] = []
    for each in given if isinstance(given, list) else [given or {}]:
        if isinstance(each, Mapping):
            found.append(each)
            continue
        path = resolve(each, storage_options)
        path = path / family.settings_file if path.is_folder() else path
        if not path.is_file() and not path.is_pipe():
            message = "this is neither a file of settings nor KEY=VALUE"
            raise path.refusal() or CheckpointNotFoundError(message, file=str(path))
        found.append(path)
    return found


def gather(
    family: Family, checkpoint: StorePath | None, given: list[Mapping[str, Any] | StorePath]
) -> Config:
    """Those beside the checkpoint, and over them those that are given."""
    found = {}
    if checkpoint and (beside := checkpoint.with_name(family.settings_file)).is_file():
        found = _from_file(family, beside, takes_all=False)
    for each in given:
        if isinstance(each, StorePath):
            found |= _from_file(family, each, takes_all=not _is_gin(each))
        else:
            found |= (translated := family.translate(each))
            _warn_of_misspellings(family, translated)
    return found


def read_json(path: StorePath) -> dict[str, Any]:
    content = text.read(path)
    try:
        settings = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"this is not valid JSON: {error}", file=str(path)) from None
    if not isinstance(settings, dict):
        raise InvalidArgumentError("this is not a JSON object", file=str(path))
    return settings


def _from_file(family: Family, path: StorePath, *, takes_all: bool) -> Config:
    settings = _from_gin(text.read(path)) if _is_gin(path) else read_json(path)
    try:
        found = family.translate(settings)
    except CheckpointError as error:
        add_location(error, file=str(path))
        raise
    known = (*family.settings, *family.tokenizer_settings)
    return {key: value for key, value in found.items() if takes_all or key in known}


def _warn_of_misspellings(family: Family, settings: Config) -> None:
    """Any key may be one of transformers', so only those that are nearly ours are doubted."""
    known = [*family.settings, *family.tokenizer_settings, "architectures", "num_labels", "dtype"]
    for key in settings.keys() - known:
        for near in difflib.get_close_matches(key, known, 1, cutoff=0.85):
            warn(f"{key} goes into config.json as it is; did you mean {near}?")


def _is_gin(path: StorePath) -> bool:
    return path.name.lower().endswith(".gin")


def _from_gin(content: str) -> dict[str, Any]:
    """The bindings to literals on one line, and to macros of those. Nothing is evaluated."""
    written = {_MODULES.sub("", name): value for name, value in _BINDING.findall(content)}
    settings = {}
    for name, value in written.items():
        if macro := re.match(r"%([\w./]+)", value):
            value = written.get(macro[1], "")
        try:
            settings[name] = ast.literal_eval(value.strip())
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            continue  # a reference to a function, which no setting of ours is
    return settings


def configure(
    family: Family, settings: Config, shapes: Shapes, tokenizer: Mapping[str, bytes]
) -> Config:
    measured = _measure(family, shapes)
    config = settings | measured
    reasons = [
        f"{key} is {settings[key]!r} in the settings, but {value} in the checkpoint"
        for key, value in measured.items()
        if settings.get(key) not in (value, None)
    ]
    lacking = (name for key, (name, _) in family.sizes.items() if key not in measured)
    reasons += [f"the checkpoint has no matrix for {name!r}" for name in dict.fromkeys(lacking)]
    reasons += _faults_of_heads(family, config)
    if reasons:
        raise misfit(family, reasons)

    assumptions = family.assumptions(shapes)
    defaults = (
        {"model_type": family.name} | assumptions | family.defaults(config, shapes, tokenizer)
    )
    if isinstance(config.get("architectures"), str):
        config["architectures"] = [config["architectures"]]
    if reasons := list(_faults_of_types(family, config, defaults)):
        raise misfit(family, reasons)
    for key in assumptions.keys() - config.keys():
        warn(
            f"nothing tells {key}, so it is {assumptions[key]!r}, as in the published models; "
            f"--config {key}=... changes that"
        )
    return defaults | config


def misfit(family: Family, reasons: list[str]) -> RefusalError:
    return refusal(f"this cannot be exported as {family.name}", reasons)


def encode(config: Config) -> bytes:
    try:
        return f"{json.dumps(config, indent=2, sort_keys=True)}\n".encode()
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the settings cannot be written as JSON: {error}") from None


def _measure(family: Family, shapes: Shapes) -> Config:
    found: Config = {
        key: shapes[name][axis]
        for key, (name, axis) in family.sizes.items()
        if len(shapes.get(name, ())) == 2
    }
    for key, start in family.depths.items():
        numbers = (re.match(rf"{re.escape(start)}([0-9]+)\.", name) for name in shapes)
        found[key] = len({number[1] for number in numbers if number})
    return found | family.measure(shapes)


def _faults_of_heads(family: Family, config: Config) -> Iterator[str]:
    if family.heads is None:
        return
    key, width = family.heads
    if (heads := config.get(key)) is None:
        yield (
            f"no shape tells the number of heads, and no {family.settings_file} beside the "
            f"checkpoint does; give it with --config {key}=N, or --config FILE"
        )
    elif type(heads) is not int or heads < 1 or config.get(width, 0) % heads:
        yield f"{key} is {heads!r}, but has to be a whole number that divides {width}"


def _faults_of_types(family: Family, config: Config, defaults: Config) -> Iterator[str]:
    for key, default in defaults.items():
        value = config.get(key, default)
        if isinstance(default, str | list | dict) and not (type(value) is type(default) and value):
            yield f"{key} is {value!r:.100}, but has to be such as {json.dumps(default):.100}"
    for key, kind in family.tokenizer_settings.items():
        if config.get(key) is not None and type(config[key]) is not kind:
            wanted = "true or false" if kind is bool else "a number"
            yield f"{key} is {config[key]!r}, but has to be {wanted}"
    chosen = config.get("architectures")
    if isinstance(chosen, list) and chosen and chosen[0] not in family.architectures:
        yield f"it cannot be a {chosen[0]!r}; choose from {', '.join(family.architectures)}"
