"""Reading forwards through checksummed bytes, without holding them."""

from __future__ import annotations

from dataclasses import dataclass

from ckptcodec import parallel
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.storage.source import CHUNK, Source
from ckptcodec.wire import crc

_LEAST_FOR_A_THREAD = 4 * CHUNK


@dataclass(slots=True)
class Checksum:
    """The masked CRC that the bytes from ``start`` to ``stop`` should have."""

    start: int
    stop: int
    expected: int
    shared: bool = False  # by several records, which need not each pay for all the others
    settled: bool = False


class Cursor:
    """Reads ``size`` bytes at ``offset``, which lie inside what ``checksum`` covers.

    The CRC is taken of each chunk as it arrives, and of skipped bytes a chunk at a time.
    Nothing read can be trusted until ``finish`` has returned.
    """

    __slots__ = ("_checksum", "_crc", "_stop", "_summed", "position", "source")

    def __init__(self, source: Source, offset: int, size: int, checksum: Checksum | None) -> None:
        source.require(offset, size)
        self.source = source
        self.position = offset
        self._stop = offset + size
        self._checksum = checksum if checksum and not checksum.settled else None
        self._summed = checksum.start if checksum else offset
        self._crc = 0

    @property
    def remaining(self) -> int:
        return self._stop - self.position

    def peek(self, most: int) -> bytes:
        return self.source.read(self.position, min(most, self.remaining))

    def skip(self, size: int) -> None:
        self.position += size

    def read(self, size: int) -> bytearray:
        data = bytearray(size)
        self.read_into(memoryview(data))
        return data

    def read_into(self, buffer: memoryview, threads: int = 1) -> None:
        self._sum_up_to(self.position)
        threads = min(threads, len(buffer) // _LEAST_FOR_A_THREAD)
        if threads < 2:
            self._crc = self._fill(buffer, self.position, self._crc)
        else:
            self._fill_on_threads(buffer, threads)
        self._summed = self.position = self.position + len(buffer)

    def view(self) -> memoryview | None:
        """All the remaining bytes, mapped; or None, with the cursor where it was."""
        view = self.source.view(self.position, self.remaining)
        if view is not None:
            self._sum_up_to(self.position)
            if self._checksum:
                self._crc = crc.extend(view, self._crc)
            self._summed = self.position = self._stop
        return view

    def finish(self) -> None:
        """Check the checksum, reading whatever else it covers."""
        if checksum := self._checksum:
            self._sum_up_to(checksum.stop)
            if crc.mask(self._crc) != checksum.expected:
                raise checksum_mismatch(self.source, checksum.start, checksum.stop)
            checksum.settled = checksum.shared

    def _fill(self, buffer: memoryview, offset: int, running: int) -> int:
        for at in range(0, len(buffer), CHUNK):
            chunk = buffer[at : at + CHUNK]
            self.source.read_into(offset + at, chunk)
            if self._checksum:
                running = crc.extend(chunk, running)
        return running

    def _fill_on_threads(self, buffer: memoryview, threads: int) -> None:
        step = -(-len(buffer) // threads)
        starts = range(0, len(buffer), step)
        sizes = [min(step, len(buffer) - at) for at in starts]

        def fill(at: int, _threads: int) -> int:
            return self._fill(buffer[at : at + step], self.position + at, 0)

        for part, size in zip(parallel.share(fill, starts, sizes, threads), sizes, strict=True):
            self._crc = crc.combine(self._crc, part, size)

    def _sum_up_to(self, stop: int) -> None:
        if self._checksum and self._summed < stop:
            for at in range(self._summed, stop, CHUNK):
                self._crc = crc.extend(self.source.read(at, min(CHUNK, stop - at)), self._crc)
            self._summed = stop


def checksum_mismatch(source: Source, start: int, stop: int) -> CorruptCheckpointError:
    return CorruptCheckpointError(
        f"the {stop - start} bytes here do not match their checksum "
        "(verify=False, or --no-verify, ignores that)",
        file=source.name,
        offset=start,
    )
