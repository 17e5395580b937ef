"""What a format's reader supplies: a list of tensors, and a way into each of their slices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from ckptcodec.dtypes import DType
from ckptcodec.formats.decoders import Decoder
from ckptcodec.slices import Extents, Region, Shape
from ckptcodec.storage.source import Source

Format = Literal["v3", "v3-stream", "bundle"]


class StoredSlice(Protocol):
    @property
    def region(self) -> Region: ...

    @property
    def extents(self) -> Extents:
        """The region as the file spells it."""

    def decoder(self) -> Decoder:
        """Start reading. Raises unless the file has room for as many values as it claims."""

    def where(self) -> tuple[str, int | None]:
        """The file and offset, for error messages."""

    def stored_size(self) -> int:
        """The bytes that the slice takes in its file, uncompressed."""


class StoredTensor(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    slices: Sequence[StoredSlice]

    @property
    def nbytes(self) -> int:
        """Of the array; 0 where elements vary in size."""
        return math.prod(self.shape) * self.dtype.itemsize


class Contents(NamedTuple):
    format: Format
    files: tuple[str, ...]
    size: int  # of all the files
    tensors: dict[str, StoredTensor]

    @classmethod
    def of(
        cls, format: Format, files: Sequence[Source], tensors: dict[str, StoredTensor]
    ) -> Contents:
        return cls(format, tuple(f.name for f in files), sum(f.size for f in files), tensors)
