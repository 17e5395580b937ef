"""What a format's reader supplies: a list of tensors, and a way into each of their slices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from ckptcodec.dtypes import DType
from ckptcodec.formats.decoders import Decoder
from ckptcodec.slices import Extents, Region, Shape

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


class Contents(NamedTuple):
    format: Format
    files: tuple[str, ...]
    tensors: dict[str, StoredTensor]
