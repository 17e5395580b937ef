"""Bytes that can be read only in order: from a pipe, or out of gzip or zlib."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

from ckptcodec.core import limits
from ckptcodec.errors import CorruptCheckpointError, InvalidArgumentError
from ckptcodec.storage.source import CHUNK, Source

_FIRST_STEP = 16 << 10
_STEP = 64 << 10
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Pipe:
    """Never waits for more bytes than were asked for, nor allocates for more than have come."""

    def __init__(self, name: str, chunks: Iterator[bytes], source: Source | None = None) -> None:
        self.name = name
        self._source = source  # which can tell beforehand that a read will fall short
        self.position = 0
        self.limit: int | None = None  # how far what is being unpacked may claim to go
        self._chunks = chunks
        self._buffer = bytearray()

    @classmethod
    def from_file(cls, file: Readable) -> Pipe:
        def chunks() -> Iterator[bytes]:
            read = getattr(file, "read1", file.read)
            while chunk := read(_STEP):
                yield chunk

        if isinstance(file.read(0), str):
            raise InvalidArgumentError("the file must be opened in binary mode")
        name = getattr(file, "name", None)
        return cls(name if isinstance(name, str) else "<stream>", chunks())

    @classmethod
    def from_source(cls, source: Source) -> Pipe:
        def chunks() -> Iterator[bytes]:
            at, step = 0, _FIRST_STEP  # most callers only want to see how it starts
            while at < source.size:
                yield source.read(at, min(step, source.size - at))
                at, step = at + step, min(4 * step, max(_STEP, source.read_size // 8))

        return cls(source.name, chunks(), source)

    def peek(self, limit: int) -> bytes:
        self._wait_for(limit)
        return bytes(self._buffer[:limit])

    def read(self, size: int) -> bytearray:
        if self._source:
            self._source.require(self.position, size)
        self._wait_for(size)
        if len(self._buffer) < size:
            raise CorruptCheckpointError(
                f"truncated: {size} bytes should be here, but the stream ends after "
                f"{len(self._buffer)}",
                file=self.name,
                offset=self.position,
                kind="truncated",
            )
        self.position += size
        if size < CHUNK:
            data = self._buffer[:size]
            del self._buffer[:size]
        else:  # copy the remainder instead
            data, self._buffer = self._buffer, self._buffer[size:]
            del data[size:]
        return data

    def chunks(self, size: int) -> Iterator[bytearray]:
        """The next ``size`` bytes, as they come."""
        while size:
            self._wait_for(1)
            chunk = self.read(min(size, len(self._buffer) or size))
            size -= len(chunk)
            yield chunk

    def rest(self) -> Iterator[bytes]:
        yield bytes(self.read(len(self._buffer)))
        yield from self._chunks

    def inflated(self) -> Pipe:
        pipe = Pipe(self.name, _inflate(self.name, self.rest()))
        pipe.limit = limits.MAX_GZIPPED_CONTENTS
        return pipe

    def _wait_for(self, size: int) -> None:
        while len(self._buffer) < size and (chunk := next(self._chunks, None)) is not None:
            self._buffer += chunk


def inflate_head(head: bytes, size: int) -> bytes:
    """Up to ``size`` plain bytes from the start of gzip or zlib data; none if it is neither."""
    try:
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, size)
    except zlib.error:
        return b""


def _inflate(name: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Unpack a bounded amount at a time. Several gzip members in a row count as one."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        for data in chunks:
            while True:
                if inflater.eof:
                    data = data.lstrip(b"\x00")  # gzip allows padding after a member
                    if not data:
                        break
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                before = inflater.copy()
                plain = inflater.decompress(data, CHUNK)
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                if not plain and not data:
                    break
                yield plain
    except zlib.error as error:
        yield from _up_to_the_fault(before, data)
        raise CorruptCheckpointError(
            f"the compressed stream does not unpack ({error})", file=name
        ) from None
    if not inflater.eof:
        raise CorruptCheckpointError(
            "the file is truncated: its compressed stream is cut short", file=name, kind="truncated"
        )


def _up_to_the_fault(inflater: Any, data: bytes) -> Iterator[bytes]:
    """zlib drops all the output of a call that fails, though it may hold whole records."""
    with suppress(zlib.error):
        for at in range(len(data)):
            yield inflater.decompress(data[at : at + 1])
