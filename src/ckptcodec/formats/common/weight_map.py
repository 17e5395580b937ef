"""The JSON file that lists the shards of a safetensors or Keras checkpoint.

    {"metadata": {...}, "weight_map": {name: shard, ...}}

In transformers' model.safetensors.index.json, a name is a tensor's. In Keras's model.weights.json
it is the path of a layer's group, and has a list of shards. The shards lie beside the JSON file.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ckptcodec.core import patterns
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    LimitExceededError,
    add_location,
)
from ckptcodec.formats.contents import Contents
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath

_HEAD = 4096
_MAX_SIZE = 100_000_000  # as for the header of a safetensors file
_START = patterns.lazy(rb'(?:\xef\xbb\xbf)?\s*\{\s*"')
_FIRST_SHARD = patterns.lazy(rb'"weight_map"\s*:\s*\{\s*"[^"]*"\s*:[\s\[]*"([^"]*)"')
_FILE_NAME = patterns.lazy(r"[^/\\:\0\ud800-\udfff]+")


class WeightMap(NamedTuple):
    """One format's kind of map. PyTorch's pickles have a map too, so the suffixes matter."""

    suffix: str
    shard_suffix: str

    def detect(self, source: Source) -> bool:
        if not _START.match(source.read(0, min(64, source.size))):
            return False
        if source.name.endswith(self.suffix):  # its metadata may be longer than what we read
            return True
        first = _FIRST_SHARD.search(source.read(0, min(_HEAD, source.size)))
        return bool(first and first[1].endswith(self.shard_suffix.encode()))

    def read(self, source: Source) -> dict[str, set[str]]:
        """The names that the map lists in each shard, by the shard's file name."""
        if source.size > _MAX_SIZE:
            message = f"an index of {source.size} bytes passes the limit of {_MAX_SIZE}"
            raise LimitExceededError(message)
        try:
            document = json.loads(source.read(0, source.size))
        except (ValueError, RecursionError) as error:
            raise _damaged(f"is not valid JSON ({error})") from None
        weight_map = document.get("weight_map")
        if not isinstance(weight_map, dict) or not weight_map:
            raise _damaged("has no weight_map")
        shards = defaultdict(set)
        for name, listed in weight_map.items():
            for shard in listed if isinstance(listed, list) else [listed]:
                is_a_name = isinstance(shard, str) and _FILE_NAME.fullmatch(shard)
                if not is_a_name or not shard.endswith(self.shard_suffix):
                    kind = self.shard_suffix.removeprefix(".")
                    raise _damaged(f"names {shard!r:.200}, which is no {kind} file beside it")
                shards[shard].add(name)
        return dict(sorted(shards.items()))

    def open_shards(
        self,
        path: StorePath,
        files: OpenFiles,
        read_shard: Callable[[Source, set[str]], Contents],
        on_error: ErrorHandler,
    ) -> dict[str, Contents]:
        """Each shard's contents, by file. ``read_shard`` also gets the names listed for it."""
        shards: dict[str, Contents] = {}
        for name, listed in self.read(files.open(path)).items():
            shard = path.with_name(name)
            try:
                contents = read_shard(files.open(shard), listed)
                _require_disjoint(contents, shards)
                shards[str(shard)] = contents
            except CheckpointError as error:
                on_error(add_location(error, file=str(shard)))
        return shards


def mismatch(
    message: str, file: str | None = None, tensor: str | None = None
) -> CorruptCheckpointError:
    advice = "the files are of different models, so copy or download them all again"
    return CorruptCheckpointError(
        message, file=file, tensor=tensor, kind="mismatched", advice=advice
    )


def _require_disjoint(shard: Contents, earlier: Mapping[str, Contents]) -> None:
    for file, other in earlier.items():
        if twice := next((name for name in shard.tensors if name in other.tensors), None):
            raise mismatch(f"{twice!r} is both in this shard and in {file}")


def _damaged(reason: str) -> CorruptCheckpointError:
    advice = "copy or download it again, or open each shard by its own name"
    return CorruptCheckpointError(f"this index {reason}", advice=advice)
