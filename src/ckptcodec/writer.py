"""Writing: ``save`` for tensors in hand, and ``Writer`` for tensors that come one by one."""

from __future__ import annotations

import operator
import sys
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self

from ckptcodec.core.regions import Region, Shape
from ckptcodec.engine import saving
from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.target import FormatName, choose_target, expand_shard, require_can_hold
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.model import targets
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.spool import Spool
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import as_lazy_tensor, as_tensor_set, flattened
from ckptcodec.tensors.spooled import PendingTensor


def save(
    path: AnyPath,
    tensors: Mapping[str, object],
    format: FormatName | None = None,
    compression: str | None = None,
    shards: int = 1,
    durable: bool = True,
    *,
    storage_options: StorageOptions = None,
    overwrite: Overwrite = None,
) -> str:
    """Write ``tensors`` atomically, and return the path that opens them.

    ``format`` is "v3", "v3-stream", "bundle", "safetensors" or "npz". By default the suffix
    decides, then the format of the checkpoint that is being replaced, and else it is "v3".
    ``compression`` is "snappy" for a table or "gzip" for a stream. ``shards`` is the number of
    files to spread the values over. ``durable=False`` leaves out the fsync calls.

    By default, only a checkpoint in a format that we write is replaced. ``overwrite=True``
    replaces any file, and ``overwrite=False`` none. Over a Keras file, a frozen graph or a
    SavedModel, the tensors have to be that model's own, and the rest of the model is kept.
    """
    path = resolve(path, storage_options)
    choose = partial(
        choose_target, format=format, compression=compression, durable=durable, overwrite=overwrite
    )
    if "dask.array" in sys.modules and _is_of_values(tensors):
        tensors = flattened(tensors)
    if not _has_dask_arrays(tensors):
        given = as_tensor_set(tensors)
        model = None
        if not (format or compression):
            model = targets.model_target(
                path, given, shards=shards, durable=durable, overwrite=overwrite
            )
        target = model or choose(expand_shard(path, given), shards=shards)
        kept = targets.fitted(target, given)
        target.require_source_kept(given.all_files, losses=())
        is_stored = given.is_stored
        target = target.with_metadata(given.metadata) if is_stored else target.with_old_metadata()
        with given.reading():
            return targets.write(target, given, kept, partial(saving.save, tensors=kept))

    from ckptcodec.engine import dask_arrays

    target = choose(path, shards=shards).with_old_metadata()
    lazy = dask_arrays.lazy_among(tensors, target.writer) if target.writer.has_slices else {}
    given = as_tensor_set(dict(tensors.items()) | lazy)
    if lazy and target.shards == 1:
        target = choose(path, shards=dask_arrays.shard_count(saving.plan(target, given)))
    return saving.save(target, given, dask_arrays.on_workers if lazy else None)


def _has_dask_arrays(tensors: Mapping[str, object]) -> bool:
    array_type = getattr(sys.modules.get("dask.array"), "Array", None)
    return bool(array_type and _is_of_values(tensors) and array_type in map(type, tensors.values()))


def _is_of_values(tensors: object) -> bool:
    return hasattr(tensors, "items") and not hasattr(tensors, "__tensor_set__")


class Writer:
    """Takes tensors and slices in any order, and writes them as ``save`` would when closed.

    The arguments are those of ``save``. Each tensor is copied at once to a nameless file beside
    the target, so the caller may reuse its array. Leaving a ``with`` block by an exception writes
    nothing. Threads may share a writer.
    """

    def __init__(
        self,
        path: AnyPath,
        format: FormatName | None = None,
        compression: str | None = None,
        shards: int = 1,
        durable: bool = True,
        *,
        storage_options: StorageOptions = None,
        overwrite: Overwrite = None,
    ) -> None:
        path = resolve(path, storage_options).absolute()
        self._target = choose_target(
            path,
            format,
            compression=compression,
            shards=shards,
            durable=durable,
            overwrite=overwrite,
        ).with_old_metadata()
        self._spool: Spool | None = Spool(self._target.scratch_folder)
        self._tensors: dict[str, PendingTensor] = {}
        self._written: str | None = None
        self._lock = threading.RLock()

    def add(self, name: str, array: object, dtype: object = None) -> None:
        """Add a whole tensor. ``dtype`` names the type to store, such as "qint8"."""
        values = self._checked(name, array, dtype)
        with self._lock:
            if name in self._tensors:
                raise InvalidArgumentError("it has been added already", tensor=name)
            self._keep(name, values.shape, Region.whole(values.shape), values)

    def add_slice(
        self,
        name: str,
        array: object,
        shape: Sequence[int],
        start: Sequence[int],
        dtype: object = None,
    ) -> None:
        """Add the part of a tensor of ``shape`` that has its first element at ``start``."""
        values = self._checked(name, array, dtype)
        whole = tuple(map(operator.index, shape))
        region = Region(tuple(map(operator.index, start)), values.shape)
        if not region.lies_within(whole):
            raise InvalidArgumentError(
                f"a slice of shape {list(region.shape)} at {list(region.start)} does not fit in "
                f"shape {list(whole)}",
                tensor=name,
            )
        with self._lock:
            self._keep(name, whole, region, values)

    def close(self) -> str:
        """Write the checkpoint, unless that is done, and return the path that opens it."""
        with self._lock:
            if self._written is None:
                self._open_spool()
                try:
                    tensors = {name: pending.finish() for name, pending in self._tensors.items()}
                    self._target.require_replaceable()  # a file may have come there meanwhile
                    self._written = saving.save(self._target, tensors)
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

    def _checked(self, name: str, array: object, dtype: object) -> LazyTensor:
        values = as_lazy_tensor(name, array, dtype)
        require_can_hold(self._target.format, name, values.dtype)
        return values

    def _keep(self, name: str, shape: Shape, region: Region, values: LazyTensor) -> None:
        pending = self._tensors.get(name) or PendingTensor(name, values.dtype, shape)
        pending.add(self._open_spool(), shape, region, values)
        self._tensors[name] = pending

    def _open_spool(self) -> Spool:
        if self._spool is None:
            raise InvalidArgumentError("the writer is closed", file=str(self._target.path))
        return self._spool
