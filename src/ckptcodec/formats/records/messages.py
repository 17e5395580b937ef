"""The records of a v3 checkpoint as protobuf messages."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

from google.protobuf.message import EncodeError

from ckptcodec.core.regions import show_extents
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    InvalidArgumentError,
    LimitExceededError,
    UnsupportedError,
    add_location,
)
from ckptcodec.formats.base import Format
from ckptcodec.formats.common import messages
from ckptcodec.formats.records.scan import scan
from ckptcodec.formats.v3 import contents, writer
from ckptcodec.proto import SavedTensorSlices
from ckptcodec.storage.pipe import Readable
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.spool import Spool
from ckptcodec.storage.store import StorePath


def read(files: Sequence[StorePath | Readable]) -> Iterator[SavedTensorSlices]:
    """The contents of several shards are merged into one record."""
    if len(files) == 1:
        yield from _read_file(files[0])
        return

    metas = []
    for file in files:
        with closing(_read_file(file)) as records:
            metas.append(next(records).meta)
    yield contents.merge(metas)
    for file in files:
        yield from islice(_read_file(file), 1, None)


def require_records(format: Format) -> writer.V3Writer:
    if not isinstance(format.writer, writer.V3Writer):
        raise UnsupportedError(
            f'format "{format.name}" has no SavedTensorSlices records; use save()'
        )
    return format.writer


def write(
    sink: Sink,
    records: Iterable[SavedTensorSlices],
    format: Format,
    compression: str | None = None,
    spool_in: str | None = None,
) -> None:
    container = require_records(format)
    is_table = isinstance(container, writer.V3TableWriter)
    serialized = _serialize(iter(records), unique=is_table)
    if not is_table:
        container.write_records(sink, serialized, compression)
        return
    with closing(Spool(spool_in)) as spool:  # a table needs them sorted
        places = sorted((key, spool.append([data]), len(data)) for key, data in serialized)
        values = ((key, spool.read(at, size)) for key, at, size in places)
        container.write_records(sink, values, compression)


def _read_file(file: StorePath | Readable) -> Generator[SavedTensorSlices, None, None]:
    with scan(file) as found:
        if not found.is_v3:
            raise UnsupportedError(
                "a bundle is not made of SavedTensorSlices records; use open()", file=found.name
            )
        awaited, is_stream = 0, False
        for key, record in found.records:
            is_stream = key is None
            try:
                message = messages.parse(SavedTensorSlices, record.read())
                messages.check_versions(message.meta.versions)
            except CheckpointError as error:
                add_location(error, file=found.name, offset=record.file_offset)
                raise
            awaited += sum(len(t.slice) for t in message.meta.tensor) - message.HasField("data")
            yield message
        # Nothing else shows that a stream was cut between two records.
        if is_stream and awaited > 0:
            raise CorruptCheckpointError(
                f"the stream ends with {awaited} of its listed slices still to come",
                file=found.name,
            )


def _serialize(
    records: Iterator[SavedTensorSlices], *, unique: bool
) -> Iterator[tuple[bytes, bytes]]:
    """Yield each record's key and bytes. TensorFlow's own messages will do as well as ours."""
    first = next(records, None)
    if first is None or not first.HasField("meta"):
        raise InvalidArgumentError("the first record must be the table of contents, with `meta`")
    yield b"", first.SerializeToString()

    keys, seen = contents.Keys(first.meta), set()
    for number, record in enumerate(records, 1):
        if not record.HasField("data"):
            raise InvalidArgumentError(f"record {number} has no `data`, as all but the first must")
        name, extents = record.data.name, messages.read_extents(record.data.slice)
        key = keys.of(name, extents)
        if key in seen:
            raise InvalidArgumentError(f"slice {show_extents(extents)} comes twice", tensor=name)
        if unique:
            seen.add(key)
        yield key, _bytes_of(record, name)


def _bytes_of(record: SavedTensorSlices, name: str) -> bytes:
    with suppress(EncodeError):  # how some runtimes say that it is too large
        if len(data := record.SerializeToString()) <= writer.MAX_RECORD:
            return data
    raise LimitExceededError("its record passes 2 GiB; cut it into slices", tensor=name)
