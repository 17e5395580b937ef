"""Which checkpoints go by a name or lie in a folder, and what to say if not exactly one does."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice

from ckptcodec.core import folding
from ckptcodec.discovery import names
from ckptcodec.discovery.names import Location
from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    CorruptCheckpointError,
    Kind,
    UnknownFormatError,
    is_bad_medium,
)
from ckptcodec.formats import foreign, registry, shard_names
from ckptcodec.formats.base import Format, IndexedName
from ckptcodec.storage.store import StorePath

_MAX_GUESSED = 16  # shards in a set, where its folder cannot be listed
_MAX_CANDIDATES = 20
_MAX_LOOKALIKES = 3

# A hint is not worth a long search.
_MAX_SUBFOLDERS = 50
_MAX_OPENED = 100


def format_of(path: StorePath) -> Format | None:
    """The format of a file, if it is a regular one and a checkpoint's, damaged or not."""
    if not path.is_file():
        return None
    try:
        with path.open() as source:
            return registry.detect(source)
    except (UnknownFormatError, CorruptCheckpointError, FileNotFoundError, PermissionError):
        return None
    except OSError as error:
        if not is_bad_medium(error):
            raise
        return None


def find_by_prefix(path: StorePath) -> list[Location]:
    """The checkpoints of which ``path`` is the prefix, the shard pattern or one of the files.

    One with an index comes before a file of that name, as in TensorFlow. Shard sets count only if
    there is neither, and a file of a format of last resort only if there is nothing else at all.
    """
    owner = names.owner_of(path.name)
    if owner and owner.index != path.name and (found := _indexed(path, owner)):
        return found  # a data file is not read, since values can look like anything

    found = indexed_at(path)
    if (format := format_of(path)) and not format.is_last_resort:
        found.append(_location_of(path, format))
    if found:
        return found

    if owner and (found := _indexed(path, owner)):
        return found  # though it is not an index: opening it will say what it is
    stem = path.name.removesuffix(names.GRAPH)
    is_graph = stem != path.name and not stem.endswith(names.GRAPH)
    if is_graph and (found := find_by_prefix(path.with_name(stem))):
        return found
    if owner and owner.index != path.name:
        return []
    if shard_names.suffixed_pattern(path.name) == path.name:
        shards = with_other_shards(Location(path, ()))
        return [shards] if any(map(StorePath.exists, shards.files)) else []
    split = shard_names.split_pattern(path.name) or shard_names.split_shard(path.name)
    found = shard_sets(path) or (shard_sets(path.with_name(split[0]), split[1]) if split else [])
    if format and not found and path.name not in names.SAVED_MODEL_FILES:
        return [Location(path, (path,))]
    return found


def indexed_at(prefix: StorePath) -> list[Location]:
    """The checkpoints with this prefix whose index is there."""
    indexed_names = (
        indexed for indexed in names.indexed_names(prefix.name) if indexed.prefix == prefix.name
    )
    return [location for indexed in indexed_names for location in _indexed(prefix, indexed)]


def shard_sets(prefix: StorePath, count: int | None = None) -> list[Location]:
    """Those of which any shard is there; with ``count``, only of so many shards."""
    if names.owner_of_data(shard_names.shards(prefix.name, 1)[0]):
        return []
    listed = prefix.parent.names()  # a store may only now learn that it is not allowed to list
    if prefix.store.can_list:
        shards = filter(None, map(shard_names.split_shard, listed))
        counts = {size for name, size in shards if name == prefix.name}
    elif "?" in prefix.name or shard_names.split_shard(prefix.name):
        counts = set()
    else:
        guesses = [count] if count else range(1, _MAX_GUESSED + 1)
        counts = set(islice((n for n in guesses if _shard_set(prefix, n).files[0].is_file()), 1))
    return [_shard_set(prefix, size) for size in sorted(counts) if count in (None, size)]


def list_checkpoints(folder: StorePath, max_opened: int | None = None) -> list[Location]:
    """TensorFlow's checkpoints in ``folder``, a SavedModel's included, less unfinished files."""
    variables = names.saved_model_prefix(folder)
    found = indexed_at(variables) or shard_sets(variables)  # the first SavedModels were v3
    return found + _scan(folder, max_opened, of_tensorflow=True)


def list_exports(folder: StorePath, max_opened: int | None = None) -> list[Location]:
    """The checkpoints in other formats. A folder stands for one only if it has nothing else."""
    return whole_checkpoints(_scan(folder, max_opened, of_tensorflow=False))


def whole_checkpoints(found: list[Location]) -> list[Location]:
    """What files that nobody named one by one stand for. A shard stands for its whole set."""
    members = {name for each in found for name in members_of(each.files[0])} if found[1:] else ()
    alone = (each for each in found if each.path.name not in members)
    return _likeliest(list(dict.fromkeys(map(with_other_shards, alone))))


def with_other_shards(location: Location) -> Location:
    """The whole set, if the location's name says that it is one of transformers' shards."""
    path = location.path
    if not (pattern := shard_names.suffixed_pattern(path.name)):
        return location
    shards = shard_names.suffixed_shards(pattern, lambda name: path.with_name(name).exists())
    return Location(path.with_name(pattern), tuple(map(path.with_name, shards)))


def _likeliest(found: list[Location]) -> list[Location]:
    """Less those of a format of last resort, unless there are no others."""

    def is_last_resort(location: Location) -> bool:
        return bool((format := format_of(location.files[0])) and format.is_last_resort)

    return (len(found) > 1 and [each for each in found if not is_last_resort(each)]) or found


def members_of(path: StorePath) -> dict[str, set[str]]:
    """If the file is a list of shards: by each shard's name, the names listed in it."""
    if format := format_of(path):
        with suppress(CheckpointError), path.open() as source:  # opening it will say what is wrong
            return format.members(source)
    return {}


def _scan(folder: StorePath, max_opened: int | None, *, of_tensorflow: bool) -> list[Location]:
    listed = [name for name in folder.names() if not names.is_ignored(name)]
    owners = {name: owner for name in listed if (owner := names.owner_of_data(name))}
    # Other programs have ".index" files too; one with data files is ours even if it is damaged.
    indexes = {owner.index for owner in owners.values()}

    found = []
    for number, name in enumerate(listed):
        path = folder / name
        format: Format | None
        if name in indexes:
            format = names.format_of_index(name)
        elif name not in owners and (max_opened is None or number < max_opened):
            format = format_of(path)
        else:
            continue
        if format is None or format.is_tf_format != of_tensorflow:
            continue
        is_misnamed_index = format.has_index and not _as_index(format, name)
        if not is_misnamed_index and path.is_file():
            found.append(_location_of(path, format))
    return list(dict.fromkeys(found))


def _location_of(path: StorePath, format: Format) -> Location:
    """The checkpoint that a file of this format is, or is a part of."""
    if shard := shard_names.split_shard(path.name):
        return _shard_set(path.with_name(shard[0]), shard[1])
    if indexed := _as_index(format, path.name):
        return Location(path.with_name(indexed.prefix), (path,))
    return Location(path, (path,))


def _as_index(format: Format, name: str) -> IndexedName | None:
    return next((indexed for indexed in format.locate(name) if indexed.index == name), None)


def _indexed(neighbour: StorePath, indexed: IndexedName) -> list[Location]:
    index = neighbour.with_name(indexed.index)
    return [Location(neighbour.with_name(indexed.prefix), (index,))] if index.is_file() else []


def _shard_set(prefix: StorePath, count: int) -> Location:
    files = tuple(map(prefix.with_key, shard_names.shards(prefix.key, count)))
    return Location(prefix.with_key(shard_names.pattern(prefix.key, count)), files)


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
