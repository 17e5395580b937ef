"""What a save does to the files that are already there."""

from __future__ import annotations

import os
from collections.abc import Collection

from ckptcodec.discovery import state_file
from ckptcodec.discovery.find import Location, shard_sets
from ckptcodec.engine.opening import is_complete_at
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.formats import naming
from ckptcodec.formats.detect import format_of
from ckptcodec.storage import leftovers
from ckptcodec.storage.files import (
    is_file,
    is_taken,
    visited,
)
from ckptcodec.storage.leftovers import NEW, OLD


def bundle_with_member(path: str) -> str | None:
    """The prefix of the existing bundle whose index or data file ``path`` names."""
    prefix = naming.bundle_of_data_file(path)
    if prefix is None and path.endswith(naming.INDEX):
        prefix = path.removesuffix(naming.INDEX)
    return prefix if prefix is not None and format_of(prefix + naming.INDEX) == "bundle" else None


def refuse_companion(path: str) -> None:
    """These paths open a checkpoint, but a v3 file written there would destroy something else."""
    if (prefix := bundle_with_member(path)) is not None:
        raise InvalidArgumentError(
            f'this is a file of the bundle {prefix}; pass format="bundle" to replace that',
            file=path,
        )
    if not is_file(path) or format_of(path):
        return
    if path.endswith(naming.GRAPH) or os.path.basename(path) in naming.SAVED_MODEL_FILES:
        what = "belongs to a model's graph"
    elif (visited() or os.access(path, os.R_OK)) and state_file.latest(path, limit=4096):
        what = "is a state file"
    else:
        return
    raise InvalidArgumentError(f"this {what}; save to the checkpoint's own prefix", file=path)


def superseded(path: str, written: Collection[str], *, is_bundle: bool) -> list[str]:
    """Left in place, the files of another number of shards could be opened instead of ours."""
    if is_bundle:
        return [file for file in naming.existing_shards(path + naming.DATA) if file not in written]
    rivals = [Location(path, (path,)), *shard_sets(path, None)]
    # A save that died during its renames may have left a part of a set.
    saves = leftovers.in_folder(os.path.dirname(path), committing=True)
    asides = (s + part for s in saves if leftovers.belongs_to(s, path) for part in (OLD, NEW))
    torn = {len(each.files) for prefix in asides for each in shard_sets(prefix, None)}
    old = (
        r for r in rivals if r.files[0] not in written and (len(r.files) in torn - {1} or _is_v3(r))
    )
    return [file for each in old for file in each.files if is_taken(file)]


def _is_v3(location: Location) -> bool:
    """Only what opens as a whole checkpoint may be removed: a data set has the same names."""
    return format_of(location.files[0]) in ("v3", "v3-stream") and is_complete_at(location)
