"""What the files in a checkpoint's folder are called. The formats say which are their own."""

from __future__ import annotations

from typing import NamedTuple

from ckptcodec.errors import some_of
from ckptcodec.formats import registry, shard_names
from ckptcodec.formats.base import Format, IndexedName
from ckptcodec.storage import temporary
from ckptcodec.storage.store import StorePath

GRAPH = ".meta"
SAVED_MODEL_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")
SAVED_MODEL_FILES = (*SAVED_MODEL_GRAPHS, "fingerprint.pb", "keras_metadata.pb")
VARIABLES = "variables"  # a SavedModel's folder, and the prefix in that


class Location(NamedTuple):
    """A checkpoint that has been found, but not opened."""

    path: StorePath  # what TensorFlow would be given: a file, a shard pattern or a prefix
    files: tuple[StorePath, ...]  # one file, all the shards of a set, or an index


def indexed_names(name: str) -> list[IndexedName]:
    """The checkpoints with data files that ``name`` would be a file or the prefix of."""
    return [indexed for format in registry.formats() for indexed in format.locate(name)]


def owner_of(name: str) -> IndexedName | None:
    """The checkpoint whose index or data file this would be."""
    return next((indexed for indexed in indexed_names(name) if indexed.prefix != name), None)


def owner_of_data(name: str) -> IndexedName | None:
    owner = owner_of(name)
    return owner if owner and owner.index != name else None


def format_of_index(name: str) -> Format:
    """Of a name that ``indexes_for`` or ``owner_of`` has given."""
    return next(f for f in registry.formats() if any(each.index == name for each in f.locate(name)))


def indexes_for(prefix: str) -> list[str]:
    """What the index of a checkpoint with this prefix would be called."""
    return [indexed.index for indexed in indexed_names(prefix) if indexed.prefix == prefix]


def prefix_of(name: str) -> str:
    """The name that was saved to, given that or the name of any file that came of it."""
    if owner := owner_of(name):
        return owner.prefix
    split = shard_names.split_pattern(name) or shard_names.split_shard(name)
    return split[0] if split else name.removesuffix(GRAPH)


def is_os_metadata(name: str) -> bool:
    """Whether an operating system has put this file beside another, to hold its attributes."""
    return name.startswith("._") or name.endswith(("Zone.Identifier", ".DS_Store"))


def is_ignored(name: str) -> bool:
    return is_os_metadata(name) or temporary.finished_name(name) != name


def data_files(prefix: StorePath) -> list[StorePath]:
    """Those that are there, whether or not an index knows of them."""
    name = prefix.name
    siblings = (other for other in prefix.parent.names() if other.startswith(name))
    ours = (s for s in siblings if (owner := owner_of_data(s)) and owner.prefix == name)
    return list(map(prefix.with_name, ours))


def lacking_indexes(folder: StorePath) -> list[str]:
    """The indexes that the data files in ``folder`` have to have, and don't."""
    names = [name for name in folder.names() if not is_os_metadata(name)]
    return sorted({owner.index for owner in map(owner_of_data, names) if owner}.difference(names))


def orphan_hint(folder: StorePath) -> str:
    """A clause for a message, if ``folder`` has data files whose index is not there."""
    lacking = lacking_indexes(folder)
    return f"; data files in that folder lack their {some_of(lacking)}" if lacking else ""


def has_saved_model(folder: StorePath) -> bool:
    return any((folder / name).is_file() for name in SAVED_MODEL_GRAPHS)


def saved_model_prefix(folder: StorePath) -> StorePath:
    return folder / VARIABLES / VARIABLES


def is_saved_model_prefix(prefix: StorePath) -> bool:
    return prefix.name == prefix.parent.name == VARIABLES and has_saved_model(prefix.parent.parent)
