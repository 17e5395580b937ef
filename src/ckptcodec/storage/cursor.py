"""Reading forwards through checksummed bytes, without holding them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

from ckptcodec.core import parallel
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.storage.source import CHUNK, MemorySource, Source, written_to
from ckptcodec.wire import crc

_MAPPED_STEP = 16 * CHUNK  # between two chances for Ctrl-C
_WORTH_SPARING = 4096  # fewer bytes cost less to check again than to ask if the file has changed


class Checksum:
    """The masked CRC that the bytes from ``start`` to ``stop`` should have."""

    def __init__(
        self, start: int, stop: int, expected: int, initial: int = 0, shared: bool = False
    ) -> None:
        self.start, self.stop, self.expected = start, stop, expected
        self.initial = initial  # the CRC of what it covers before those
        self.shared = shared  # by several records, which need not each pay for all the others
        self.has_passed = self.has_failed = False

    @property
    def identity(self) -> tuple[int, ...]:
        return self.start, self.stop, self.expected, self.initial


class Cursor:
    """Reads ``size`` bytes at ``offset``, which lie inside what ``checksum`` covers.

    The CRC is taken of each chunk as it arrives, and of skipped bytes a chunk at a time.
    Nothing read can be trusted until ``finish`` has returned. Once a checksum has passed, later
    cursors do not read for its sake what they skip, for as long as the source is unchanged.
    """

    def __init__(self, source: Source, offset: int, size: int, checksum: Checksum | None) -> None:
        source.require(offset, size)
        self.source = source
        self.position = offset
        self._stop = offset + size
        self._checksum = checksum if checksum and not checksum.has_passed else None
        self._summed = checksum.start if checksum else offset
        self._crc = checksum.initial if checksum else 0
        self._parts: list[tuple[int, int, int]] = []  # the offset, size and CRC of each read_at
        is_long = checksum and checksum.stop - checksum.start > _WORTH_SPARING
        self._stamp = source.stamp() if is_long else None
        self._is_trusting = False

    @property
    def remaining(self) -> int:
        return self._stop - self.position

    def peek(self, limit: int) -> bytes:
        return self.source.read(self.position, min(limit, self.remaining))

    def skip(self, size: int) -> None:
        self.position += size

    def check(self, size: int, threads: int) -> None:
        """Skip, but read the bytes now: even with no checksum, a disk or an archive may object."""
        if self._checksum:
            self._sum_up_to(self.position + size, threads)
        elif not isinstance(self.source, MemorySource):
            self._take_in(self.position, size, None, threads)
        self.position += size

    def read(self, size: int) -> bytearray:
        data = bytearray(size)
        self.read_into(memoryview(data))
        return data

    def read_into(self, buffer: memoryview, threads: int = 1) -> None:
        self._sum_up_to(self.position)
        self._take_in(self.position, len(buffer), buffer, threads)
        self._summed = self.position = self.position + len(buffer)

    def read_at(self, distance: int, buffer: memoryview) -> None:
        """Read some way ahead, on any thread, and stay here. No byte may be read twice."""
        offset = self.position + distance
        running = self._read_and_sum(offset, buffer, 0, len(buffer), 0)
        self._parts.append((offset, len(buffer), running))

    def view(self, threads: int = 1) -> memoryview | None:
        """All the remaining bytes, mapped; or None, with the cursor where it was."""
        view = self.source.view(self.position, self.remaining)
        if view is None:
            return None

        def extend_crc(start: int, stop: int, running: int) -> int:
            for at in range(start, stop, _MAPPED_STEP):
                parallel.stop_if_interrupted()
                running = crc.extend(view[at : min(at + _MAPPED_STEP, stop)], running)
            return running

        self._trust_if_passed()
        self._sum_up_to(self.position)
        if self._checksum:
            self._in_parts(len(view), threads, extend_crc)
        self._summed = self.position = self._stop
        return view

    def finish(self) -> None:
        """Check the checksum, reading whatever else it covers."""
        for offset, size, running in sorted(self._parts):
            assert offset >= self._summed or not self._checksum, "some bytes were read twice"
            self._sum_up_to(offset)
            self._crc, self._summed = crc.combine(self._crc, running, size), offset + size
        self._parts.clear()
        if self._checksum:
            self._sum_up_to(self._checksum.stop)
        if self._is_trusting and self.source.stamp() != self._stamp:
            raise written_to(self.source.name)
        if checksum := self._checksum:
            if checksum.has_failed or crc.mask(self._crc) != checksum.expected:
                checksum.has_failed = checksum.shared
                raise checksum_mismatch(self.source, checksum.start)
            checksum.has_passed = checksum.shared
            if self._stamp is not None:
                self.source.passed[checksum.identity] = self._stamp

    def _trust_if_passed(self) -> None:
        """Give up the checksum, if it has passed on the source as that is now."""
        if not self._checksum or self._stamp is None:
            return
        if self.source.passed.get(self._checksum.identity) == self._stamp:
            self._checksum, self._is_trusting = None, True

    def _sum_up_to(self, stop: int, threads: int = 1) -> None:
        if stop - self._summed > _WORTH_SPARING:
            self._trust_if_passed()
        if self._checksum and self._summed < stop and not self._checksum.has_failed:
            self._take_in(self._summed, stop - self._summed, None, threads)
            self._summed = stop

    def _take_in(self, offset: int, size: int, buffer: memoryview | None, threads: int) -> None:
        """Read bytes into the CRC, and into ``buffer`` if they are to be kept."""
        self._in_parts(size, threads, partial(self._read_and_sum, offset, buffer))

    def _read_and_sum(
        self, offset: int, buffer: memoryview | None, start: int, stop: int, running: int
    ) -> int:
        """The same for the part from ``start`` to ``stop``. Returns the CRC, carried on."""
        step = self.source.read_size
        space = buffer or memoryview(bytearray(min(stop - start, step)))
        for at in range(start, stop, step):
            parallel.stop_if_interrupted()
            chunk = space[at if buffer else 0 :][: min(step, stop - at)]
            self.source.read_into(offset + at, chunk)
            if self._checksum:
                running = crc.extend(chunk, running)
        return running

    def _in_parts(
        self, size: int, threads: int, extend_crc: Callable[[int, int, int], int]
    ) -> None:
        """Call ``extend_crc(start, stop, crc)``, for a part on each thread if it pays."""
        threads = min(threads, size // min(CHUNK, self.source.read_size))
        if threads < 2:
            self._crc = extend_crc(0, size, self._crc)
            return
        parts = list(itertools.pairwise(size * i // threads for i in range(threads + 1)))
        sizes = [stop - start for start, stop in parts]
        sums = parallel.parallel_map(lambda part, _: extend_crc(*part, 0), parts, sizes, threads)
        for found, length in zip(sums, sizes, strict=True):
            self._crc = crc.combine(self._crc, found, length)


def checksum_mismatch(source: Source, start: int) -> CorruptCheckpointError:
    return CorruptCheckpointError(
        "the bytes here do not match their checksum "
        "(verify=False, or --no-verify on ls, show or records, ignores that)",
        file=source.name,
        offset=start,
        kind="checksum",
    )
