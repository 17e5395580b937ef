"""Saying why a path leads to no single checkpoint, and what there is instead."""

from __future__ import annotations

import os
import re

from ckptcodec.errors import CheckpointNotFoundError
from ckptcodec.formats import naming
from ckptcodec.formats.location import Location, inside
from ckptcodec.storage.paths import folder_of

_MOST_CANDIDATES = 20

# A hint is not worth a long search.
_MOST_SUBFOLDERS = 50
_MOST_OPENED = 100


def not_one(
    subject: str, found: list[Location], folder: str, verb: str = "holds"
) -> CheckpointNotFoundError:
    if found:
        return CheckpointNotFoundError(
            f"{subject} {verb} {len(found)} checkpoints; name one of them: {_listing(found)}"
        )
    return CheckpointNotFoundError(f"{subject} {verb} no checkpoint{_hint(folder)}")


def nothing_at(path: str) -> CheckpointNotFoundError:
    if (prefix := naming.bundle_of_data_file(path)) is not None and os.path.exists(path):
        fault = f"this is a bundle's data, which means nothing without {prefix}{naming.INDEX}"
        return CheckpointNotFoundError(fault, file=path)
    if path.endswith(naming.GRAPH) and os.path.exists(path):
        fault = "this is a graph, which holds no values, and its checkpoint is not beside it"
    elif "://" in path:
        fault = "only local files can be opened; download it first"
    elif os.path.isdir(folder_of(path)) and not os.access(folder_of(path), os.X_OK):
        fault = "you have no permission to look in its folder"
    elif os.path.exists(path):
        fault = "this is not a regular file"
    else:
        fault = "there is no such file, folder or checkpoint prefix"
    folder = os.path.dirname(path)
    found = inside(folder, _MOST_OPENED)
    hint = f"; that folder has {_listing(found)}" if found else naming.orphan_hint(folder)
    return CheckpointNotFoundError(fault + hint, file=path)


def _hint(folder: str) -> str:
    """Where the checkpoints are, given a folder that has none of its own."""
    paths = (os.path.join(folder, name) for name in naming.list_folder(folder))
    subfolders = [path for path in paths if os.path.isdir(path)][:_MOST_SUBFOLDERS]
    below = [found for subfolder in subfolders for found in inside(subfolder, _MOST_OPENED)]
    return f"; below it there are {_listing(below)}" if below else naming.orphan_hint(folder)


def _listing(found: list[Location]) -> str:
    def naturally(location: Location) -> list[tuple[int, str]]:
        return [(len(p) if p.isdigit() else 0, p) for p in re.split(r"(\d+)", location.path)]

    paths = [location.path for location in sorted(found, key=naturally)]
    if len(paths) > _MOST_CANDIDATES:  # the latest steps are the ones that people want
        paths[1 : 1 - _MOST_CANDIDATES] = ["..."]
    return ", ".join(paths)
