"""What a bundle's files are called."""

from __future__ import annotations

import os

from ckptcodec.formats import shard_names

INDEX = ".index"
_DATA = ".data"


def data_files(prefix: str, count: int) -> tuple[str, ...]:
    return shard_names.shards(prefix + _DATA, count)


def prefix_of_data(name: str) -> str | None:
    """If ``name`` is like a data file's, or is the pattern of several."""
    split = shard_names.split_shard(name) or shard_names.split_pattern(name)
    return split[0].removesuffix(_DATA) if split and split[0].endswith(_DATA) else None


def prefix_of_index(name: str) -> str:
    """Of a file that is known to be an index, whatever its suffix."""
    return name.removesuffix(INDEX) if name.endswith(INDEX) else os.path.splitext(name)[0]
