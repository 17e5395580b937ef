"""Making the tensors of a conversion, here or on the workers that write its shards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Region
from ckptcodec.engine import executors
from ckptcodec.engine.progress import Meter, Progress
from ckptcodec.engine.shards import ShardJob, WrittenShard
from ckptcodec.tensors import arrays
from ckptcodec.tensors.planned import PlannedSlice
from ckptcodec.tools.inputs import Input


@dataclass(frozen=True)
class Recipe:
    """How one tensor of the target is made."""

    key: str
    name: str
    dtype: DType
    ready: PlannedSlice | None  # a rewritten object graph

    def plan(self, given: Input, overflows: Counter[str]) -> PlannedSlice:
        return self.ready or replace(
            _cast(given.plan(self.key), self.dtype, overflows), name=self.name
        )


def on_workers(
    executor: Executor,
    reopen: Callable[[], AbstractContextManager[list[Input]]],
    recipes: dict[str, Recipe],
    overflows: Counter[str],
    progress: Progress | None,
    jobs: list[ShardJob],
    shards: list[list[PlannedSlice]],
) -> list[WrittenShard]:
    sizes = [sum(each.region.size * each.dtype.itemsize for each in shard) for shard in shards]
    tasks = [
        partial(_write_shard, job, reopen, [(recipes[each.name], each.region) for each in shard])
        for job, shard in zip(jobs, shards, strict=True)
    ]
    meter = Meter(progress, sum(sizes))
    results = executors.run_all(
        executor, tasks, lambda number: meter.advance(sizes[number]), are_writing=True
    )
    overflows.clear()  # of any pass that was made here, to measure a record
    for _, counts in results:
        overflows.update(counts)
    return [written for written, _ in results]


def _write_shard(
    job: ShardJob,
    reopen: Callable[[], AbstractContextManager[list[Input]]],
    parts: list[tuple[Recipe, Region]],
) -> tuple[WrittenShard, Counter[str]]:
    overflows: Counter[str] = Counter()
    with reopen() as (given,):
        return job.run(
            [recipe.plan(given, overflows).part(chunk) for recipe, chunk in parts]
        ), overflows


def _cast(tensor: PlannedSlice, dtype: DType, overflows: Counter[str]) -> PlannedSlice:
    def cast(values: Array, is_first_pass: bool) -> Array:
        result, count = arrays.rounded(values, tensor.dtype, dtype)
        overflows[tensor.name] += count * is_first_pass
        return result

    return tensor if dtype is tensor.dtype else replace(tensor.mapped(cast), dtype=dtype)
