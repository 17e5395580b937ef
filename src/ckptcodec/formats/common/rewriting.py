"""Writing a copy of a model's file with other values, and with all else as it was."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from ckptcodec.containers.record import Value
from ckptcodec.core import dtypes
from ckptcodec.errors import UnsupportedError
from ckptcodec.formats.base import FormatWriter, WriteOptions
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import CHUNK, Source
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.wire.crc import Bytes

if TYPE_CHECKING:
    from ckptcodec.tensors.slices import Piece


class Rewriter(FormatWriter):
    """The tensors are known to be the template's own, in name, type and shape."""

    dtypes = frozenset(dtypes.BY_NAME.values())

    def __init__(self, template: StorePath) -> None:
        self.template = template

    def write_shard(
        self, sink: Sink, number: int, pieces: Sequence[Piece], options: WriteOptions
    ) -> list[bytes]:
        from ckptcodec.tensors.slices import TensorSlice  # which no reader needs

        tensors = {
            name: piece.values if isinstance(piece, TensorSlice) else piece.source[name]
            for piece in pieces
            for name in piece.names
        }
        with OpenFiles() as files:
            self.rewrite(sink, files.open(self.template), tensors)
        return []

    @abstractmethod
    def rewrite(self, sink: Sink, source: Source, tensors: Mapping[str, LazyTensor]) -> None: ...


class Edit(NamedTuple):
    """What takes the place of a stretch of a file."""

    start: int
    stop: int
    new: Value


def edited(source: Source, edits: Iterable[Edit], start: int = 0, stop: int | None = None) -> Value:
    """The bytes from ``start`` to ``stop``, with the edits made."""
    end, ordered = source.size if stop is None else stop, sorted(edits, key=lambda each: each[:2])
    if any(a.stop > b.start for a, b in pairwise(ordered)):
        raise UnsupportedError("two of its tensors share their values", file=source.name)

    def kept(first: int, last: int) -> Iterator[Bytes]:
        return (source.read(at, min(CHUNK, last - at)) for at in range(first, last, CHUNK))

    def chunks() -> Iterator[Bytes]:
        at = start
        for edit in ordered:
            yield from kept(at, edit.start)
            yield from edit.new.chunks()
            at = edit.stop
        yield from kept(at, end)

    return Value(end - start + sum(e.new.size - (e.stop - e.start) for e in ordered), chunks)
