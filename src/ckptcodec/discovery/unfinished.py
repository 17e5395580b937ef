"""What a save that failed has left behind, TensorFlow's or ours.

TensorFlow writes a bundle as parts, ``PREFIX_temp[_<hex>]/part-00000-of-00002``, and then merges
them. Our own leftovers are described in ``storage.temporary``.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ckptcodec.core import patterns
from ckptcodec.discovery import names
from ckptcodec.discovery.contents import is_complete
from ckptcodec.discovery.find import find_by_prefix, list_checkpoints
from ckptcodec.discovery.names import Location
from ckptcodec.errors import CheckpointNotFoundError, some_of
from ckptcodec.formats import shard_names
from ckptcodec.storage import temporary
from ckptcodec.storage.store import StorePath

_TEMP = patterns.lazy(r"(.*)_temp(?:_[0-9a-f]+)?", re.DOTALL)
_PART = patterns.lazy(r"(part-[0-9]{5}(?:-of-([0-9]{5}))?)(?:\.|$)")
_MAX_NAMED = 20


class Unfinished(NamedTuple):
    error: CheckpointNotFoundError
    remains: Location | None  # the best that can be salvaged, other than what has the name itself


def near(path: StorePath, *, is_partly_there: bool) -> Unfinished | None:
    """The unfinished save that explains why ``path`` leads to no whole checkpoint.

    If it is partly there, saves that had not started to commit are ignored: they changed no
    existing file.
    """
    if path.is_folder():
        folders = [path, path / names.VARIABLES]
        temps = [path, *(child for folder in folders for child in folder.children())]
        ours = [save for folder in folders for save in _saves(folder, committing=is_partly_there)]
    else:
        prefix = path.with_name(names.prefix_of(path.name))
        siblings = (_TEMP.fullmatch(name) for name in prefix.parent.names())
        temps = [prefix.with_name(temp[0]) for temp in siblings if temp and temp[1] == prefix.name]
        ours = saves_to(prefix, committing=is_partly_there)

    found = _ours(ours, path) if ours else None
    if found and found.remains:
        return found
    if temps := list(filter(is_temp_folder, temps)):
        return _tensorflows(max(temps, key=StorePath.modified), path)
    return found


def saves_to(prefix: StorePath, *, committing: bool) -> list[StorePath]:
    saves = _saves(prefix.parent, committing=committing)
    return [save for save in saves if temporary.belongs_to(save.name, prefix.name)]


def is_temp_folder(path: StorePath) -> bool:
    syntax = path.store.syntax
    name = syntax.basename(syntax.normpath(path.absolute().key))
    return bool(_TEMP.fullmatch(name)) and any(map(_PART.match, path.names()))


def _saves(folder: StorePath, *, committing: bool) -> list[StorePath]:
    """The temporary names of our saves in ``folder``, running or not, the latest first.

    With ``committing``, only of those that got as far as the renames.
    """
    times: dict[str, int] = {}
    for name in folder.names():
        leftover = temporary.parse(name)
        if leftover and (leftover.is_of_a_commit or not committing):
            times[leftover.save] = max(times.get(leftover.save, 0), (folder / name).modified())
    return [folder / save for save in sorted(times, key=times.__getitem__, reverse=True)]


def _tensorflows(folder: StorePath, path: StorePath) -> Unfinished:
    matches = [match for name in folder.names() if (match := _PART.match(name))]
    expected = {match[1] for match in matches}
    for count in {int(match[2]) for match in matches if match[2]}:
        expected.update(shard_names.shards("part", count))
    parts = {part.path.name: part for part in list_checkpoints(folder)}
    present = sorted(expected & parts.keys())
    good = [name for name in present if is_complete(parts[name])]

    message = f"{folder} is an unfinished save: TensorFlow stopped before it had merged the parts"
    message += f". These parts open: {some_of(good, _MAX_NAMED)}" if good else ". No part opens"
    if bad := sorted(expected.difference(good)):
        message += f"; these are missing or damaged: {some_of(bad, _MAX_NAMED)}"
    message += ". Use an earlier checkpoint"
    remains = None
    if present:
        message += ", or join what the parts hold with `ckpt-inspect salvage`"
        remains = Location(folder, tuple(parts[name].files[0] for name in present))
    return Unfinished(CheckpointNotFoundError(message, file=str(path), kind="unfinished"), remains)


def _ours(saves: list[StorePath], path: StorePath) -> Unfinished:
    prefixes = (save + part for save in saves for part in (temporary.NEW, "", temporary.OLD))
    found = (location for prefix in prefixes for location in find_by_prefix(prefix))
    whole = next(filter(is_complete, found), None)
    message = "there is an unfinished save here, which was interrupted or is still running"
    if whole:
        message += (
            f". A whole checkpoint is in {whole.path}; `ckpt-inspect salvage {path} NEW` copies it"
        )
    else:
        message += f", and {saves[0]} is not whole. Use an earlier checkpoint"
    return Unfinished(CheckpointNotFoundError(message, file=str(path), kind="unfinished"), whole)
