"""What a format's reader supplies: a list of tensors, and a way into each of their slices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from ckptcodec.dtypes import DType
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, Report
from ckptcodec.formats.decoders import Decoder
from ckptcodec.slices import Extents, Region, Shape
from ckptcodec.storage.source import Source
from ckptcodec.wire.crc import Bytes

Format = Literal["v3", "v3-stream", "bundle"]


class StoredSlice(Protocol):
    @property
    def region(self) -> Region: ...

    @property
    def extents(self) -> Extents:
        """The region as the file spells it."""

    def decoder(self) -> Decoder:
        """Start reading. Raises unless the file has room for as many values as it claims."""

    def image(self, size: int) -> Bytes | None:
        """A short cut for a small slice of numbers: its ``size`` checked bytes, as in memory.

        None, or an error, if it is not that simple. The decoder then has the last word.
        """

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


#: Makes the checks of a file that reading its tensors does not.
Audit: TypeAlias = Callable[[Report], None]


class Contents(NamedTuple):
    format: Format
    files: tuple[str, ...]
    size: int  # of all the files
    tensors: dict[str, StoredTensor]
    audits: list[Audit]
    #: Why some of the tensors can be listed but not read.
    shortfalls: list[CheckpointError]

    @classmethod
    def of(
        cls,
        format: Format,
        files: Sequence[Source],
        tensors: dict[str, StoredTensor],
        audit: Audit,
        shortfalls: Iterable[CheckpointError] = (),
    ) -> Contents:
        names, size = tuple(f.name for f in files), sum(f.size for f in files)
        return cls(format, names, size, tensors, [audit], list(shortfalls))

    @classmethod
    def merge(cls, parts: Sequence[Contents], report: Report) -> Contents:
        """The contents of shards, among which one tensor's slices may be spread."""
        if len(parts) == 1:
            return parts[0]
        tensors: dict[str, StoredTensor] = {}
        for part in parts:
            for tensor in part.tensors.values():
                add_tensor(tensors, tensor, report, part.files[0])
        return cls(
            parts[0].format if parts else "v3",
            tuple(file for part in parts for file in part.files),
            sum(part.size for part in parts),
            tensors,
            [audit for part in parts for audit in part.audits],
            [fault for part in parts for fault in part.shortfalls],
        )


def add_tensor(
    tensors: dict[str, StoredTensor], new: StoredTensor, report: Report, file: str | None = None
) -> None:
    """Add a tensor, or more slices of one."""
    old = tensors.setdefault(new.name, new)
    if old is new:
        return
    if (old.dtype.name, old.shape) == (new.dtype.name, new.shape):
        old.slices.extend(new.slices)
    else:
        before, now = (f"{t.dtype.name} {list(t.shape)}" for t in (old, new))
        fault = f"listed as {before}, and here as {now}"
        report(CorruptCheckpointError(fault, file=file, tensor=new.name))
