"""The safetensors format, which has no checksums.

    header size (u64) | header (JSON, padded with spaces) | the values, end to end

    header = {name: {"dtype": "F32", "shape": [2, 3], "data_offsets": [start, stop]}, ...,
              "__metadata__": {text: text}}

The safetensors package writes only from memory, so we do it here, a piece at a time.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ckptcodec.containers.record import Value
from ckptcodec.core import dtypes, limits
from ckptcodec.core.regions import Region
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    LimitExceededError,
    add_location,
)
from ckptcodec.formats import foreign
from ckptcodec.formats.base import Format, FormatWriter, Obstacle, WriteOptions
from ckptcodec.formats.common import messages
from ckptcodec.formats.contents import Contents, merge
from ckptcodec.formats.safetensors import index
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.slices import TensorSlice
from ckptcodec.tensors.stored import RawSlice, StoredTensor

METADATA = "__metadata__"
CODES = {
    dtypes.BY_NAME[name]: code
    for name, code in {
        **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
        **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
        **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
        "bool": "BOOL",
        "bfloat16": "BF16",
        "complex64": "C64",
        "float8_e5m2": "F8_E5M2",
        "float8_e4m3fn": "F8_E4M3",
        "float8_e5m2fnuz": "F8_E5M2FNUZ",
        "float8_e4m3fnuz": "F8_E4M3FNUZ",
    }.items()
}
_BY_CODE = {code: dtype for dtype, code in CODES.items()}
_START = re.compile(rb'(?s).{4}\0\0\0\0\{[\s"}]')
_MAX_HEADER = 100_000_000  # the format's own limit


class SafetensorsWriter(FormatWriter):
    dtypes = frozenset(CODES)
    has_metadata = True

    def obstacle_in_name(self, name: str) -> Obstacle | None:
        return Obstacle("this name", "rename it") if name == METADATA else None

    def write_shard(
        self, sink: Sink, number: int, slices: Sequence[TensorSlice], options: WriteOptions
    ) -> list[bytes]:
        _write(sink, slices, options.metadata)
        return []


class Safetensors(Format):
    name = "safetensors"
    suffixes = (".safetensors",)
    writer = SafetensorsWriter()

    def detect(self, source: Source) -> bool:
        return _is_one_file(source) or index.is_index(source)

    def members(self, source: Source) -> list[str]:
        return [] if _is_one_file(source) else list(index.read(source))

    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        source = files.open(path)
        if _is_one_file(source):
            return _read(source)
        shards: dict[str, Contents] = {}
        for name, listed in index.read(source).items():
            shard = path.with_name(name)
            try:
                shards[str(shard)] = _read_shard(files.open(shard), listed, shards, on_error)
            except CheckpointError as error:
                on_error(add_location(error, file=str(shard)))
        metadata = {key: text for each in shards.values() for key, text in each.metadata.items()}
        return merge(shards, on_error)._replace(metadata=metadata)


FORMAT = Safetensors()


def _is_one_file(source: Source) -> bool:
    return bool(_START.match(source.read(0, min(10, source.size))))


def _read_shard(
    source: Source, listed: set[str], earlier: Mapping[str, Contents], on_error: ErrorHandler
) -> Contents:
    if not _is_one_file(source):
        raise foreign.not_a_checkpoint(source)
    contents = _read(source)

    def mismatch(message: str, tensor: str | None = None) -> CorruptCheckpointError:
        advice = "the files are of different models, so copy or download them all again"
        return CorruptCheckpointError(
            message, file=source.name, tensor=tensor, kind="mismatched", advice=advice
        )

    for name in sorted(listed - contents.tensors.keys()):
        on_error(mismatch("the index lists it in this shard, which does not have it", name))
    for file, other in earlier.items():
        if twice := next((name for name in contents.tensors if name in other.tensors), None):
            raise mismatch(f"{twice!r} is both in this shard and in {file}")
    return contents


def _read(source: Source) -> Contents:
    header, start = _read_header(source)
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(type(v) is str for v in metadata.values()):
        raise CorruptCheckpointError("its metadata is not all text")
    slices = {name: _read_entry(source, start, name, entry) for name, entry in header.items()}
    end = start
    for part in sorted(slices.values(), key=lambda part: (part.offset, part.size)):
        if part.offset != end:
            raise CorruptCheckpointError("its tensors overlap, or leave a gap", offset=end)
        end += part.size

    message = f"the file has {source.size} bytes, but should have {end}"
    too_long = CorruptCheckpointError(message, file=source.name, offset=end, kind="size")
    message += ", so it is truncated"
    too_short = CorruptCheckpointError(message, file=source.name, kind="truncated")
    # Bytes that were added at the end do no harm, but converted line ends move the values.
    if source.size > end and _has_only_crlf(source, end):
        raise too_long

    def audit(on_error: ErrorHandler) -> None:
        if source.size > end:
            on_error(too_long)

    return Contents(
        {name: StoredTensor(name, s.dtype, s.region.shape, [s]) for name, s in slices.items()},
        audit=audit,
        unreadable_files=[too_short] if source.size < end else [],
        metadata=metadata,
    )


def _write(sink: Sink, tensors: Iterable[TensorSlice], metadata: Mapping[str, str]) -> None:
    """The widest types come first, which keeps every tensor aligned."""
    ordered = sorted(tensors, key=lambda tensor: (-tensor.values.dtype.itemsize, tensor.name))
    header: dict[str, object] = {METADATA: dict(sorted(metadata.items()))} if metadata else {}
    at = 0
    for tensor in ordered:
        place = [at, at := at + tensor.values.nbytes]
        code = CODES[tensor.values.dtype]
        header[tensor.name] = {"dtype": code, "shape": tensor.shape, "data_offsets": place}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER:
        raise LimitExceededError("so many tensors pass the 100 MB of a safetensors header")
    sink.reserve(8 + len(text) + at)
    sink.write(len(text).to_bytes(8, "little") + text)
    for tensor in ordered:
        for chunk in Value.of(tensor.values.raw()).chunks():
            sink.write(chunk)


def _read_header(source: Source) -> tuple[dict[str, Any], int]:
    size = int.from_bytes(source.read(0, 8), "little")
    if size > _MAX_HEADER:
        raise LimitExceededError(f"a header of {size} bytes passes the format's limit")
    if 8 + size > source.size:
        message = f"the file is truncated: it has {source.size} bytes, and its header alone {size}"
        raise CorruptCheckpointError(message, kind="truncated")
    try:
        header = json.loads(source.read(8, size).decode(), object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise CorruptCheckpointError(f"its header is not valid JSON ({error})") from None
    limits.require_slices(len(header))
    return header, 8 + size


def _has_only_crlf(source: Source, end: int) -> bool:
    def comes_before_the_end(pattern: bytes) -> bool:
        return next(source.search(re.compile(pattern), 0), end) < end

    return not comes_before_the_end(rb"[^\r]\n") and comes_before_the_end(rb"\r\n")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a name comes twice")
    return found


def _read_entry(source: Source, base: int, name: str, entry: object) -> RawSlice:
    match entry:
        case {
            "dtype": str(code),
            "shape": list(shape),
            "data_offsets": [int(start), int(stop)],
        } if all(type(size) is int for size in shape) and 0 <= start <= stop:
            dtype = _BY_CODE.get(code) or dtypes.unknown(code)
            region = Region.whole(messages.checked_shape(tuple(shape)))
            if not dtype.itemsize or stop - start == math.prod(shape) * dtype.itemsize:
                return RawSlice(source, dtype, region, base + start, stop - start)
    raise CorruptCheckpointError("its entry in the header makes no sense", tensor=name)
