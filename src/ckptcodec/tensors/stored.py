"""What a format's reader supplies: a list of tensors, and a way into each of their slices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Generic, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Extents, Region, Shape
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler
from ckptcodec.storage.source import Source
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.wire.crc import Bytes

Format = Literal["v3", "v3-stream", "bundle", "safetensors", "npz"]
Row = TypeVar("Row")


class StoredSlice(Protocol):
    @property
    def region(self) -> Region: ...

    @property
    def extents(self) -> Extents:
        """The region as the file spells it."""

    @property
    def file(self) -> str | None:
        """The name of the file that holds the values, if that is known."""

    def decoder(self) -> Decoder:
        """Start reading. Raises unless the file has room for as many values as it claims."""

    def explain(self, error: CheckpointError) -> CheckpointError:
        """Given what went wrong in reading this slice: the place, and a deeper cause if any."""

    def stored_size(self) -> int:
        """The bytes that the slice takes in its file, uncompressed."""


class StoredTensor(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    slices: list[StoredSlice]

    @property
    def nbytes(self) -> int:
        """Of the array; 0 where elements vary in size."""
        return math.prod(self.shape) * self.dtype.itemsize


class Catalog(Mapping[str, StoredTensor], Generic[Row]):
    """Keeps a few plain values for each tensor, and makes its objects only when they are wanted."""

    def __init__(self, rows: dict[str, Row], make: Callable[[str, Row], StoredTensor]) -> None:
        self._rows = rows
        self._make = make

    def __getitem__(self, name: str) -> StoredTensor:
        return self._make(name, self._rows[name])

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


#: Makes the checks of a file that reading its tensors does not.
Audit: TypeAlias = Callable[[ErrorHandler], None]

#: A short cut for small tensors. Given names, it yields the name, type, shape and checked memory
#: image of those that are small, raw and whole. Of any other, sound or not, it says nothing.
BatchReader: TypeAlias = Callable[[Sequence[str]], Iterator[tuple[str, DType, Shape, Bytes]]]


class Contents(NamedTuple):
    format: Format
    files: tuple[str, ...]
    size: int  # of all the files
    tensors: Mapping[str, StoredTensor]
    batch: BatchReader
    audits: list[Audit]
    #: Why some of the tensors can be listed but not read.
    unreadable_files: list[CheckpointError]
    #: Text that goes with the tensors, which only safetensors has.
    metadata: Mapping[str, str] = MappingProxyType({})
    has_checksums: bool = True

    @classmethod
    def of(
        cls,
        format: Format,
        files: Sequence[Source],
        tensors: Mapping[str, StoredTensor],
        batch: BatchReader = lambda names: iter(()),
        audit: Audit = lambda on_error: None,
        unreadable_files: Iterable[CheckpointError] = (),
    ) -> Contents:
        names, size = tuple(f.name for f in files), sum(f.size for f in files)
        return cls(format, names, size, tensors, batch, [audit], list(unreadable_files))

    @classmethod
    def merge(cls, parts: Sequence[Contents], on_error: ErrorHandler) -> Contents:
        """The contents of shards, among which one tensor's slices may be spread."""
        if len(parts) == 1:
            return parts[0]
        tensors: dict[str, StoredTensor] = {}
        homes: dict[str, int] = {}  # of those that lie in one shard
        for number, part in enumerate(parts):
            for name, tensor in part.tensors.items():
                if name not in tensors:
                    tensors[name], homes[name] = tensor, number
                elif agree(name, tensors[name], tensor, on_error, part.files[0]):
                    tensors[name].slices.extend(tensor.slices)
                    homes.pop(name, None)

        def batch(names: Sequence[str]) -> Iterator[tuple[str, DType, Shape, Bytes]]:
            ordered = sorted(filter(homes.__contains__, names), key=homes.__getitem__)
            for number, group in itertools.groupby(ordered, key=homes.__getitem__):
                yield from parts[number].batch(list(group))

        return cls(
            parts[0].format if parts else "v3",
            tuple(file for part in parts for file in part.files),
            sum(part.size for part in parts),
            tensors,
            batch,
            [audit for part in parts for audit in part.audits],
            [error for part in parts for error in part.unreadable_files],
            has_checksums=all(part.has_checksums for part in parts),
        )


class Typed(Protocol):
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> Shape: ...


def agree(
    name: str, old: Typed, new: Typed, on_error: ErrorHandler, file: str | None = None
) -> bool:
    """Whether two listings of one name can be slices of one tensor."""
    if (old.dtype.name, old.shape) == (new.dtype.name, new.shape):
        return True
    before, now = (f"{t.dtype.name} {list(t.shape)}" for t in (old, new))
    on_error(
        CorruptCheckpointError(f"listed as {before}, and here as {now}", file=file, tensor=name)
    )
    return False
