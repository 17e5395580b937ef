"""Saying why a path leads to no single checkpoint, and what there is instead."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from itertools import islice

from ckptcodec.discovery.find import Location, list_checkpoints
from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, Kind
from ckptcodec.formats import foreign, naming
from ckptcodec.storage.files import (
    can_list,
    exists,
    is_file,
    is_folder,
    list_folder,
)
from ckptcodec.storage.source import open_source

_MAX_CANDIDATES = 20
_MAX_LOOKALIKES = 3

# A hint is not worth a long search.
_MAX_SUBFOLDERS = 50
_MAX_OPENED = 100


def not_one(
    subject: str, found: list[Location], folder: str, verb: str = "holds"
) -> CheckpointNotFoundError:
    if found:
        return CheckpointNotFoundError(
            f"{subject} {verb} {len(found)} checkpoints; name one of them: {_listing(found)}",
            kind="ambiguous",
        )
    hint, kind = _hint(folder)
    return CheckpointNotFoundError(f"{subject} {verb} no checkpoint{hint}", kind=kind)


def nothing_at(path: str) -> CheckpointNotFoundError:
    index = naming.prefix_of(path) + naming.INDEX
    if os.path.basename(index) in naming.lacking_indexes(os.path.dirname(path)):
        graph = "a graph holds no values, and " if path.endswith(naming.GRAPH) else ""
        return CheckpointNotFoundError(
            f"the index is missing: {graph}a bundle's data means nothing without {index}",
            file=index,
            kind="missing",
            advice="put it beside the data",
        )
    if path.endswith(naming.GRAPH) and exists(path):
        message = "this is a graph, which holds no values, and its checkpoint is not beside it"
    elif not can_list():
        message = "the server has no such file or prefix (404), nor a state file below it"
    elif exists(path):
        message = "this is not a regular file"
    else:
        message = "there is no such file, folder or checkpoint prefix"
    folder = os.path.dirname(path)
    found = list_checkpoints(folder, _MAX_OPENED)
    hint = f"; that folder has {_listing(found)}" if found else naming.orphan_hint(folder)
    return CheckpointNotFoundError(message + hint, file=path)


def _hint(folder: str) -> tuple[str, Kind]:
    """What there is instead, given a folder that has no checkpoint of its own."""
    if orphans := naming.orphan_hint(folder):
        return orphans, "missing"
    paths = [os.path.join(folder, name) for name in list_folder(folder)]
    subfolders = [path for path in paths if is_folder(path)][:_MAX_SUBFOLDERS]
    if below := [found for sub in subfolders for found in list_checkpoints(sub, _MAX_OPENED)]:
        return f"; below it there are {_listing(below)}", "absent"
    others = filter(None, map(_lookalike, paths[:_MAX_OPENED]))
    return "".join(f"; {other}" for other in islice(others, _MAX_LOOKALIKES)), "absent"


def _lookalike(path: str) -> str | None:
    if path.endswith((".json", ".html", ".xml")) or naming.is_companion(os.path.basename(path)):
        return None
    if not is_file(path):
        return None
    with suppress(OSError, CheckpointError), open_source(path) as source:
        if what := foreign.describe(source) if source.size else "is empty":
            return f"{path} {what}"
    return None


def _listing(found: list[Location]) -> str:
    def naturally(location: Location) -> list[tuple[int, str]]:
        return [(len(p) if p.isdigit() else 0, p) for p in re.split(r"(\d+)", location.path)]

    paths = [location.path for location in sorted(found, key=naturally)]
    if len(paths) > _MAX_CANDIDATES:  # the latest steps are the ones that people want
        paths[1 : 1 - _MAX_CANDIDATES] = ["..."]
    return ", ".join(paths)
