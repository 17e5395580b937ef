"""Turning the stored values of one slice into array elements, front to back."""

from __future__ import annotations

from abc import ABC, abstractmethod

from ckptcodec.dtypes import DType
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.lazy import Array, np
from ckptcodec.storage.cursor import Cursor
from ckptcodec.wire import packed, varint

_VARINT_BYTES_AT_A_TIME = 512 << 10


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

    def view(self) -> Array | None:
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
        if self._swap:
            word = self._dtype.itemsize // (2 if self._dtype.kind == "complex" else 1)
            out.view(f"u{word}").byteswap(inplace=True)

    def skip(self, count: int) -> None:
        self._cursor.skip(count * self._dtype.itemsize)

    def check(self, count: int, threads: int) -> None:
        self._cursor.check(count * self._dtype.itemsize, threads)

    def finish(self) -> None:
        self._cursor.finish()

    def view(self) -> Array | None:
        mapped = None if self._swap else self._cursor.view()
        return None if mapped is None else np.frombuffer(mapped, self._dtype.numpy)


class VarintDecoder(Decoder):
    """Integers, booleans or the bit patterns of 16-bit floats, stored as varints."""

    def __init__(self, cursor: Cursor, dtype: DType, count: int) -> None:
        self._cursor = cursor
        self._dtype = dtype
        self._count = self._left = count
        if not count <= cursor.remaining <= count * varint.MAX_SIZE:
            raise self._wrong_count("fewer" if cursor.remaining < count else "more")
        self._unsigned = np.dtype("u8" if dtype.kind == "bool" else f"u{dtype.itemsize}")
        self._ready: Array = np.empty(0, self._unsigned)
        self._partial = b""  # the start of a varint that the last chunk cut

    def read_into(self, out: Array, threads: int = 1) -> None:
        # Assigning a number to a boolean tests it against zero; other types want the bits.
        bits = out if self._dtype.kind == "bool" else out.view(self._unsigned)
        at = 0
        while at < out.size:
            values = self._take(out.size - at)
            bits[at : at + values.size] = values
            at += values.size
        if self._dtype.bits < 8:  # ml_dtypes keeps the unused bits clear, even of negative values
            bits &= (1 << self._dtype.bits) - 1

    def skip(self, count: int) -> None:
        while count:
            count -= self._take(count).size

    def finish(self) -> None:
        if not self._left and (self._ready.size or self._partial or self._cursor.remaining):
            raise self._wrong_count("more")
        self._cursor.finish()

    def _take(self, most: int) -> Array:
        while not self._ready.size:
            size = min(self._cursor.remaining, _VARINT_BYTES_AT_A_TIME)
            if not size:
                raise self._wrong_count("fewer")
            data = self._partial + self._cursor.read(size)
            try:
                self._ready, used = packed.decode(data, self._unsigned)
            except CorruptCheckpointError:
                self._cursor.finish()  # a bad checksum explains it better
                raise
            self._partial = data[used:]
        values, self._ready = self._ready[:most], self._ready[most:]
        self._left -= values.size
        return values

    def _wrong_count(self, word: str) -> CorruptCheckpointError:
        self._cursor.finish()  # a bad checksum explains it better
        return CorruptCheckpointError(f"{word} values are stored than the {self._count} expected")


class BytesDecoder(Decoder):
    """Strings or variants, which their format has already read and checked."""

    def __init__(self, values: list[bytes], count: int) -> None:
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
