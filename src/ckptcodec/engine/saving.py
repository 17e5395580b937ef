"""Writing tensors to a target, and committing its files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from operator import itemgetter

from ckptcodec.core import limits
from ckptcodec.core.columns import pick
from ckptcodec.core.regions import Region
from ckptcodec.discovery.find import format_of, indexed_at, list_checkpoints, shard_sets
from ckptcodec.engine import guard, shards
from ckptcodec.engine.shards import ShardTask, Workers
from ckptcodec.engine.target import Target, require_can_hold_all
from ckptcodec.errors import warn
from ckptcodec.formats import shard_names
from ckptcodec.formats.base import FormatWriter
from ckptcodec.metrics import hooks
from ckptcodec.storage.store import Transaction
from ckptcodec.tensors import batch
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.slices import Piece, SmallTensors, TensorSlice

_MIN_BATCH = 8  # fewer small tensors cost less one by one
_BATCHES_A_SHARD = 32  # at least, so that shards can weigh much the same


def save(
    target: Target,
    tensors: Mapping[str, LazyTensor],
    workers: Workers | None = None,
    before_commit: Callable[[], None] = lambda: None,
) -> str:
    """Write the checkpoint, or have ``workers`` write its shards; return the path that opens it.

    ``before_commit`` is called when every value has been read. If it raises, nothing is replaced.
    """
    pieces = plan(target, tensors)
    with hooks.operation("write", path=str(target.path)) as span, transaction(target) as files:
        if span:
            span.tensor_sizes += (size for piece in pieces for size in piece.payload_sizes())
        by_shard = shards.assign(target.writer.split(pieces), target.shards)
        if workers and not target.template:
            entries = _write_on_workers(target, by_shard, files, workers)
        else:
            entries = _write_here(target, by_shard, files)
        if index := target.index_file:  # it is made last, and so is put in place last
            with files.create(index.key) as sink:
                target.writer.write_index(sink, by_shard, entries, target.options)
        before_commit()
    return warn_if_shadowed(target)


def plan(target: Target, tensors: Mapping[str, LazyTensor]) -> list[Piece]:
    """What is to be written, sorted by name and place, once it is known that it can be."""
    given = tensors if isinstance(tensors, TensorSet) else TensorSet(tensors)
    names, layouts = require_can_hold_all(target.format, given)

    max_bytes = batch.MAX_BYTES
    if target.shards > 1:
        total = sum(layout.nbytes for layout in layouts)
        max_bytes = min(max_bytes, total // (_BATCHES_A_SHARD * target.shards) + 1)
    pieces: list[Piece] = []
    for positions, _, _ in batch.plan_batches([layouts], max_bytes):
        if len(positions) >= _MIN_BATCH:
            pieces.append(SmallTensors(pick(names, positions), pick(layouts, positions), given))
        else:
            for name in pick(names, positions):
                pieces += _slices_of(name, given[name], target.writer)
    limits.require_slices(sum(len(piece.names) for piece in pieces))
    if len(target.files) == 1 and not target.template:
        guard.require_set_kept_whole(target.path, target.format, lambda: _regions_of(pieces))
    return pieces


def _regions_of(pieces: list[Piece]) -> guard.Slices:
    regions = defaultdict(list)
    for piece in pieces:
        for name, layout in zip(piece.names, piece.layouts, strict=True):
            whole = Region.whole(layout.shape)
            regions[name].append(piece.region if isinstance(piece, TensorSlice) else whole)
    return dict(regions)


def _slices_of(name: str, tensor: LazyTensor, writer: FormatWriter) -> list[TensorSlice]:
    tensor.require_available()
    parts = tensor.slices()
    if not parts or (len(parts) > 1 and not writer.can_slice(tensor.dtype)):
        parts = [(Region.whole(tensor.shape), tensor)]
    return [TensorSlice(name, tensor.shape, *part) for part in sorted(parts, key=itemgetter(0))]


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


def _write_here(target: Target, by_shard: list[list[Piece]], files: Transaction) -> list[bytes]:
    entries = []
    for number, file in enumerate(target.shard_files):
        with files.create(file.key) as sink:
            entries += shards.write_shard(target, sink, number, by_shard[number])
    return entries


def _write_on_workers(
    target: Target, by_shard: list[list[Piece]], files: Transaction, workers: Workers
) -> list[bytes]:
    prefix = target.path.with_key(files.temporary).absolute()
    tasks = [ShardTask(target, number, pieces, prefix) for number, pieces in enumerate(by_shard)]
    entries = []
    for file, written in zip(target.shard_files, workers(tasks), strict=True):
        files.adopt(file.key, written.key)
        entries += written.entries
    return entries
