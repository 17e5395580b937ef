"""Fetching remote tensors some way ahead of the writer that takes them one after another."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from ckptcodec.core import parallel, tuning
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.storage.source import REMOTE_READ
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor, Read
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.slices import Piece, SmallTensors, shares_reader

_MAX_PIECE = 2 * REMOTE_READ  # a larger one is read in chunks, on threads of its own
_MAX_HELD = 8 * REMOTE_READ


@contextmanager
def reading_ahead(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """The same pieces. They cost least in this order, but may be read in any."""
    chosen = [i for i, piece in enumerate(pieces) if _is_worth_it(piece)]
    threads = tuning.thread_count(None, is_remote=True)
    if len(chosen) < 2 or threads == 1:
        yield pieces
        return
    wanted = [pieces[i] for i in chosen]
    sizes = [piece.nbytes for piece in wanted]
    with parallel.map_ahead(_read, wanted, sizes, threads, _MAX_HELD) as results:
        queue, result = _Queue(wanted, results), list(pieces)
        for number, (i, piece) in enumerate(zip(chosen, wanted, strict=True)):
            if isinstance(piece, SmallTensors):
                result[i] = replace(piece, source=_FetchedBatch(piece.source, queue, number))
            else:
                result[i] = replace(piece, values=_FetchedTensor(piece.values, queue, number))
        yield result


def _is_worth_it(piece: Piece) -> bool:
    if isinstance(piece, SmallTensors):
        return piece.source[piece.names[0]].is_remote()
    is_simple = 0 < piece.nbytes <= _MAX_PIECE and not shares_reader(piece.values)
    return is_simple and piece.values.is_remote()


def _read(piece: Piece) -> Batch | Array:
    return piece.read() if isinstance(piece, SmallTensors) else piece.values.read_all()


class _Queue:
    """It keeps the latest, as a writer may go over a tensor twice."""

    def __init__(self, pieces: list[Piece], results: Iterator[Batch | Array]) -> None:
        self._pieces, self._results = pieces, enumerate(results)
        self._latest: tuple[int, Batch | Array] | None = None

    def get(self, number: int) -> Batch | Array:
        while self._latest is None or self._latest[0] < number:
            self._latest = next(self._results)
        return self._latest[1] if self._latest[0] == number else _read(self._pieces[number])


class _FetchedTensor(LazyTensor):
    def __init__(self, tensor: LazyTensor, queue: _Queue, number: int) -> None:
        self.dtype, self.shape = tensor.dtype, tensor.shape
        self._queue, self._number = queue, number

    def open(self, threads: int = 1) -> AbstractContextManager[Read]:
        values = self._queue.get(self._number)
        assert not isinstance(values, Batch)
        return ArrayTensor(values, self.dtype).open()


class _FetchedBatch(TensorSet):
    """It stands in for the source of one ``SmallTensors``."""

    def __init__(self, source: TensorSet, queue: _Queue, number: int) -> None:
        super().__init__(source)
        self._queue, self._number = queue, number

    def read_batch(self, names: list[str]) -> Batch:
        batch = self._queue.get(self._number)
        assert isinstance(batch, Batch)
        return batch
