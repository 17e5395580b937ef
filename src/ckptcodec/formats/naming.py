"""What the files of a checkpoint are called."""

from __future__ import annotations

import os
import re

from ckptcodec.errors import some_of
from ckptcodec.storage import leftovers
from ckptcodec.storage.files import (
    is_file,
    list_folder,
)
from ckptcodec.storage.paths import folder_of

MAX_SHARDS = 99_999
INDEX = ".index"
DATA = ".data"
GRAPH = ".meta"
SAVED_MODEL_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")
SAVED_MODEL_FILES = (*SAVED_MODEL_GRAPHS, "fingerprint.pb", "keras_metadata.pb")
SAVED_MODEL_PREFIX = os.path.join("variables", "variables")

_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})", re.DOTALL)
_PATTERN = re.compile(r"(.*)-\?{5}-of-([0-9]{5}|\?{5})", re.DOTALL)
_LEFTOVER = re.compile(re.escape(leftovers.MARK) + r"[^/\\]*$")


def shards(prefix: str, count: int) -> tuple[str, ...]:
    """The files of a v3 shard set."""
    return tuple(f"{prefix}-{number:05}-of-{count:05}" for number in range(count))


def data_files(prefix: str, count: int) -> tuple[str, ...]:
    """The data files of a bundle."""
    return shards(prefix + DATA, count)


def shard_pattern(prefix: str, count: int) -> str:
    """TensorFlow's name for a v3 shard set."""
    return f"{prefix}-?????-of-{count:05}"


def split_shard(path: str) -> tuple[str, int] | None:
    """The prefix and the size of the set, if ``path`` is named like a shard."""
    match = _SHARD.fullmatch(path)
    return (match[1], int(match[3])) if match and match[2] < match[3] else None


def split_pattern(path: str) -> tuple[str, int | None] | None:
    """The prefix and, if it is given, the size of the set that a shard pattern names."""
    match = _PATTERN.fullmatch(path)
    return (match[1], int(match[2]) if match[2].isdigit() else None) if match else None


def bundle_of_data_file(path: str) -> str | None:
    """The prefix, if ``path`` is named like a bundle's data file."""
    shard = split_shard(path)
    if not shard or not shard[0].endswith(DATA) or is_companion(os.path.basename(path)):
        return None
    return shard[0].removesuffix(DATA)


def has_saved_model(folder: str) -> bool:
    return any(is_file(os.path.join(folder, name)) for name in SAVED_MODEL_GRAPHS)


def is_saved_models(prefix: str) -> bool:
    return prefix.endswith(SAVED_MODEL_PREFIX) and has_saved_model(
        prefix.removesuffix(SAVED_MODEL_PREFIX)
    )


def prefix_of(path: str) -> str:
    """The name that was saved to, given that or the name of any file that came of it."""
    split = split_pattern(path) or split_shard(path)
    return split[0].removesuffix(DATA) if split else path.removesuffix(INDEX).removesuffix(GRAPH)


def without_leftover_suffix(path: str) -> str:
    """The file that an unfinished ``*.tempstate*`` file was to become; else ``path`` itself."""
    return _LEFTOVER.sub("", path)


def is_companion(name: str) -> bool:
    """Whether an operating system has put this file beside another, to hold its attributes."""
    return name.startswith("._") or name.endswith(("Zone.Identifier", ".DS_Store"))


def existing_shards(prefix: str) -> dict[str, int]:
    """The files named as shards of ``prefix``, each with the size of its set."""
    base = os.path.basename(prefix)
    names = (name for name in list_folder(folder_of(prefix)) if name.startswith(base))
    return {
        prefix + name[len(base) :]: shard[1]
        for name in names
        if (shard := split_shard(name)) and shard[0] == base
    }


def lacking_indexes(folder: str) -> list[str]:
    """The indexes that the data files in ``folder`` have to have, and don't."""
    names = list_folder(folder)
    prefixes = {prefix for name in names if (prefix := bundle_of_data_file(name)) is not None}
    return sorted({prefix + INDEX for prefix in prefixes}.difference(names))


def orphan_hint(folder: str) -> str:
    """A clause for a message, if ``folder`` has data files whose index is not there."""
    lacking = lacking_indexes(folder)
    return f"; data files in that folder lack their {some_of(lacking)}" if lacking else ""
