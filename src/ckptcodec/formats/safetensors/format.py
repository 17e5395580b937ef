"""The safetensors format, which has no checksums. ``header`` draws the layout."""

from __future__ import annotations

import re
from functools import cached_property, partial

from ckptcodec.core.regions import Region
from ckptcodec.errors import CorruptCheckpointError, ErrorHandler
from ckptcodec.formats import foreign
from ckptcodec.formats.base import Format, FormatWriter
from ckptcodec.formats.catalog import Catalog
from ckptcodec.formats.common.raw_reader import RawReader
from ckptcodec.formats.common.weight_map import WeightMap, mismatch
from ckptcodec.formats.contents import Contents, merge
from ckptcodec.formats.safetensors import header
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.stored import RawSlice, StoredTensor

_START = re.compile(rb'(?s).{4}\0\0\0\0\{[\s"}]')


_INDEX = WeightMap(".safetensors.index.json", ".safetensors")


class Safetensors(Format):
    name = "safetensors"
    suffixes = (".safetensors",)

    def detect(self, source: Source) -> bool:
        return _is_one_file(source) or _INDEX.detect(source)

    def members(self, source: Source) -> dict[str, set[str]]:
        return {} if _is_one_file(source) else _INDEX.read(source)

    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        source = files.open(path)
        if _is_one_file(source):
            return _read(source)
        read_shard = partial(_read_shard, on_error=on_error)
        return merge(_INDEX.open_shards(path, files, read_shard, on_error), on_error)

    @cached_property
    def writer(self) -> FormatWriter:
        from ckptcodec.formats.safetensors.writer import SafetensorsWriter

        return SafetensorsWriter()


FORMAT = Safetensors()


def _is_one_file(source: Source) -> bool:
    return bool(_START.match(source.read(0, min(10, source.size))))


def _read_shard(source: Source, listed: set[str], on_error: ErrorHandler) -> Contents:
    if not _is_one_file(source):
        raise foreign.not_a_checkpoint(source)
    contents = _read(source)
    for name in sorted(listed - contents.tensors.keys()):
        message = "the index lists it in this shard, which does not have it"
        on_error(mismatch(message, source.name, name))
    return contents


def _read(source: Source) -> Contents:
    names, layouts, offsets, sizes, metadata, end = header.read(source)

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

    def tensor(name: str, row: int) -> StoredTensor:
        dtype, shape = layouts[row].dtype, layouts[row].shape
        whole = RawSlice(source, dtype, Region.whole(shape), offsets[row], sizes[row])
        return StoredTensor(name, dtype, shape, [whole])

    return Contents(
        Catalog(names, layouts, tensor, RawReader({0: source}, offsets, sizes)),
        audit=audit,
        unreadable_files=[too_short] if source.size < end else [],
        metadata=metadata,
    )


def _has_only_crlf(source: Source, end: int) -> bool:
    def comes_before_the_end(pattern: bytes) -> bool:
        return next(source.search(re.compile(pattern), 0), end) < end

    return not comes_before_the_end(rb"[^\r]\n") and comes_before_the_end(rb"\r\n")
