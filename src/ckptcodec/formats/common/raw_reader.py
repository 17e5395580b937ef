"""Reading small tensors whose memory images lie at known places in files, neighbours together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ckptcodec.core import columns, parallel
from ckptcodec.core.columns import Column, as_array
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CheckpointError
from ckptcodec.formats.catalog import SmallReader
from ckptcodec.storage.source import FileSource, Source
from ckptcodec.tensors.batch import kinds_of
from ckptcodec.tensors.layout import Layout
from ckptcodec.wire import crc, pieces, small_arrays

_GAPS_A_READ = 512  # a gap of this share of a source's read size costs less than another call


class RawReader(SmallReader):
    """The columns say where each row's bytes are, and may be wrong in any way."""

    def __init__(
        self,
        sources: Mapping[int, Source],
        offsets: Column,
        sizes: Column,
        files: Column | None = None,  # the keys in ``sources``; by default, 0
        checksums: Column | None = None,
    ) -> None:
        self.sources, self.offsets, self.sizes = sources, offsets, sizes
        self.files, self.checksums = files, checksums

    def order(self, rows: Array) -> Array:
        return np.lexsort((as_array(self.offsets)[rows], self._files_of(rows)))

    def read(self, row: int, size: int) -> bytes | None:
        source = self.sources.get(self.files[row] if self.files else 0)
        if source is None or self.sizes[row] != size:
            return None
        try:
            image = source.read(self.offsets[row], size)
        except (CheckpointError, OSError):
            return None
        is_sound = not self.checksums or crc.mask(crc.extend(image, 0)) == self.checksums[row]
        return image if is_sound else None

    def gather(self, rows: Array, sizes: Array, out: memoryview, starts: Array) -> Array:
        is_done = self._read_in_place(rows, sizes, out, starts)
        return self._gather_scattered(rows, sizes, out, starts) if is_done is None else is_done

    def makes_arrays(self) -> bool:
        is_local = all(isinstance(source, FileSource) for source in self.sources.values())
        return is_local and small_arrays.can_read()

    def arrays(
        self, rows: Array, layouts: list[Layout], sizes: Array, threads: int
    ) -> tuple[list[Array], Array]:
        found: list[Any] = [None] * len(rows)
        is_done, files, kinds = np.zeros(len(rows), bool), self._files_of(rows), kinds_of(layouts)
        # An offset below 0 has the row passed over.
        offsets = np.where(as_array(self.sizes)[rows] == sizes, as_array(self.offsets)[rows], -1)
        bounds = [0, *(np.flatnonzero(np.diff(files)) + 1).tolist(), len(rows)]
        for at in itertools.starmap(slice, itertools.pairwise(bounds)):
            source, size = self.sources.get(files[at.start]), int(sizes[at].sum())
            if isinstance(source, FileSource):
                sums = as_array(self.checksums)[rows[at]] if self.checksums else None
                options = source.read_size, threads if size >= parallel.WORTH_A_THREAD else 1
                with suppress(CheckpointError):
                    with source.descriptor(size) as file:
                        read = small_arrays.read(kinds[at], file, offsets[at], sums, *options)
                    found[at], is_done[at] = read
        return found, is_done

    def _read_in_place(
        self, rows: Array, sizes: Array, out: memoryview, starts: Array
    ) -> Array | None:
        """With no copy, if neighbouring rows lie in one file just as they are to lie in ``out``."""
        run = columns.from_array(rows)
        if not isinstance(run, range) or not run:
            return None
        at = slice(run.start, run.stop)
        files, offset = self._files_of(rows), self.offsets[run.start]
        source = self.sources.get(files[0])
        if not (
            source
            and 0 <= offset <= source.size - len(out)
            and files.tobytes() == files[:1].tobytes() * len(run)
            and self.sizes[at].tobytes() == sizes.tobytes()
            and self.offsets[at].tobytes() == (starts + offset).tobytes()
            and sizes.sum() == len(out) <= source.read_size
        ):
            return None
        try:
            source.read_into(offset, out)
        except CheckpointError:
            return np.zeros(len(rows), bool)
        if not self.checksums:
            return np.ones(len(rows), bool)
        is_sound: Array = pieces.checksums(out, starts, sizes) == as_array(self.checksums)[at]
        return is_sound

    def _gather_scattered(self, rows: Array, sizes: Array, out: memoryview, starts: Array) -> Array:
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
