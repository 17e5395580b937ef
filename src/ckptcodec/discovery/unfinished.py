"""What a save that failed has left behind, TensorFlow's or ours.

TensorFlow writes a bundle as parts, ``PREFIX_temp[_<hex>]/part-00000-of-00002``, and then merges
them. Our own leftovers are described in ``storage.leftovers``.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ckptcodec.discovery.find import Location, find_by_prefix, list_checkpoints
from ckptcodec.errors import CheckpointNotFoundError, some_of
from ckptcodec.formats import naming
from ckptcodec.storage import leftovers
from ckptcodec.storage.files import (
    is_folder,
    list_folder,
)

_TEMP = re.compile(r"(.*)_temp(?:_[0-9a-f]+)?", re.DOTALL)
_PART = re.compile(r"(part-[0-9]{5}(?:-of-([0-9]{5}))?)(?:\.|$)")
_MAX_NAMED = 20


class Unfinished(NamedTuple):
    error: CheckpointNotFoundError
    remains: Location | None  # the best that can be salvaged, other than what has the name itself


def near(
    path: str, is_partly_there: bool, is_complete_at: Callable[[Location], bool]
) -> Unfinished | None:
    """The unfinished save that explains why ``path`` leads to no whole checkpoint.

    A save of ours that never began its renames can't be why a checkpoint is only partly there.
    """
    in_folder = partial(leftovers.in_folder, committing=is_partly_there)
    if is_folder(path):
        folders = [path, os.path.join(path, os.path.dirname(naming.SAVED_MODEL_PREFIX))]
        temps = [path, *(os.path.join(f, name) for f in folders for name in list_folder(f))]
        ours = [name for folder in folders for name in in_folder(folder)]
    else:
        prefix = naming.prefix_of(path)
        folder = os.path.dirname(prefix)
        siblings = (os.path.join(folder, name) for name in list_folder(folder))
        temps = [s for s in siblings if (temp := _TEMP.fullmatch(s)) and temp[1] == prefix]
        ours = [name for name in in_folder(folder) if leftovers.belongs_to(name, prefix)]
    found = _ours(ours, path, is_complete_at) if ours else None
    if not (found and found.remains) and (temps := list(filter(is_temp_folder, temps))):
        return _tensorflows(max(temps, key=leftovers.modified), path, is_complete_at)
    return found


def is_temp_folder(path: str) -> bool:
    name = os.path.basename(os.path.abspath(path))
    return bool(_TEMP.fullmatch(name)) and any(map(_PART.match, list_folder(path)))


def _tensorflows(folder: str, path: str, is_complete_at: Callable[[Location], bool]) -> Unfinished:
    matches = [match for name in list_folder(folder) if (match := _PART.match(name))]
    counts = {int(match[2]) for match in matches if match[2]}
    names = {match[1] for match in matches}.union(*(naming.shards("part", n) for n in counts))
    present = {os.path.basename(part.path): part for part in list_checkpoints(folder)}
    indexes = {name: os.path.join(folder, name + naming.INDEX) for name in sorted(names)}
    indexes = {name: index for name, index in indexes.items() if name in present}
    good = [name for name in indexes if is_complete_at(present[name])]
    message = f"{folder} is an unfinished save: TensorFlow stopped before it had merged the parts"
    message += f". These parts open: {some_of(good, _MAX_NAMED)}" if good else ". No part opens"
    if bad := sorted(names.difference(good)):
        message += f"; these are missing or damaged: {some_of(bad, _MAX_NAMED)}"
    message += ". Use an earlier checkpoint" + (
        ", or join what the parts hold with `ckpt-inspect salvage`" if indexes else ""
    )
    remains = Location(folder, tuple(indexes.values())) if indexes else None
    return Unfinished(CheckpointNotFoundError(message, file=path, kind="unfinished"), remains)


def _ours(found: list[str], path: str, is_complete_at: Callable[[Location], bool]) -> Unfinished:
    prefixes = (name + part for name in found for part in (leftovers.NEW, "", leftovers.OLD))
    whole = next(
        (each for prefix in prefixes for each in find_by_prefix(prefix) if is_complete_at(each)),
        None,
    )
    message = "there is an unfinished save here, which was interrupted or is still running"
    if whole:
        message += (
            f". A whole checkpoint is in {whole.path}; `ckpt-inspect salvage {path} NEW` copies it"
        )
    else:
        message += f", and {found[0]} is not whole. Use an earlier checkpoint"
    return Unfinished(CheckpointNotFoundError(message, file=path, kind="unfinished"), whole)
