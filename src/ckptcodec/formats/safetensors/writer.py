"""Writing a safetensors file. Its own package writes only from memory, and we a piece at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from ckptcodec.containers.record import Value
from ckptcodec.errors import LimitExceededError
from ckptcodec.formats.base import FormatWriter, Obstacle, WriteOptions
from ckptcodec.formats.safetensors import header
from ckptcodec.storage.sink import Sink
from ckptcodec.tensors.layout import Layout
from ckptcodec.tensors.slices import Piece, SmallTensors

_to_json = json.JSONEncoder(separators=(",", ":")).encode


class SafetensorsWriter(FormatWriter):
    dtypes = frozenset(header.CODES)
    has_metadata = True

    def obstacles_in_names(self, names: list[str]) -> dict[str, Obstacle]:
        is_taken = header.METADATA in names
        return {header.METADATA: Obstacle("this name", "rename it")} if is_taken else {}

    def arrange(self, pieces: list[Piece]) -> list[Piece]:
        return list(_widest_first(pieces))

    def write_shard(
        self, sink: Sink, number: int, pieces: Sequence[Piece], options: WriteOptions
    ) -> list[bytes]:
        text = _header(pieces, options.metadata)
        sink.reserve(8 + len(text) + sum(piece.nbytes for piece in pieces))
        sink.write(len(text).to_bytes(8, "little"))
        sink.write(text)
        for piece in pieces:
            values = piece.read().data if isinstance(piece, SmallTensors) else piece.values.raw()
            for chunk in Value.of(values).chunks():
                sink.write(chunk)
        return []


def _widest_first(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """That keeps every tensor aligned."""
    widths = [{layout.dtype.itemsize for layout in set(piece.layouts)} for piece in pieces]
    for width in sorted(set().union(*widths), reverse=True):
        for piece, its_widths in zip(pieces, widths, strict=True):
            if its_widths == {width}:
                yield piece
            elif width in its_widths and isinstance(piece, SmallTensors):
                yield piece.of_width(width)


def _header(pieces: Sequence[Piece], metadata: Mapping[str, str]) -> bytearray:
    text, at = bytearray(b"{"), 0
    if metadata:
        text += f'"{header.METADATA}":{_to_json(dict(sorted(metadata.items())))},'.encode()
    for piece in pieces:
        entries = [
            f"{_to_json(name)}:{_entry_head(layout)}[{at},{(at := at + layout.nbytes)}]}},"
            for name, layout in zip(piece.names, piece.layouts, strict=True)
        ]
        text += "".join(entries).encode()
    if text.endswith(b","):
        text.pop()
    text += b"}" + b" " * (-(len(text) + 1) % 8)
    if len(text) > header.MAX_SIZE:
        raise LimitExceededError("so many tensors pass the 100 MB of a safetensors header")
    return text


@lru_cache(maxsize=256)
def _entry_head(layout: Layout) -> str:
    code, shape = header.CODES[layout.dtype], _to_json(layout.shape)
    return f'{{"dtype":"{code}","shape":{shape},"data_offsets":'
