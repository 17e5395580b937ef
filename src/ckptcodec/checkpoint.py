"""Reading: ``open``, ``load`` and the ``Checkpoint`` behind them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

from ckptcodec.core import tuning
from ckptcodec.core.indexing import Index
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.engine.opening import MAX_HELD, explainer, open_whole
from ckptcodec.errors import (
    SALVAGE_ADVICE,
    CheckpointError,
    InvalidArgumentError,
    TensorNotFoundError,
    add_location,
    some_of,
    warn,
    with_advice,
    within_memory,
)
from ckptcodec.formats import naming
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.storage.address import StorageOptions, addressed, parse
from ckptcodec.storage.paths import AnyPath, portable
from ckptcodec.tensors import assemble
from ckptcodec.tensors.stored import StoredTensor

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


@dataclass(frozen=True)
class TensorInfo:
    """What the table of contents says of a tensor."""

    name: str
    #: TensorFlow's name for the stored type, such as "float32", "qint8" or "string".
    dtype: str
    shape: tuple[int, ...]
    #: The size of the array; for strings and variants, the bytes that they take in the file.
    nbytes: int
    #: An index for each stored slice. A tensor that is not partitioned has one.
    slices: tuple[tuple[slice, ...], ...]

    def __hash__(self) -> int:
        return hash((self.name, self.dtype, self.shape))  # slices can't be hashed before 3.12


class Checkpoint(Mapping[str, Array]):
    """A read-only mapping from names, sorted, to arrays, which are read when asked for.

    ``ckptcodec.open`` makes one. It can be shared between threads, and pickled as a reference to
    its files.
    """

    _max_held = MAX_HELD

    def __init__(
        self,
        path: AnyPath,
        verify: bool = True,
        threads: int | None = None,
        read_size: int | None = None,
    ) -> None:
        self._threads = tuning.thread_count(threads, is_remote=bool(parse(path)))
        opened = open_whole(path, verify=verify, max_held=self._max_held, read_size=read_size)
        location, self._contents, self._files = opened
        self._tensors = self._contents.tensors
        self._names = sorted(self._tensors)
        self._path = location.path
        self._arguments = (portable(path, location.files[0]), verify, threads, read_size)
        self._closed = False
        if errors := self._contents.unreadable_files:
            said = some_of(
                [str(self._explain(fault)).removesuffix(SALVAGE_ADVICE) for fault in errors], 100
            )
            hint = "" if parse(path) else naming.orphan_hint(os.path.dirname(self._path))
            warn(f"some tensors can be listed but not read: {said}{hint}")

    @property
    def format(self) -> str:
        """One of "v3", "v3-stream", "bundle", "safetensors" and "npz"."""
        return self._contents.format

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the checkpoint consists of; of a bundle, the index comes first."""
        return self._contents.files

    def info(self, name: str) -> TensorInfo:
        """Describe a tensor without reading its values."""
        tensor = self._stored(name)
        slices = tuple(part.region.slices for part in tensor.slices)
        return TensorInfo(name, tensor.dtype.name, tensor.shape, self._nbytes(tensor), slices)

    def read(self, name: str, index: Index = ..., *, copy: bool = True) -> Array:
        """Read a tensor, or the part that a basic NumPy index picks.

        Only the stored slices that the index needs are touched. With ``copy=False`` the result is
        a read-only view of the mapped file if the values lie there as they would in memory.
        """
        with self._reading():
            return assemble.read(self._stored(name), index, copy=copy, threads=self._threads)

    def to_dask(self, name: str) -> Any:
        """A lazy Dask array, chunked along the stored slices. It outlives ``close``."""
        from ckptcodec.engine import dask_arrays

        return dask_arrays.from_stored(self._stored(name), partial(Checkpoint, *self._arguments))

    def object_graph(self) -> TrackableObjectGraph | None:
        """The objects that a TF2 or Keras checkpoint was saved from; None for any other."""
        if OBJECT_GRAPH not in self._tensors:
            return None
        with self._reading(OBJECT_GRAPH):
            return assemble.read_object_graph(self._tensors[OBJECT_GRAPH])

    def close(self) -> None:
        """Close the files. Arrays and views that were read stay valid."""
        self._closed = True
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Array:
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._tensors)

    # Mapping's own comparison would read every tensor, and then fail on the arrays.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<Checkpoint {self._path!r}: {self.format}, {len(self)} tensors>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def _stored(self, name: str) -> StoredTensor:
        tensor = self._tensors.get(name)
        if tensor is None:
            near = _near_names(name, self._tensors) if isinstance(name, str) else []
            advice = f"did you mean {' or '.join(map(repr, near))}?"
            raise TensorNotFoundError(
                f"no such tensor; {advice if near else '`ckpt-inspect ls` lists the names'}",
                file=self._path,
                tensor=name,
            )
        return tensor

    def _nbytes(self, tensor: StoredTensor) -> int:
        if tensor.dtype.itemsize:
            return tensor.nbytes
        with self._reading(), suppress(CheckpointError):
            return sum(part.stored_size() for part in tensor.slices)
        return 0  # a damaged tensor can still be listed; reading it will say what is wrong

    def _read_many(self, names: Iterable[str], copy: bool) -> dict[str, Array]:
        names = self._names if names is self else [self._stored(name).name for name in names]
        with self._reading():
            return assemble.read_many(self._contents, names, copy=copy, threads=self._threads)

    @contextmanager
    def _reading(self, tensor: str | None = None) -> Iterator[None]:
        if self._closed:
            raise InvalidArgumentError("the checkpoint is closed", file=self._path)
        try:
            with within_memory(None):
                yield
        except CheckpointError as error:
            is_ours = error.file in self.files or error.kind == "missing"
            add_location(error, file=self._path, tensor=tensor)
            if is_ours and error.kind != "unreadable" and not self._files.are_of_one_save():
                raise with_advice(
                    error, "the checkpoint has changed since it was opened, so open it again"
                ) from None
            if is_ours and (explained := self._explain(error)) is not error:
                raise explained from None
            raise

    @cached_property
    def _explain(self) -> Callable[[CheckpointError], CheckpointError]:
        return explainer(self._arguments[0])


def open(
    path: AnyPath,
    verify: bool = True,
    threads: int | None = None,
    *,
    read_size: int | None = None,
    storage_options: StorageOptions = None,
) -> Checkpoint:
    """Open a checkpoint by its prefix, any of its files, its state file or its folder.

    ``verify`` checks the checksums of whatever is read. ``threads`` caps the threads that one
    read uses; by default there is one for each core, up to eight. ``read_size`` is the most bytes
    that are asked of the storage at a time. ``tune`` finds good values for both.
    """
    return Checkpoint(addressed(path, storage_options), verify, threads, read_size)


def load(
    path: AnyPath,
    names: Iterable[str] | None = None,
    copy: bool = True,
    *,
    verify: bool = True,
    threads: int | None = None,
    read_size: int | None = None,
    storage_options: StorageOptions = None,
) -> dict[str, Array]:
    """Read all the tensors, or those in ``names``, in parallel. See ``open`` and ``read``."""
    with Checkpoint(addressed(path, storage_options), verify, threads, read_size) as checkpoint:
        if isinstance(names, str):
            names = [names]
        return checkpoint._read_many(checkpoint if names is None else names, copy)


def _near_names(name: str, names: Iterable[str]) -> list[str]:
    import difflib  # only a mistake pays for the import

    stem = name.removesuffix(":0").casefold()
    containing = sorted((other for other in names if stem in other.casefold()), key=len)
    return containing[:3] or difflib.get_close_matches(name, list(names))
