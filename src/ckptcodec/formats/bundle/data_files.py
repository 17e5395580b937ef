"""The names of a bundle's files, and its data files, which may be missing, short or foreign."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence

from ckptcodec.core import limits
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    LimitExceededError,
    UnknownFormatError,
    some_of,
)
from ckptcodec.formats import foreign, shard_names
from ckptcodec.formats.bundle.index import Entry, Index, key_of, name_of
from ckptcodec.storage.cursor import Checksum, Cursor
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath
from ckptcodec.wire import pieces, slice_keys

INDEX = ".index"
_DATA = ".data"
# How the index is tried against a data file, once one checksum has failed.
_SAMPLE = 16
_CHEAP = 16 << 20
_NEARLY_ALL = 0.75

_WIDEST_ALIGNMENT = 1 << 16


def data_files(prefix: str, count: int) -> tuple[str, ...]:
    return shard_names.shards(prefix + _DATA, count)


def prefix_of_data(name: str) -> str | None:
    """If ``name`` is like a data file's, or is the pattern of several."""
    split = shard_names.split_shard(name) or shard_names.split_pattern(name)
    return split[0].removesuffix(_DATA) if split and split[0].endswith(_DATA) else None


def prefix_of_index(name: str) -> str:
    """Of a file that is known to be an index, whatever its suffix."""
    return name.removesuffix(INDEX) if name.endswith(INDEX) else os.path.splitext(name)[0]


class DataFiles:
    """Opened along with the index, so that a save over the bundle does not pull them away."""

    def __init__(self, prefix: StorePath, count: int, entries: Index, files: OpenFiles) -> None:
        self._paths = list(map(prefix.with_key, data_files(prefix.key, count)))
        self._entries = entries
        self._sources = {
            shard: files.open(path) for shard, path in enumerate(self._paths) if path.is_file()
        }
        self._needed = pieces.ends(entries.shards, entries.offsets, entries.sizes)
        self._require_little_sharing()
        self._diagnoses: dict[int, CheckpointError | None] = {}
        self._placeholders = {
            shard
            for shard, source in self._sources.items()
            if source.size != self._needed.get(shard, 0) and foreign.describe_text(source)
        }

    @property
    def present(self) -> list[Source]:
        return list(self._sources.values())

    @property
    def usable(self) -> dict[int, Source]:
        """By shard; they may be too short."""
        return {i: source for i, source in self._sources.items() if i not in self._placeholders}

    def path(self, shard: int) -> str | None:
        return str(self._paths[shard]) if 0 <= shard < len(self._paths) else None

    def source(self, shard: int, end: int) -> Source:
        """A data file, which has to reach ``end``."""
        source = self._sources.get(shard)
        if source is None:
            if self.path(shard):
                raise self._paths[shard].missing()
            raise CorruptCheckpointError(f"its entry names shard {shard} of {len(self._paths)}")
        if shard in self._placeholders:
            raise _foreign(source, foreign.describe_text(source))
        if end > source.size:
            raise CorruptCheckpointError(
                f"the file is truncated: it has only {source.size} of {self._needed[shard]} "
                "bytes, and ends before these values do",
                kind="truncated",
            )
        return source

    def diagnosis(self, shard: int) -> CheckpointError | None:
        """Why a data file's values fail, if the cause lies in the file as a whole."""
        if shard not in self._diagnoses:
            self._diagnoses[shard] = self._diagnose(shard) if shard in self._sources else None
        return self._diagnoses[shard]

    def unreadable_files(self) -> Iterator[CheckpointError]:
        """The files that can't supply all of their tensors."""
        for shard, needed in sorted(self._needed.items()):
            source = self._sources.get(shard)
            if source is None:
                if self.path(shard):
                    yield self._paths[shard].missing()
            elif shard in self._placeholders:
                yield _foreign(source, foreign.describe_text(source))
            elif source.size < needed:
                yield self.diagnosis(shard) or self._truncated(shard, source)

    def audit(self, on_error: ErrorHandler) -> None:
        """Report the files that no tensor needs, and bytes beyond the last tensor's."""
        for shard, path in enumerate(self._paths):
            source, needed = self._sources.get(shard), self._needed.get(shard, 0)
            if source is None and not needed:
                on_error(path.missing())
            elif source and self._has_extra(shard, source, needed):
                message = f"the file has {source.size} bytes, but the index accounts for {needed}"
                on_error(
                    CorruptCheckpointError(message, file=source.name, offset=needed, kind="size")
                )

    def _require_little_sharing(self) -> None:
        index, sizes = self._entries, {shard: each.size for shard, each in self._sources.items()}
        total = sum(sizes.values())
        allowed = limits.MAX_SHARING * total + limits.SPARE_BYTES
        if pieces.total(index.sizes) <= allowed:
            return
        rows = zip(index.shards, index.offsets, index.sizes, strict=True)
        claimed = sum(size for shard, at, size in rows if 0 < size <= sizes.get(shard, 0) - at)
        if claimed > allowed:
            raise LimitExceededError(f"its tensors overlap, claiming {claimed} bytes of {total}")

    def _in(self, shard: int) -> dict[bytes, Entry]:
        index = self._entries
        rows = (row for row, each in enumerate(index.shards) if each == shard and index.sizes[row])
        return {key_of(index.names[row]): index.entry(row) for row in rows}

    def _truncated(self, shard: int, source: Source) -> CorruptCheckpointError:
        keys = (key for key, e in self._in(shard).items() if e.offset + e.size > source.size)
        lost = sorted({name_of((slice_keys.decode(key) or [key])[0]) for key in keys})
        return CorruptCheckpointError(
            f"the file is truncated: it has only {source.size} of {self._needed[shard]} bytes, and "
            f"these tensors are lost: {some_of(list(map(repr, lost)))}",
            file=source.name,
            offset=source.size,
            kind="truncated",
        )

    def _diagnose(self, shard: int) -> CheckpointError | None:
        source = self._sources[shard]
        within = (e for e in self._in(shard).values() if 0 <= e.offset <= source.size - e.size)
        sample = _sample([e for e in within if e.size > 0 and e.dtype.itemsize])
        failures = sum(not _passes(source, entry) for entry in sample)
        if failures < _NEARLY_ALL * len(sample):
            return None
        if what := foreign.describe(source, faint=False):
            return _foreign(source, what)
        if failures < 2:
            return None
        return CorruptCheckpointError(
            "nearly every checksum fails, so this file and the index probably do not belong "
            "together: they may be from different training steps, or its download did not end",
            file=source.name,
            kind="mismatched",
        )

    def _has_extra(self, shard: int, source: Source, needed: int) -> bool:
        extra = source.size - needed
        if extra <= 0 or shard in self._placeholders:
            return False
        # TensorFlow can be told to align tensors, and then pads after the last one too.
        alignment = math.gcd(source.size, *(entry.offset for entry in self._in(shard).values()))
        return extra >= min(alignment, _WIDEST_ALIGNMENT) or any(source.read(needed, extra))


def _sample(entries: list[Entry]) -> Sequence[Entry]:
    """Scalars are often constants, the same at every step, so they are the last resort."""
    arrays = [entry for entry in entries if entry.shape]
    by_size = sorted(arrays if len(arrays) > 1 else entries, key=lambda entry: entry.size)
    cheap = by_size[: max(3, sum(entry.size <= _CHEAP for entry in by_size))]
    return cheap[:: -(-len(cheap) // _SAMPLE) or 1]


def _passes(source: Source, entry: Entry) -> bool:
    checksum = Checksum(entry.offset, entry.offset + entry.size, entry.checksum)
    try:
        Cursor(source, entry.offset, entry.size, checksum).finish()
    except CheckpointError:
        return False
    return True


def _foreign(source: Source, what: str | None) -> UnknownFormatError:
    return UnknownFormatError(f"this data file {what}", file=source.name)
