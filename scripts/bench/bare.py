"""The machine's limit: a file's bytes moved and checksummed, with no format around them."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from fastcrc.crc32 import iscsi

from ckptcodec.storage.sink import FileSink

PIECE = 2 << 20


def _in_halves(job: Callable[[int, int], object], size: int) -> None:
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(job, size // 2, size)
        job(0, size // 2)
        other.result()


def read(path: Path) -> object:
    """Into one new buffer, on two threads."""
    with open(path, "rb") as file:
        buffer = np.empty(path.stat().st_size, np.uint8).data

        def half(start: int, stop: int) -> None:
            for at in range(start, stop, PIECE):
                piece = buffer[at : min(at + PIECE, stop)]
                os.preadv(file.fileno(), [piece], at)
                iscsi(piece)

        _in_halves(half, len(buffer))
    return buffer


def view(path: Path) -> object:
    with open(path, "rb") as file:
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    _in_halves(lambda start, stop: iscsi(mapped[start:stop]), len(mapped))
    return mapped


def write(path: Path, data: memoryview) -> None:
    with open(path, "wb") as file:
        pieces = (data[at : at + PIECE] for at in range(0, len(data), PIECE))
        FileSink(file).write_summed(pieces, len(data))  # which reserves the space first


def write_arrays(path: Path, arrays: Iterable[np.ndarray]) -> None:
    with open(path, "wb") as file:
        sink = FileSink(file)
        for data in (array.reshape(-1).view(np.uint8).data for array in arrays):
            sink.write_summed(
                (data[at : at + PIECE] for at in range(0, len(data), PIECE)), len(data)
            )
