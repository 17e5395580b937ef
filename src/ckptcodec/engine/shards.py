"""Writing one shard of a checkpoint, here or on a worker."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ckptcodec.storage import files
from ckptcodec.tensors.planned import PlannedSlice

if TYPE_CHECKING:
    from ckptcodec.engine.target import Target


class WrittenShard(NamedTuple):
    file: str
    entries: list[bytes]  # for a bundle's index


@dataclass(frozen=True)
class ShardJob:
    """It can be pickled, and run twice: each run writes a file of its own, and one is adopted."""

    target: Target
    number: int
    prefix: str

    def run(self, slices: Sequence[PlannedSlice]) -> WrittenShard:
        file = f"{self.prefix}.part{int.from_bytes(os.urandom(4))}"
        with files.visiting(self.target.address), self.target.create(file) as sink:
            return WrittenShard(file, self.target.write_shard(sink, self.number, slices))


#: Runs each job somewhere, on the slices that go with it, and returns the results in order.
Workers: TypeAlias = Callable[[list[ShardJob], list[list[PlannedSlice]]], list[WrittenShard]]
