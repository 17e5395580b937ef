"""What a format's reader supplies: a list of tensors, and a way into each of their slices."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Shape
from ckptcodec.core.variables import Variable
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler
from ckptcodec.tensors.stored import HasDtypeAndShape, StoredTensor
from ckptcodec.wire.crc import Bytes

Row = TypeVar("Row")
Tensor = TypeVar("Tensor")

#: A small tensor's name, type, shape and checked memory image.
SmallTensor: TypeAlias = tuple[str, DType, Shape, Bytes]


class Contents(NamedTuple):
    tensors: Mapping[str, StoredTensor]
    #: A short cut. Given names, it yields those tensors that are small, raw, whole and intact.
    #: Of any other it says nothing, and that is then read in the usual way.
    read_batch: Callable[[Sequence[str]], Iterator[SmallTensor]] = lambda names: iter(())
    #: Makes the checks of the files that reading their tensors does not.
    audit: Callable[[ErrorHandler], None] = lambda on_error: None
    #: Why some of the tensors can be listed but not read.
    unreadable_files: Sequence[CheckpointError] = ()
    #: Text that goes with the tensors.
    metadata: Mapping[str, str] = MappingProxyType({})
    #: For all the tensors or none. An object graph tells the same, but is itself a tensor.
    variables: Mapping[str, Variable] = MappingProxyType({})


class Catalog(Mapping[str, Tensor], Generic[Row, Tensor]):
    """Keeps a few plain values for each tensor, and makes its objects only when they are wanted."""

    def __init__(self, rows: Mapping[str, Row], make: Callable[[str, Row], Tensor]) -> None:
        self._rows = rows
        self._make = make

    def __getitem__(self, name: str) -> Tensor:
        return self._make(name, self._rows[name])

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


def merge(shards: Mapping[str, Contents], on_error: ErrorHandler) -> Contents:
    """The contents of shards, given by file. One tensor's slices may be spread among them."""
    if len(shards) == 1:
        return next(iter(shards.values()))
    tensors: dict[str, StoredTensor] = {}
    homes: dict[str, str] = {}  # the file of each tensor that lies in only one
    for file, shard in shards.items():
        for name, tensor in shard.tensors.items():
            if name not in tensors:
                tensors[name], homes[name] = tensor, file
            elif agree(name, tensors[name], tensor, on_error, file):
                tensors[name].slices.extend(tensor.slices)
                homes.pop(name, None)

    def read_batch(names: Sequence[str]) -> Iterator[SmallTensor]:
        ordered = sorted((name for name in names if name in homes), key=homes.__getitem__)
        for file, group in itertools.groupby(ordered, key=homes.__getitem__):
            yield from shards[file].read_batch(list(group))

    def audit(on_error: ErrorHandler) -> None:
        for shard in shards.values():
            try:
                shard.audit(on_error)
            except CheckpointError as error:
                on_error(error)

    unreadable = [error for shard in shards.values() for error in shard.unreadable_files]
    return Contents(tensors, read_batch, audit, unreadable)


def agree(
    name: str,
    old: HasDtypeAndShape,
    new: HasDtypeAndShape,
    on_error: ErrorHandler,
    file: str | None = None,
) -> bool:
    """Whether two listings of one name can be slices of one tensor."""
    if (old.dtype.name, old.shape) == (new.dtype.name, new.shape):
        return True
    before, now = (f"{t.dtype.name} {list(t.shape)}" for t in (old, new))
    on_error(
        CorruptCheckpointError(f"listed as {before}, and here as {now}", file=file, tensor=name)
    )
    return False
