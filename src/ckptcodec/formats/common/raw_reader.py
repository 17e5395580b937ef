"""Reading small tensors whose memory images lie at known places in files, neighbours together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ckptcodec.core.columns import Column, as_array
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CheckpointError
from ckptcodec.formats.catalog import SmallReader
from ckptcodec.storage.source import Source
from ckptcodec.wire import crc, pieces

_GAPS_A_READ = 512  # a gap of this share of a source's read size costs less than another call
_READ_AHEAD = 32 << 10


@dataclass(slots=True)
class RawReader(SmallReader):
    """The columns say where each row's bytes are, and may be wrong in any way."""

    sources: Mapping[int, Source]
    offsets: Column
    sizes: Column
    files: Column | None = None  # the keys in ``sources``; by default, 0
    checksums: Column | None = None
    _latest: tuple[Source | None, int, bytes] = (None, 0, b"")  # what was last read, and where

    def order(self, rows: Array) -> Array:
        return np.lexsort((as_array(self.offsets)[rows], self._files_of(rows)))

    def read(self, row: int, size: int) -> bytes | None:
        source = self.sources.get(self.files[row] if self.files else 0)
        if source is None or self.sizes[row] != size:
            return None
        try:
            if not self.checksums:
                return source.read(self.offsets[row], size)
            image = self._read_on(source, self.offsets[row], size)
        except (CheckpointError, OSError):
            return None
        return image if crc.mask(crc.extend(image, 0)) == self.checksums[row] else None

    def _read_on(self, source: Source, offset: int, size: int) -> bytes:
        """While reads follow each other, it reads ahead. Only a checksum can vouch for that."""
        held, start, data = self._latest
        at = offset - start if held is source else -1
        if 0 <= at <= len(data) - size:
            return data[at : at + size]
        ahead = min(_READ_AHEAD, source.size - offset) if 0 <= at <= len(data) else 0
        data = source.read(offset, max(size, ahead))
        self._latest = source, offset, data
        return data[:size]

    def gather(self, rows: Array, sizes: Array, out: memoryview, starts: Array) -> Array:
        is_done, files = np.zeros(len(rows), bool), self._files_of(rows)
        offsets, order = as_array(self.offsets)[rows], self.order(rows)
        is_plausible = (as_array(self.sizes)[rows] == sizes) & (offsets >= 0)
        for file in self.sources.keys() & np.unique(files).tolist():
            source = self.sources[file]
            is_here = is_plausible & (files == file) & (offsets <= source.size - sizes)
            chosen = order[is_here[order]]
            try:
                data, places = read_pieces(source, offsets[chosen], sizes[chosen])
            except CheckpointError:
                continue
            expected = as_array(self.checksums)[rows[chosen]] if self.checksums else None
            is_done[chosen] = pieces.gather(
                data, places, sizes[chosen], out, starts[chosen], expected
            )
        return is_done

    def _files_of(self, rows: Array) -> Array:
        return as_array(self.files)[rows] if self.files else np.zeros_like(rows)


def read_pieces(source: Source, offsets: Array, sizes: Array) -> tuple[memoryview, Array]:
    """Bytes that hold the pieces, whose offsets ascend; and where in those bytes each is."""
    ends, places = np.maximum.accumulate(offsets + sizes), np.empty_like(offsets)
    gaps = offsets[1:] - ends[:-1]
    groups = list(_neighbours(gaps, len(offsets), source.read_size))
    spans = [range(offsets[group.start], ends[group.stop - 1]) for group in groups]
    data, at = np.empty(sum(map(len, spans)), np.uint8).data, 0
    with source.prefetched(span for span in spans if len(span) <= source.read_size):
        for group, span in zip(groups, spans, strict=True):
            places[group] = offsets[group] + (at - span.start)
            for first in span[:: source.read_size]:
                size = min(source.read_size, span.stop - first)
                source.read_into(first, data[at : at + size])
                at += size
    return data, places


def _neighbours(gaps: Array, count: int, read_size: int) -> Iterator[slice]:
    """Groups to be read in one call each. The gaps within them add up to two reads at most."""
    is_near = gaps <= read_size // _GAPS_A_READ
    is_near &= np.cumsum(np.maximum(gaps, 0) * is_near) <= 2 * read_size
    bounds = [0, *(np.flatnonzero(~is_near) + 1).tolist(), count] if count else []
    return itertools.starmap(slice, itertools.pairwise(bounds))
