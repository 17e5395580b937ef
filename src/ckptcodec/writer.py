"""Writing: ``save`` for tensors in hand, and ``Writer`` for tensors that come one by one."""

from __future__ import annotations

import itertools
import operator
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ckptcodec.checkpoint import Checkpoint
from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Occupancy, Region, Shape, coverage_fault
from ckptcodec.engine.target import Target
from ckptcodec.errors import CheckpointError, InvalidArgumentError, add_location
from ckptcodec.storage.address import StorageOptions, addressed
from ckptcodec.storage.paths import AnyPath, absolute, portable
from ckptcodec.storage.spool import Spool
from ckptcodec.tensors import arrays
from ckptcodec.tensors.assemble import ErrorContext
from ckptcodec.tensors.planned import PlannedSlice, spool_slice
from ckptcodec.tensors.reader import RunReader
from ckptcodec.tensors.stored import StoredTensor

_WORTH_PROVING = 1 << 26  # elements


def save(
    path: AnyPath,
    tensors: Mapping[str, object],
    format: str | None = None,
    compression: str | None = None,
    shards: int = 1,
    durable: bool = True,
    *,
    storage_options: StorageOptions = None,
) -> str:
    """Write ``tensors`` atomically, and return the path that opens them.

    ``format`` is "v3", "v3-stream", "bundle", "safetensors" or "npz"; by default the suffix
    decides, and else "v3". ``compression`` is "snappy" for a table or "gzip" for a stream.
    ``durable=False`` leaves out the fsync calls. An open ``Checkpoint`` is copied a piece at a
    time, and keeps its dtypes.
    """
    path = addressed(path, storage_options)
    if isinstance(tensors, Checkpoint):
        target = Target.choose(whole_set(path, tensors), format, compression, shards, durable)
        with tensors._reading():
            copies = [plan_copy(tensors._stored(name)) for name in tensors]
            return target.with_metadata(tensors._contents.metadata).write(copies)
    target = Target.choose(path, format, compression, shards, durable)
    if not hasattr(tensors, "items"):
        raise TypeError(f"tensors must map names to arrays, not be a {type(tensors).__name__}")
    if "dask.array" in sys.modules and target.format in ("v3", "v3-stream", "bundle"):
        from ckptcodec.engine import dask_arrays

        if lazy := dask_arrays.lazy_among(tensors):
            slices = [part for name in lazy for part in dask_arrays.plan(name, lazy[name])]
            slices += [plan_array(name, tensors[name]) for name in tensors if name not in lazy]
            if target.shards == 1:
                target = Target.choose(
                    path, format, compression, dask_arrays.shard_count(slices), durable
                )
            return target.write(slices, dask_arrays.on_workers)
    return target.write(list(itertools.starmap(plan_array, tensors.items())))


class Writer:
    """Takes tensors and slices in any order, and writes them as ``save`` would when closed.

    Each is copied at once to a nameless file beside the target, so the caller may reuse its
    array. Leaving a ``with`` block by an exception writes nothing. Threads may share a writer.
    """

    def __init__(
        self,
        path: AnyPath,
        format: str | None = None,
        compression: str | None = None,
        shards: int = 1,
        durable: bool = True,
        *,
        storage_options: StorageOptions = None,
    ) -> None:
        self._target = Target.choose(
            portable(addressed(path, storage_options)), format, compression, shards, durable
        )
        self._spool: Spool | None = Spool(self._target.scratch)
        self._tensors: dict[str, _Pending] = {}
        self._written: str | None = None
        self._lock = threading.RLock()

    def add(self, name: str, array: object, dtype: object = None) -> None:
        """Add a whole tensor. ``dtype`` names the type to store, such as "qint8"."""
        planned = self._plan(name, array, dtype)
        with self._lock:
            if name in self._tensors:
                raise InvalidArgumentError("it has been added already", tensor=name)
            self._keep(planned)

    def add_slice(
        self,
        name: str,
        array: object,
        shape: Sequence[int],
        start: Sequence[int],
        dtype: object = None,
    ) -> None:
        """Add the part of a tensor of ``shape`` that has its first element at ``start``."""
        planned = self._plan(name, array, dtype)
        whole = tuple(map(operator.index, shape))
        region = Region(tuple(map(operator.index, start)), planned.shape)
        if not len(whole) == len(region.start) == len(planned.shape) or not region.lies_within(
            whole
        ):
            raise InvalidArgumentError(
                f"a slice of shape {list(planned.shape)} at {list(region.start)} does not fit in "
                f"shape {list(whole)}",
                tensor=name,
            )
        with self._lock:
            self._keep(replace(planned, shape=whole, region=region))

    def close(self) -> str:
        """Write the checkpoint, unless that is done, and return the path that opens it."""
        with self._lock:
            if self._written is None:
                self._open_spool()
                try:
                    slices = [part for held in self._tensors.values() for part in held.finish()]
                    self._written = self._target.write(slices)
                finally:
                    self.abort()
            return self._written

    def abort(self) -> None:
        """Drop what was added. Whatever is at the path stays as it is."""
        with self._lock:
            if self._spool is not None:
                self._spool.close()
                self._spool = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure is None and self._spool is not None:
            self.close()
        self.abort()

    def _plan(self, name: str, array: object, dtype: object) -> PlannedSlice:
        planned = plan_array(name, array, dtype)
        self._target.check(name, planned.dtype)
        return planned

    def _keep(self, planned: PlannedSlice) -> None:
        spool = self._open_spool()
        pending = self._tensors.get(planned.name) or _Pending(planned.dtype, planned.shape)
        pending.require_room_for(planned)
        pending.append(spool_slice(spool, planned))
        self._tensors[planned.name] = pending

    def _open_spool(self) -> Spool:
        if self._spool is None:
            raise InvalidArgumentError("the writer is closed", file=self._target.path)
        return self._spool


@dataclass
class _Pending:
    """The slices of one tensor that a Writer has so far."""

    dtype: DType
    shape: Shape
    slices: list[PlannedSlice] = field(default_factory=list)
    occupied: Occupancy = field(default_factory=Occupancy)

    def require_room_for(self, new: PlannedSlice) -> None:
        if (new.dtype, new.shape) != (self.dtype, self.shape):
            raise InvalidArgumentError(
                f"it was {self.dtype.name} {list(self.shape)} before, and is now "
                f"{new.dtype.name} {list(new.shape)}",
                tensor=new.name,
            )
        for old in self.occupied.overlapping(new.region):
            raise InvalidArgumentError(
                f"slices {old} and {new.region} overlap at {old.intersect(new.region)}",
                tensor=new.name,
            )

    def append(self, new: PlannedSlice) -> None:
        self.slices.append(new)
        self.occupied.add(new.region)

    def finish(self) -> list[PlannedSlice]:
        """The slices to write. TensorFlow can't name an empty one, unless it is the tensor."""
        first, whole = self.slices[0], Region.whole(self.shape)
        if not whole.size:
            return [replace(first, region=whole)]
        if first.region == whole:
            return [first]
        if fault := coverage_fault(whole, (part.region for part in self.slices)):
            raise InvalidArgumentError(f"{fault}; nothing was written", tensor=first.name)
        return [part for part in self.slices if part.region.size]


def plan_array(name: str, value: object, dtype: object = None) -> PlannedSlice:
    try:
        array, stored = arrays.prepare(value, dtype)
    except CheckpointError as error:
        add_location(error, tensor=name)
        raise
    shape = array.shape
    return PlannedSlice(name, stored, shape, Region.whole(shape), array)


def whole_set(path: AnyPath, source: Checkpoint) -> AnyPath:
    """The source's shard pattern, if ``path`` is one of its shards: to save there is to replace."""
    is_shard = source.format != "bundle" and absolute(path) in map(absolute, source.files)
    return portable(path, source._path) if is_shard and len(source.files) > 1 else path


def plan_copy(tensor: StoredTensor, threads: int = 1) -> PlannedSlice:
    """A stored tensor whole, to be read a run at a time."""
    whole = Region.whole(tensor.shape)
    if whole.size > _WORTH_PROVING:
        for part in tensor.slices:  # plans trust the shape, so see that the file has the values
            with ErrorContext(tensor, part):
                part.decoder()
    return PlannedSlice(tensor.name, tensor.dtype, tensor.shape, whole, RunReader(tensor, threads))
