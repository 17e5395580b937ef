"""A bundle's data files, any of which may be missing or cut short."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ckptcodec.errors import (
    CheckpointNotFoundError,
    CorruptCheckpointError,
    UnknownFormatError,
    some_of,
    warn,
)
from ckptcodec.formats import naming
from ckptcodec.formats.recognise import lookalike
from ckptcodec.storage.source import OpenFiles, Source


class DataFiles:
    """Opened along with the index, so that a save over the bundle does not pull them away."""

    def __init__(self, prefix: str, count: int, owner: OpenFiles) -> None:
        self._paths = naming.data_files(prefix, count)
        self._sources = {
            shard: owner.open(path)
            for shard, path in enumerate(self._paths)
            if os.path.isfile(path)
        }
        self._placeholders: dict[int, str] = {}  # what some of them are instead of data

    @property
    def present(self) -> list[Source]:
        return list(self._sources.values())

    def path(self, shard: int) -> str | None:
        return self._paths[shard] if 0 <= shard < len(self._paths) else None

    def source(self, shard: int) -> Source:
        source = self._sources.get(shard)
        if source is None:
            if self.path(shard) is None:
                raise CorruptCheckpointError(f"its entry names shard {shard} of {len(self._paths)}")
            raise CheckpointNotFoundError("this data file is missing; put it beside the index")
        if shard in self._placeholders:
            raise UnknownFormatError(f"this data file {self._placeholders[shard]}")
        return source

    def check_sizes(self, ends: Iterable[tuple[int, int]]) -> None:
        """Warn of files that fall short. ``ends`` gives each entry's shard and where it stops."""
        needed: dict[int, int] = {}
        for shard, end in ends:
            if end > needed.get(shard, 0):
                needed[shard] = end
        faults = []
        for shard, path in enumerate(self._paths):
            source = self._sources.get(shard)
            if source is None and shard in needed:
                faults.append(f"{path} is missing")
            elif source and source.size < needed.get(shard, 0):
                if what := _placeholder(source):
                    self._placeholders[shard] = what
                faults.append(
                    f"{path} {what or f'has only {source.size} of {needed[shard]} bytes'}"
                )
        if faults:
            hint = naming.orphan_hint(os.path.dirname(self._paths[0]))
            warn(f"some tensors can be listed but not read: {some_of(faults)}{hint}")


def _placeholder(source: Source) -> str | None:
    """What a small text file stands for. Values can begin like any binary format, by chance."""
    head = source.read(0, min(source.size, 64))
    return lookalike(source) if head and head.isascii() else None
