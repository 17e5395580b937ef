"""Turning the stored values of one slice into array elements, front to back."""

from __future__ import annotations

from abc import ABC, abstractmethod

from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.storage.cursor import Cursor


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
