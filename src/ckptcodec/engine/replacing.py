"""The checkpoint that a save finds at its path, and which of its files the save removes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress

from ckptcodec.discovery import names, unfinished
from ckptcodec.discovery.contents import is_complete, read_contents
from ckptcodec.discovery.find import format_of, shard_sets
from ckptcodec.discovery.names import Location
from ckptcodec.errors import CheckpointError, InvalidArgumentError
from ckptcodec.formats.base import Format
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.store import StorePath
from ckptcodec.storage.temporary import NEW, OLD


def prefix_to_replace(path: StorePath, format: Format) -> StorePath:
    """Saving to an index or a data file means its checkpoint, and only in that one's format."""
    owner = names.owner_of(path.name)
    if owner is None:
        return path
    existing = format_of(path.with_name(owner.index))
    if existing is None and names.data_files(path.with_name(owner.prefix)):
        existing = names.format_of_index(owner.index)  # whose index is lost or damaged
    if existing is None or not existing.has_index:
        return path
    prefix = path.with_name(owner.prefix)
    if existing is not format:
        raise InvalidArgumentError(
            f"this is a file of the {existing.name} {prefix}; "
            f'pass format="{existing.name}" to replace that',
            file=str(path),
        )
    return prefix


def format_at(path: StorePath) -> Format | None:
    """The format of the checkpoint that a save to ``path`` replaces, if it is one that we write."""
    prefix = path.with_name(owner.prefix) if (owner := names.owner_of(path.name)) else path
    files = [path, *(file for each in shard_sets(path) for file in each.files)]
    own = next((f for f in map(format_of, files) if f and f.writer and not f.has_index), None)
    for index in map(prefix.with_name, names.indexes_for(prefix.name)):
        indexed = names.format_of_index(index.name)
        is_there = format_of(index) is indexed or superseded_data(prefix, indexed, ())
        if not (is_there and indexed.writer):
            continue
        if own and path.is_file():
            raise InvalidArgumentError(
                f"both a {own.name} file and a {indexed.name} have this name",
                file=str(path),
                advice=f'say which to replace, with format="{own.name}" or "{indexed.name}"',
            )
        return indexed
    return own


def compression_at(path: StorePath, format: Format) -> str | None:
    """The compression to keep, if ``path`` is a file of this format."""
    if format_of(path) is not format:
        return None
    with suppress(FileNotFoundError), path.open() as source:
        return format.compression_of(source)
    return None


def metadata_at(path: StorePath) -> Mapping[str, str]:
    """The metadata of the file at ``path``, if that is a checkpoint that opens."""
    with suppress(CheckpointError, OSError), OpenFiles() as files:
        return read_contents(Location(path, (path,)), files, verify=False)[1].metadata
    return {}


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
