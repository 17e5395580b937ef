"""The raw records of a checkpoint's files: what each is, and where."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ckptcodec.containers.record import Record
from ckptcodec.core.regions import show_extents
from ckptcodec.errors import CheckpointError, add_location
from ckptcodec.formats.bundle.index import name_of
from ckptcodec.formats.records.scan import scan
from ckptcodec.formats.v3 import data
from ckptcodec.storage.pipe import Readable
from ckptcodec.storage.store import StorePath
from ckptcodec.wire import slice_keys

Kind = Literal["contents", "header", "tensor", "slice", "unknown"]


class ListedRecord(NamedTuple):
    file: str
    offset: int  # of the value; of its block, if that is compressed
    size: int  # of the value, uncompressed
    kind: Kind
    key: bytes | None  # a stream has no keys
    name: str | None
    slice: str | None


def list_file(file: StorePath | Readable, *, verify: bool) -> Iterator[ListedRecord]:
    with scan(file, verify=verify) as found:
        for number, (key, record) in enumerate(found.records):
            try:
                kind, name, part = _identify(found.is_v3, number, key, record)
            except CheckpointError as error:
                add_location(error, file=found.name, offset=record.file_offset)
                raise
            yield ListedRecord(found.name, record.file_offset, record.size, kind, key, name, part)


def _identify(
    is_v3: bool, number: int, key: bytes | None, record: Record
) -> tuple[Kind, str | None, str | None]:
    if number == 0:
        return "contents" if is_v3 else "header", None, None
    if key is None:
        name, extents = data.identify(record)
        return "slice", name, show_extents(extents)
    if decoded := slice_keys.decode(key):
        return "slice", name_of(decoded[0]), show_extents(decoded[1])
    return ("unknown", None, None) if is_v3 else ("tensor", name_of(key), None)
