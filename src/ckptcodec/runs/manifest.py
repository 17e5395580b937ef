"""``snapshots.json``: what is known of each snapshot. docs/snapshots.md describes the format."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ckptcodec.errors import CheckpointError, UnsupportedError
from ckptcodec.runs.order import Status
from ckptcodec.storage import text
from ckptcodec.storage.store import StorePath

NAME = "snapshots.json"
VERSION = 1

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


@dataclass(frozen=True)
class Snapshot:
    id: int
    #: Opens the checkpoint.
    path: str
    files: tuple[str, ...]
    #: Of the files, in bytes.
    size: int
    #: In seconds since the epoch.
    time: float
    host: str | None = None
    step: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    pinned: bool = False
    #: "abandoned" if a restart went back to before it; "unfinished" if its save has not ended.
    status: Status = "alive"


@dataclass
class Manifest:
    next_id: int = 1
    snapshots: dict[int, Snapshot] = field(default_factory=dict)


def read(folder: StorePath) -> Manifest:
    """It is empty if the folder has none."""
    file, path = folder / NAME, str(folder / NAME)
    if not file.is_file():
        return Manifest()
    try:
        document = json.loads(text.read_bytes(file))
        if _typed(document["version"], int) > VERSION:
            raise UnsupportedError(
                f"this manifest is of version {document['version']}, and this ckptcodec reads up "
                f"to {VERSION}; upgrade ckptcodec",
                file=path,
            )
        snapshots = [_decode(folder.key, entry) for entry in document["snapshots"]]
        return Manifest(_typed(document["next_id"], int), {each.id: each for each in snapshots})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(
            f"this manifest is damaged ({error!r}); mend it, or move it away to list the "
            "checkpoints by their names, without their steps, metrics and pins",
            file=path,
            kind="malformed",
        ) from None


def write(folder: StorePath, manifest: Manifest) -> None:
    snapshots = [encode(manifest.snapshots[id]) for id in sorted(manifest.snapshots)]
    document = {"version": VERSION, "next_id": manifest.next_id, "snapshots": snapshots}
    (folder / NAME).write(f"{json.dumps(document, indent=1, allow_nan=False)}\n".encode())


def encode(snapshot: Snapshot) -> dict[str, Any]:
    """Names are relative, so that the folder can be moved."""
    metrics = snapshot.metrics.items()
    return {key: value for key, value in vars(snapshot).items() if key != "status"} | {
        "path": os.path.basename(snapshot.path),
        "files": list(map(os.path.basename, snapshot.files)),
        "metrics": {k: v if math.isfinite(v) else _NOT_FINITE[str(v)] for k, v in metrics},
    }


def _decode(folder: str, entry: dict[str, Any]) -> Snapshot:
    def inside(name: str) -> str:
        if os.path.basename(name) != name or name in ("", ".", "..") or "\0" in name:
            raise ValueError(f"{name!r} is not a name in this folder")
        return os.path.join(folder, name)

    if not entry["files"]:
        raise ValueError("a snapshot has no files")
    return Snapshot(
        _typed(entry["id"], int),
        inside(entry["path"]),
        tuple(map(inside, _typed(entry["files"], list))),
        _typed(entry["size"], int),
        float(entry["time"]),
        _typed(entry["host"], str, type(None)),
        _typed(entry["step"], int, type(None)),
        {name: float(value) for name, value in entry["metrics"].items()},
        _typed(entry["metadata"], dict),
        _typed(entry["pinned"], bool),
    )


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(f"{value!r:.40} is of the wrong type")
    return value
