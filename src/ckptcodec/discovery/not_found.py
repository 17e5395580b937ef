"""Saying why a path leads to no single checkpoint, and what there is instead."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice

from ckptcodec.core import folding
from ckptcodec.discovery import names
from ckptcodec.discovery.find import list_checkpoints, list_exports
from ckptcodec.discovery.names import Location
from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, Kind
from ckptcodec.formats import foreign
from ckptcodec.storage.store import StorePath

_MAX_CANDIDATES = 20
_MAX_LOOKALIKES = 3

# A hint is not worth a long search.
_MAX_SUBFOLDERS = 50
_MAX_OPENED = 100


def none_or_several(
    subject: str, found: list[Location], folder: StorePath, verb: str = "holds"
) -> CheckpointNotFoundError:
    if found:
        return CheckpointNotFoundError(
            f"{subject} {verb} {len(found)} checkpoints; name one of them: {_listing(found)}",
            kind="ambiguous",
        )
    hint, kind = _hint(folder)
    return CheckpointNotFoundError(f"{subject} {verb} no checkpoint{hint}", kind=kind)


def nothing_at(path: StorePath) -> CheckpointNotFoundError:
    folder, is_graph = path.parent, path.name.endswith(names.GRAPH)
    wanted = names.indexes_for(names.prefix_of(path.name))
    if lacking := [name for name in names.lacking_indexes(folder) if name in wanted]:
        index = path.with_name(lacking[0])
        format = names.format_of_index(index.name)
        graph = "a graph holds no values, and " if is_graph else ""
        return CheckpointNotFoundError(
            f"the index is missing: {graph}a {format.name}'s data means nothing without {index}",
            file=str(index),
            kind="missing",
            advice="put it beside the data",
        )
    if is_graph and path.exists():
        message = "this is a graph, which holds no values, and its checkpoint is not beside it"
    elif not path.store.can_list:
        message = "the server has no such file or prefix (404), nor a state file below it"
    elif path.exists():
        message = "this is not a regular file"
    else:
        message = "there is no such file, folder or checkpoint prefix"
    found = list_checkpoints(folder, _MAX_OPENED) or list_exports(folder, _MAX_OPENED)
    hint = f"; that folder has {_listing(found)}" if found else names.orphan_hint(folder)
    return CheckpointNotFoundError(message + hint, file=str(path))


def _hint(folder: StorePath) -> tuple[str, Kind]:
    """What there is instead, given a folder that has no checkpoint of its own."""
    if orphans := names.orphan_hint(folder):
        return orphans, "missing"
    paths = folder.children()
    subfolders = [path for path in paths if path.is_folder()][:_MAX_SUBFOLDERS]
    if below := [found for sub in subfolders for found in list_checkpoints(sub, _MAX_OPENED)]:
        return f"; below it there are {_listing(below)}", "absent"
    others = filter(None, map(_lookalike, paths[:_MAX_OPENED]))
    return "".join(f"; {other}" for other in islice(others, _MAX_LOOKALIKES)), "absent"


def _lookalike(path: StorePath) -> str | None:
    is_harmless = path.name.endswith((".json", ".html", ".xml")) or names.is_os_metadata(path.name)
    if is_harmless or not path.is_file():
        return None
    with suppress(OSError, CheckpointError):
        try:
            source = path.open()
        except PermissionError:
            return f"{path} is unreadable, for lack of permission"
        with source:
            what = foreign.describe(source) if source.size else "is empty"
        return f"{path} {what}" if what else None
    return None


def _listing(found: list[Location]) -> str:
    paths = sorted((str(location.path) for location in found), key=folding.natural_key)
    if len(paths) > _MAX_CANDIDATES:  # the latest steps are the ones that people want
        paths[1 : 1 - _MAX_CANDIDATES] = ["..."]
    return ", ".join(paths)
