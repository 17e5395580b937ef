"""Bytes written in order: to a file, to the caller's stream, or through gzip."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Protocol

from ckptcodec.errors import InvalidArgumentError
from ckptcodec.storage.source import CHUNK
from ckptcodec.wire import crc
from ckptcodec.wire.crc import Bytes

_WORTH_RESERVING = 1 << 20
_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE


class Writable(Protocol):
    def write(self, data: Bytes, /) -> int | None: ...


class Sink:
    """Counts what it writes, since pipes can't be asked."""

    def __init__(self, file: Writable) -> None:
        self._file = file
        self.position = 0

    def write(self, data: Bytes) -> None:
        size = len(data)
        self.position += size
        # An unbuffered stream may take only a part.
        while (count := self._file.write(data)) is not None and count < size:
            data, size = memoryview(data)[count:], size - count

    def write_summed(self, chunks: Iterable[Bytes], size: int) -> int:
        """Write ``chunks``, which come to ``size`` bytes, and return their CRC."""
        if size >= _WORTH_RESERVING:
            self.reserve(size)
        running, stop = 0, self.position + size
        for chunk in chunks:
            running = crc.extend(chunk, running)
            self.write(chunk)
        if self.position != stop:
            raise InvalidArgumentError("a tensor was changed while it was being written")
        return running

    def reserve(self, size: int) -> None:
        """A hint that ``size`` more bytes are coming."""


class FileSink(Sink):
    """A new file of our own."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._descriptor = file.fileno()

    def reserve(self, size: int) -> None:
        # Writing into allocated blocks is much faster on ext4. If this fails, so will the write.
        if fallocate := _fallocate():
            fallocate(self._descriptor, _KEEP_SIZE, self.position, size)


@cache
def _fallocate() -> Callable[[int, int, int, int], int] | None:
    """Linux's own call: os.posix_fallocate would fake it, slowly, on network file systems."""
    if sys.platform != "linux" or sys.maxsize < 1 << 32:
        return None
    try:
        import ctypes

        function = ctypes.CDLL(None).fallocate
    except (ImportError, OSError, AttributeError):
        return None
    function.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
    return function


@contextmanager
def gzipped(sink: Sink) -> Iterator[Sink]:
    """Compress into ``sink``. With no time or name in the header, the output is repeatable."""
    compressor = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)

    class Compressing:
        def write(self, data: Bytes) -> None:
            sink.write(compressor.compress(data))

    yield Sink(Compressing())
    sink.write(compressor.flush())


def coalesce(pieces: Iterable[Bytes]) -> Iterator[Bytes]:
    """Join small pieces into chunks; large ones pass through uncopied."""
    pending = bytearray()
    for piece in pieces:
        if pending and len(pending) + len(piece) > CHUNK:
            yield pending
            pending = bytearray()
        if len(piece) >= CHUNK:
            yield piece
        else:
            pending += piece
    if pending:
        yield pending
