"""Turning the stored values of one slice, raw or varints, into array elements, front to back."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod

from ckptcodec.core import parallel
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.storage.cursor import Cursor
from ckptcodec.storage.source import CHUNK
from ckptcodec.wire import packed, varint

_BYTES_AT_A_TIME = 512 << 10
_BYTES_A_THREAD = 2 << 20
_VALUES_TO_SKIP = 1 << 17


class Decoder(ABC):
    @abstractmethod
    def read_into(self, out: Array, threads: int = 1) -> None:
        """Fill ``out``, which is flat and contiguous, with the next values."""

    @abstractmethod
    def skip(self, count: int) -> None: ...

    def check(self, count: int, threads: int) -> None:
        """Skip values, but do now whatever checking them takes."""
        self.skip(count)

    @abstractmethod
    def finish(self) -> None:
        """Check the checksum. Until then, the values read can't be trusted."""

    def view(self, threads: int) -> Array | None:
        """All the values as a flat view of the mapped file, if they lie there as in memory."""
        return None


class RawDecoder(Decoder):
    """Values stored as their memory image."""

    def __init__(self, cursor: Cursor, dtype: DType, count: int, *, swap: bool = False) -> None:
        if cursor.remaining != count * dtype.itemsize:
            cursor.finish()
            raise CorruptCheckpointError(
                f"{count} {dtype.name} values take {count * dtype.itemsize} bytes, "
                f"but {cursor.remaining} are stored"
            )
        self._cursor = cursor
        self._dtype = dtype
        self._swap = swap and dtype.itemsize > 1

    def read_into(self, out: Array, threads: int = 1) -> None:
        self._cursor.read_into(out.view(np.uint8).data, threads)
        self._swap_bytes(out)

    def read_at(self, first: int, out: Array) -> None:
        """In place of all other reads. See ``Cursor.read_at``."""
        self._cursor.read_at(first * self._dtype.itemsize, out.view(np.uint8).data)
        self._swap_bytes(out)

    def skip(self, count: int) -> None:
        self._cursor.skip(count * self._dtype.itemsize)

    def check(self, count: int, threads: int) -> None:
        self._cursor.check(count * self._dtype.itemsize, threads)

    def finish(self) -> None:
        self._cursor.finish()

    def view(self, threads: int) -> Array | None:
        mapped = None if self._swap else self._cursor.view(threads)
        return None if mapped is None else np.frombuffer(mapped, self._dtype.numpy)

    def _swap_bytes(self, out: Array) -> None:
        if self._swap:
            word = self._dtype.itemsize // (2 if self._dtype.kind == "complex" else 1)
            out.view(f"u{word}").byteswap(inplace=True)


class MemoryDecoder(Decoder):
    """Values that their format has already read and checked, such as strings."""

    def __init__(self, values: list[bytes] | Array, count: int) -> None:
        if len(values) != count:
            raise CorruptCheckpointError(f"{len(values)} values are stored, not {count}")
        self.values = values
        self._at = 0

    def read_into(self, out: Array, threads: int = 1) -> None:
        out[:] = self.values[self._at : self._at + out.size]
        self._at += out.size

    def skip(self, count: int) -> None:
        self._at += count

    def finish(self) -> None:
        """They were checked as they were read."""


class VarintDecoder(Decoder):
    def __init__(self, cursor: Cursor, dtype: DType, count: int) -> None:
        self._cursor = cursor
        self._dtype = dtype
        self._count = self._left = count
        if not count <= cursor.remaining <= count * varint.MAX_SIZE:
            raise self._wrong_count("fewer" if cursor.remaining < count else "more")
        self._bits = np.dtype(bool if dtype.kind == "bool" else f"u{dtype.itemsize}")
        self._pending = memoryview(b"")  # read, but not yet decoded

    @property
    def position(self) -> int:
        """Of the next varint, in the source."""
        return self._cursor.position - len(self._pending)

    def read_into(self, out: Array, threads: int = 1) -> None:
        bits = out.view(self._bits)
        try:
            self._decode(bits, threads)
        except CorruptCheckpointError:
            self._cursor.finish()  # a bad checksum explains it better
            raise
        if self._dtype.bits < 8:  # ml_dtypes keeps the unused bits clear, even of negative values
            bits &= (1 << self._dtype.bits) - 1

    def skip(self, count: int) -> None:
        scratch = np.empty(min(count, _VALUES_TO_SKIP), self._bits)
        for done in range(0, count, _VALUES_TO_SKIP):
            self.read_into(scratch[: count - done])

    def finish(self) -> None:
        if not self._left and (self._pending or self._cursor.remaining):
            raise self._wrong_count("more")
        self._cursor.finish()

    def _decode(self, out: Array, threads: int) -> None:
        while True:
            count, used = packed.decode_into(self._pending, out) if self._pending else (0, 0)
            out, self._pending = out[count:], self._pending[used:]
            self._left -= count
            if not out.size:
                return
            if not self._cursor.remaining:
                raise self._wrong_count("fewer")
            # A value takes a byte at least, so all of a wave this long is wanted.
            size = min(threads * _BYTES_A_THREAD, self._cursor.remaining)
            is_all_wanted = out.size == self._left or out.size >= size + varint.MAX_SIZE
            if threads > 1 and size > _BYTES_A_THREAD and is_all_wanted:
                self._read(size, threads)
                out = self._decode_on_threads(out, threads)
            else:
                step = _BYTES_AT_A_TIME * max(1, self._cursor.source.read_size // CHUNK)
                self._read(min(size, step, out.size * varint.MAX_SIZE), 1)

    def _read(self, size: int, threads: int) -> None:
        kept = len(self._pending)
        buffer = np.empty(kept + size, np.uint8).data
        buffer[:kept] = self._pending
        self._cursor.read_into(buffer[kept:], threads)
        self._pending = buffer

    def _decode_on_threads(self, out: Array, threads: int) -> Array:
        """Cut between varints. Counting those in each part tells where its values belong."""
        data = self._pending
        boundaries = [
            0,
            *(_boundary(data, len(data) * i // threads) for i in range(1, threads + 1)),
        ]
        parts = [data[a:b] for a, b in itertools.pairwise(boundaries)]
        sizes = [len(part) for part in parts]
        starts = [0, *itertools.accumulate(map(packed.count, parts))]
        if starts[-1] > out.size:
            raise self._wrong_count("more")

        def decode(i: int, _threads: int) -> None:
            packed.decode_into(parts[i], out[starts[i] : starts[i + 1]])

        parallel.parallel_map(decode, range(threads), sizes, threads)
        self._pending = data[boundaries[-1] :]
        self._left -= starts[-1]
        return out[starts[-1] :]

    def _wrong_count(self, word: str) -> CorruptCheckpointError:
        self._cursor.finish()  # a bad checksum explains it better
        return CorruptCheckpointError(f"{word} values are stored than the {self._count} expected")


def _boundary(data: memoryview, near: int) -> int:
    """The last place, up to ``near``, at which a varint starts."""
    for at in range(near, near - varint.MAX_SIZE, -1):
        if data[at - 1] < 0x80:
            return at
    raise CorruptCheckpointError(f"a varint is longer than {varint.MAX_SIZE} bytes")
