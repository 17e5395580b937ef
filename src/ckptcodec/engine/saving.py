"""Writing tensors to a target, and committing its files."""

from __future__ import annotations

from collections.abc import Mapping

from ckptcodec.core import limits
from ckptcodec.core.regions import Region
from ckptcodec.discovery.find import format_of, indexed_at, list_checkpoints, shard_sets
from ckptcodec.engine import shards
from ckptcodec.engine.shards import ShardTask, Workers
from ckptcodec.engine.target import Target, require_can_hold_all
from ckptcodec.errors import warn
from ckptcodec.formats import shard_names
from ckptcodec.metrics import hooks
from ckptcodec.storage.store import Transaction
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.slices import TensorSlice


def save(target: Target, tensors: Mapping[str, LazyTensor], workers: Workers | None = None) -> str:
    """Write the checkpoint, or have ``workers`` write its shards; return the path that opens it."""
    slices = plan(target, tensors)
    with hooks.operation("write", path=str(target.path)) as span, transaction(target) as files:
        if span:
            span.tensor_sizes += (part.values.payload_size() for part in slices)
        by_shard = shards.assign(target.writer.split(slices), target.shards)
        if workers:
            entries = _write_on_workers(target, by_shard, files, workers)
        else:
            entries = _write_here(target, by_shard, files)
        if index := target.index_file:  # it is made last, and so is put in place last
            with files.create(index.key) as sink:
                target.writer.write_index(sink, by_shard, entries, target.options)
    return warn_if_shadowed(target)


def plan(target: Target, tensors: Mapping[str, LazyTensor]) -> list[TensorSlice]:
    """What is to be written, sorted by name and place, once it is known that it can be."""
    tensors = dict(tensors.items())  # a set may make its tensors anew each time
    require_can_hold_all(target.format, tensors)
    slices, has_slices = [], target.writer.has_slices
    for name in sorted(tensors):
        tensor = tensors[name]
        tensor.require_available()
        if has_slices and (parts := tensor.slices()):
            ordered = sorted(parts, key=lambda part: part[0])
            slices += [TensorSlice(name, tensor.shape, *part) for part in ordered]
        else:
            slices.append(TensorSlice(name, tensor.shape, Region.whole(tensor.shape), tensor))
    limits.require_slices(len(slices))
    return slices


def transaction(target: Target) -> Transaction:
    return target.path.store.transaction(
        target.path.key,
        is_single=len(target.files) == 1,
        durable=target.durable,
        superseded=lambda: [file.key for file in target.superseded()],
    )


def warn_if_shadowed(target: Target) -> str:
    """Warn of a rival for the name, and return the path that opens the new files."""
    path = target.path
    if index := target.index_file:
        if format_of(path):
            warn(f"the older checkpoint {path} was kept; for the new one, open {index}")
            return str(index)
        return str(index if path.is_folder() and list_checkpoints(path) else path)

    for rival in indexed_at(path):
        if (format := format_of(rival.files[0])) and format.has_index:
            warn(
                f"the older checkpoint {rival.files[0]} was kept, and TensorFlow and state files "
                f'will go on choosing it; pass format="{format.name}" to replace it'
            )
    if target.shards == 1:
        return str(path)
    if len(shard_sets(path)) > 1:
        warn(f"other shards called {path} were kept; open the new ones by their pattern")
    return shard_names.pattern(str(path), target.shards)


def _write_here(
    target: Target, by_shard: list[list[TensorSlice]], files: Transaction
) -> list[bytes]:
    entries = []
    for number, file in enumerate(target.shard_files):
        with files.create(file.key) as sink:
            entries += shards.write_shard(target, sink, number, by_shard[number])
    return entries


def _write_on_workers(
    target: Target, by_shard: list[list[TensorSlice]], files: Transaction, workers: Workers
) -> list[bytes]:
    prefix = target.path.with_key(files.temporary).absolute()
    tasks = [ShardTask(target, number, slices, prefix) for number, slices in enumerate(by_shard)]
    entries = []
    for file, written in zip(target.shard_files, workers(tasks), strict=True):
        files.adopt(file.key, written.key)
        entries += written.entries
    return entries
