"""Reading a model's settings, from JSON or from gin."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    InvalidArgumentError,
    add_location,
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


def gather(
    family: Family,
    checkpoint: StorePath | None,
    given: Settings | list[Settings] | None,
    storage_options: StorageOptions,
) -> Config:
    """Those beside the checkpoint, and over them those that are given."""
    found = {}
    if checkpoint and (beside := checkpoint.with_name(family.settings_file)).is_file():
        found = _translated(family, beside, takes_all=False)
    for each in given if isinstance(given, list) else [given or {}]:
        if isinstance(each, Mapping):
            found |= family.translate(each)
        elif (path := resolve(each, storage_options)).is_file() or path.is_pipe():
            found |= _translated(family, path, takes_all=not _is_gin(path))
        else:
            message = "this is neither a file of settings nor KEY=VALUE"
            raise path.refusal() or CheckpointNotFoundError(message, file=str(path))
    return found


def _translated(family: Family, path: StorePath, *, takes_all: bool) -> Config:
    try:
        found = family.translate(_read(path))
    except CheckpointError as error:
        add_location(error, file=str(path))
        raise
    return {key: value for key, value in found.items() if takes_all or key in family.settings}


def _read(path: StorePath) -> dict[str, Any]:
    content = text.read(path)
    if _is_gin(path):
        return _from_gin(content)
    try:
        settings = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"this is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise InvalidArgumentError("this is not a JSON object")
    return settings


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
