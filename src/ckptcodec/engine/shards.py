"""Assigning slices and batches to shards, and writing a shard, here or on a worker."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ckptcodec.core import parallel
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.target import Target
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import REMOTE_READ
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.batch import Batch
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor, Read
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.slices import Piece, SmallTensors, shares_reader, sharing_readers
from ckptcodec.tensors.tally import Tally

if TYPE_CHECKING:
    from concurrent.futures import Executor  # slow to import

_MAX_PIECE = 2 * REMOTE_READ  # a larger one is read in chunks, on threads of its own
_MAX_HELD = 8 * REMOTE_READ


class WrittenShard(NamedTuple):
    key: str
    entries: list[bytes]  # for the index


@dataclass(frozen=True)
class ShardTask:
    """It can be pickled, and run twice: each run writes a file of its own, and one is adopted."""

    target: Target
    number: int
    pieces: list[Piece]
    prefix: StorePath

    def run(self) -> WrittenShard:
        file = self.prefix + f".part{int.from_bytes(os.urandom(4))}"
        with file.store.create(file.key, durable=self.target.durable) as sink:
            return WrittenShard(file.key, write_shard(self.target, sink, self.number, self.pieces))


#: Runs each task somewhere, and returns the results in order.
Workers: TypeAlias = Callable[[list[ShardTask]], list[WrittenShard]]


def assign(pieces: list[Piece], count: int) -> list[list[Piece]]:
    """Shards that weigh much the same, each with its pieces in the order given."""
    if count == 1:
        return [pieces]
    sizes = [sum(piece.payload_sizes()) for piece in pieces]
    members: list[list[int]] = [[] for _ in range(count)]
    lightest = [(0, shard) for shard in range(count)]
    for i in sorted(range(len(pieces)), key=lambda i: -sizes[i]):
        weight, shard = lightest[0]
        members[shard].append(i)
        heapq.heapreplace(lightest, (weight + sizes[i], shard))
    return [[pieces[i] for i in sorted(shard)] for shard in members]


def write_shard(target: Target, sink: Sink, number: int, pieces: list[Piece]) -> list[bytes]:
    """When this returns, every checksum of what it has read has passed."""
    with (
        reading_ahead(target.writer.arrange(pieces)) as fetched,
        sharing_readers(fetched) as shared,
    ):
        return target.writer.write_shard(sink, number, shared, target.options)


def on_executor(executor: Executor, progress: Progress | None, tally: Tally[str]) -> Workers:
    """What the tensors count in ``tally`` on the workers comes back to it."""

    def run(tasks: list[ShardTask]) -> list[WrittenShard]:
        from ckptcodec.engine import jobs

        sizes = [sum(piece.nbytes for piece in task.pieces) for task in tasks]
        meter = Meter(progress, sum(sizes))
        calls = [partial(_run_and_count, task, tally) for task in tasks]
        results = jobs.run_all(
            executor, calls, lambda number: meter.advance(sizes[number]), are_writing=True
        )
        for _, counted in results:
            tally.update(counted)
        return [written for written, _ in results]

    return run


def _run_and_count(task: ShardTask, tally: Tally[str]) -> tuple[WrittenShard, Tally[str]]:
    return task.run(), tally


@contextmanager
def reading_ahead(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """The same pieces. They cost least in this order, but may be read in any."""
    chosen = [i for i, piece in enumerate(pieces) if _is_worth_it(piece)]
    threads = parallel.thread_count(None, is_remote=True)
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
