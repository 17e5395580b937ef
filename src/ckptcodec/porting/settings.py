"""Reading a model's settings, from JSON or from gin."""

from __future__ import annotations

import ast
import difflib
import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    InvalidArgumentError,
    add_location,
    warn,
)
from ckptcodec.porting.families.base import Config, Family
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
