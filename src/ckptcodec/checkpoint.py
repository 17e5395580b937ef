"""Reading: ``open``, ``load`` and the ``Checkpoint`` behind them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Self

from ckptcodec import proto
from ckptcodec.core.indexing import Index
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.engine import loading
from ckptcodec.engine.object_graph import graph_of
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import CheckpointError, TensorNotFoundError
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.tensors.stored import StoredTensor
from ckptcodec.variables.table import Variables

if TYPE_CHECKING:
    from ckptcodec.rules.reading import Rules
    from ckptcodec.tensors.info import TensorInfo


class Checkpoint(Mapping[str, Array]):
    """A read-only mapping from names, sorted, to arrays, which are read when asked for.

    ``ckptcodec.open`` makes one. It can be shared between threads, and pickled as a reference to
    its files.
    """

    def __init__(
        self,
        path: AnyPath,
        verify: bool = True,
        threads: int | None = None,
        read_size: int | None = None,
    ) -> None:
        self._tensors = StoredSet(
            resolve(path), verify=verify, threads=threads, read_size=read_size
        )
        self._options = verify, threads, read_size

    @property
    def format(self) -> str:
        """One of "v3", "v3-stream", "bundle", "safetensors", "npz", "keras" and "frozen-graph"."""
        return self._tensors.opened.format.name

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the checkpoint consists of; of a bundle, the index comes first."""
        return tuple(source.name for source in self._tensors.opened.files.sources.values())

    def info(self, name: str) -> TensorInfo:
        """Describe a tensor without reading its values."""
        tensor = self._tensors.stored(_known(self._tensors, name))
        slices = tuple(part.region.slices for part in tensor.slices)
        from ckptcodec.tensors.info import TensorInfo  # a dataclass, which `ls` need not wait for

        return TensorInfo(name, tensor.dtype.name, tensor.shape, self._nbytes(tensor), slices)

    def read(self, name: str, index: Index = ..., *, copy: bool = True) -> Array:
        """Read a tensor, or the part that a basic NumPy index picks.

        Only the stored slices that the index needs are touched. With ``copy=False`` the result is
        a read-only view of the mapped file if the values lie there as they would in memory.
        """
        try:
            return self._tensors.read(name, index, copy=copy)
        except TensorNotFoundError:
            raise Variables.of(self._tensors).not_found(name) from None

    def to_dask(self, name: str) -> Any:
        """A lazy Dask array, chunked along the stored slices. It outlives ``close``."""
        from ckptcodec.engine import dask_arrays

        return dask_arrays.from_stored(self._tensors, _known(self._tensors, name))

    def object_graph(self) -> proto.TrackableObjectGraph | None:
        """The objects that a TF2 or Keras checkpoint was saved from; None for any other."""
        return graph_of(self._tensors)

    def close(self) -> None:
        """Close the files. Arrays and views that were read stay valid."""
        self._tensors.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Array:
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    # Mapping's own comparison would read every tensor, and then fail on the arrays.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<Checkpoint {str(self._tensors.path)!r}: {self.format}, {len(self)} tensors>"

    def _repr_html_(self) -> str:
        from ckptcodec.variables import notebook

        return notebook.table(self._tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._tensors.reopening_path.address(), *self._options)

    def __tensor_set__(self) -> StoredSet:
        """Internal: how the tools and the writers take the tensors without reading them."""
        return self._tensors

    def _nbytes(self, tensor: StoredTensor) -> int:
        if tensor.dtype.itemsize:
            return tensor.nbytes
        with self._tensors.reading(), suppress(CheckpointError):
            return sum(part.stored_size() for part in tensor.slices)
        return 0  # a damaged tensor can still be listed; reading it will say what is wrong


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
    return Checkpoint(resolve(path, storage_options), verify, threads, read_size)


def load(
    path: AnyPath,
    names: Iterable[str] | None = None,
    copy: bool = True,
    *,
    verify: bool = True,
    threads: int | None = None,
    read_size: int | None = None,
    storage_options: StorageOptions = None,
    rules: Rules | None = None,
) -> dict[str, Array]:
    """Read all the tensors, or those in ``names``, in parallel. See ``open`` and ``read``.

    With ``rules`` (docs/rules.md), ``names`` and the result's keys are the new names.
    """
    path = resolve(path, storage_options)
    names = [names] if isinstance(names, str) else names
    with closing(StoredSet(path, verify=verify, threads=threads, read_size=read_size)) as tensors:
        if rules is not None:
            from ckptcodec.rules import reading
            from ckptcodec.transform import loading as with_rules  # only those who use them wait

            rule_set = reading.read(rules, storage_options=storage_options)
            with tensors.reading():
                return with_rules.load(tensors, rule_set, names, copy=copy)
        wanted = list(tensors) if names is None else [_known(tensors, name) for name in names]
        with tensors.reading():
            return loading.load(tensors.opened, wanted, copy=copy, threads=tensors.threads)


def _known(tensors: StoredSet, name: str) -> str:
    if name not in tensors:
        raise Variables.of(tensors).not_found(name)
    return name
