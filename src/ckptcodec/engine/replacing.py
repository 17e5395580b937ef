"""What a save does to the files that are already there."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from ckptcodec.discovery import names, state_file, unfinished
from ckptcodec.discovery.contents import is_complete
from ckptcodec.discovery.find import format_of, shard_sets
from ckptcodec.discovery.names import Location
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.formats.base import Format
from ckptcodec.storage.store import StorePath
from ckptcodec.storage.temporary import NEW, OLD


def prefix_to_replace(path: StorePath, format: Format) -> StorePath:
    """Saving to an index or a data file means its checkpoint, and only in that one's format."""
    owner = names.owner_of(path.name)
    existing = format_of(path.with_name(owner.index)) if owner else None
    if owner is None or existing is None or not existing.has_index:
        return path
    prefix = path.with_name(owner.prefix)
    if existing is not format:
        raise InvalidArgumentError(
            f"this is a file of the {existing.name} {prefix}; "
            f'pass format="{existing.name}" to replace that',
            file=str(path),
        )
    return prefix


def refuse_graph_or_state_file(path: StorePath) -> None:
    """These paths open a checkpoint, but a file written there would destroy something else."""
    if not path.is_file() or ((format := format_of(path)) and not format.is_last_resort):
        return
    advice = "save to the checkpoint's own prefix"
    if path.name.endswith(names.GRAPH) or path.name in names.SAVED_MODEL_FILES:
        raise InvalidArgumentError(f"this belongs to a model's graph; {advice}", file=str(path))
    with suppress(PermissionError, FileNotFoundError):  # another save may have moved it
        if state_file.latest(path, limit=4096):
            raise InvalidArgumentError(f"this is a state file; {advice}", file=str(path))


def superseded_data(
    prefix: StorePath, format: Format, written: Collection[StorePath]
) -> list[StorePath]:
    """The data files of another number of shards, which the new index knows nothing of."""

    def is_this_formats(file: StorePath) -> bool:
        return any(each.prefix == prefix.name for each in format.locate(file.name))

    others = (file for file in names.data_files(prefix) if file not in written)
    return list(filter(is_this_formats, others))


def superseded_shards(prefix: StorePath, written: Collection[StorePath]) -> list[StorePath]:
    """A file or a set of another number of shards, which could be opened instead of the new."""
    torn_counts = _torn_shard_counts(prefix)
    to_delete = []
    for rival in (Location(prefix, (prefix,)), *shard_sets(prefix)):
        if rival.files[0] in written:
            continue
        if len(rival.files) in torn_counts or _is_whole_checkpoint(rival):
            to_delete += [file for file in rival.files if file.is_taken()]
    return to_delete


def _torn_shard_counts(prefix: StorePath) -> set[int]:
    """A save that died during its renames may have left a part of a set, of these many shards."""
    counts = set()
    for save in unfinished.saves_to(prefix, committing=True):
        for shard_set in (*shard_sets(save + OLD), *shard_sets(save + NEW)):
            counts.add(len(shard_set.files))
    return counts - {1}


def _is_whole_checkpoint(location: Location) -> bool:
    """Nothing else may be deleted: a data set, or another program's file, has the same names."""
    format = format_of(location.files[0])
    if format is None or not format.is_tf_format or format.has_index:
        return False
    return is_complete(location)
