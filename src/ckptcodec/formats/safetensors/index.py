"""The index of sharded safetensors, which transformers calls model.safetensors.index.json.

    {"metadata": {...}, "weight_map": {tensor: "model-00001-of-00002.safetensors", ...}}

Each shard is a safetensors file of whole tensors, and lies beside the index.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict

from ckptcodec.errors import CorruptCheckpointError, LimitExceededError
from ckptcodec.storage.source import Source

_HEAD = 4096
_MAX_SIZE = 100_000_000  # as for a shard's header
_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"')
# PyTorch's pickles are sharded with an index of the same form.
_FIRST_ENTRY = re.compile(rb'"weight_map"\s*:\s*\{\s*"[^"]*"\s*:\s*"[^"]*\.safetensors"')
_FILE_NAME = re.compile(r"[^/\\:\0\ud800-\udfff]+\.safetensors")


def is_index(source: Source) -> bool:
    if not _START.match(source.read(0, min(64, source.size))):
        return False
    is_named_so = source.name.endswith(".safetensors.index.json")  # its metadata may be long
    return is_named_so or bool(_FIRST_ENTRY.search(source.read(0, min(_HEAD, source.size))))


def read(source: Source) -> dict[str, set[str]]:
    """The names of the tensors in each shard, by the shard's name."""
    if source.size > _MAX_SIZE:
        raise LimitExceededError(f"an index of {source.size} bytes passes the limit of {_MAX_SIZE}")
    try:
        document = json.loads(source.read(0, source.size))
    except (ValueError, RecursionError) as error:
        raise _damaged(f"is not valid JSON ({error})") from None
    weight_map = document.get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise _damaged("has no weight_map")
    shards = defaultdict(set)
    for tensor, shard in weight_map.items():
        if not isinstance(shard, str) or not _FILE_NAME.fullmatch(shard):
            raise _damaged(f"names {shard!r:.200}, which is no safetensors file beside it")
        shards[shard].add(tensor)
    return dict(sorted(shards.items()))


def _damaged(reason: str) -> CorruptCheckpointError:
    advice = "copy or download it again, or open each shard by its own name"
    return CorruptCheckpointError(f"this index {reason}", advice=advice)
