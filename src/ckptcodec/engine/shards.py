"""Assigning slices and batches to shards, and writing one, here or on a worker."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.read_ahead import reading_ahead
from ckptcodec.engine.target import Target
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.slices import Piece, sharing_readers
from ckptcodec.tensors.tally import Tally

if TYPE_CHECKING:
    from concurrent.futures import Executor  # slow to import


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
        from ckptcodec.engine import executors

        sizes = [sum(piece.nbytes for piece in task.pieces) for task in tasks]
        meter = Meter(progress, sum(sizes))
        calls = [partial(_run_and_count, task, tally) for task in tasks]
        results = executors.run_all(
            executor, calls, lambda number: meter.advance(sizes[number]), are_writing=True
        )
        for _, counted in results:
            tally.update(counted)
        return [written for written, _ in results]

    return run


def _run_and_count(task: ShardTask, tally: Tally[str]) -> tuple[WrittenShard, Tally[str]]:
    return task.run(), tally
