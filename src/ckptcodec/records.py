"""A v3 checkpoint as its protobuf messages: ``iter_records`` and ``write_records``."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice

from google.protobuf.message import EncodeError

from ckptcodec.core.regions import show_extents
from ckptcodec.engine.target import Target, choose_format, format_by_suffix
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    InvalidArgumentError,
    LimitExceededError,
    UnsupportedError,
    add_location,
)
from ckptcodec.formats import raw
from ckptcodec.formats.common import messages
from ckptcodec.formats.v3 import contents, writer
from ckptcodec.metrics import hooks
from ckptcodec.proto import SavedTensorSlices
from ckptcodec.storage.address import StorageOptions, addressed
from ckptcodec.storage.paths import AnyPath, display_name
from ckptcodec.storage.pipe import Readable
from ckptcodec.storage.sink import Sink, Writable
from ckptcodec.storage.spool import Spool
from ckptcodec.tensors.stored import Format


def iter_records(
    source: AnyPath | Readable, *, storage_options: StorageOptions = None
) -> Iterator[SavedTensorSlices]:
    """Yield the records of a v3 checkpoint, the table of contents first, checksums verified.

    ``source`` is a path or a binary file. From a pipe, a stream's records are yielded as they
    arrive. The contents of a shard set are merged into one record.
    """
    if not isinstance(source, str | bytes | os.PathLike):
        yield from _read_file(source)
        return
    files = raw.files_of(addressed(source, storage_options))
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


def write_records(
    target: AnyPath | Writable,
    records: Iterable[SavedTensorSlices],
    format: str | None = None,
    *,
    storage_options: StorageOptions = None,
) -> None:
    """Write a table of contents and then data records, as they are, to a path or a binary file.

    ``format`` is "v3" or "v3-stream"; by default the suffix decides, and else "v3". A path is
    written atomically. The records are not checked against the contents.
    """
    path = display_name(target) if isinstance(target, str | bytes | os.PathLike) else ""
    if (named := format or format_by_suffix(path)) in ("bundle", "safetensors", "npz"):
        raise UnsupportedError(f'format "{named}" has no SavedTensorSlices records; use save()')
    if not isinstance(target, str | bytes | os.PathLike):
        _write(Sink(target), records, *choose_format("", format, None), spool_in=None)
        return
    chosen = Target.choose(addressed(target, storage_options), format, None, shards=1, durable=True)
    if chosen.shards > 1:
        raise InvalidArgumentError(f"records go into one file, not shards; name it {chosen.path}")
    with (
        hooks.operation("write", path=chosen.path),
        chosen.transaction() as transaction,
        transaction.create(chosen.path) as sink,
    ):
        _write(sink, records, chosen.format, chosen.compression, chosen.scratch)
    chosen.warn_if_shadowed()


def _read_file(file: AnyPath | Readable) -> Generator[SavedTensorSlices, None, None]:
    with raw.scan(file) as found:
        if found.format == "bundle":
            raise UnsupportedError(
                "a bundle is not made of SavedTensorSlices records; use open()", file=found.name
            )
        awaited = 0
        for _, record in found.records:
            try:
                message = messages.parse(SavedTensorSlices, record.read())
                messages.check_versions(message.meta.versions)
            except CheckpointError as error:
                add_location(error, file=found.name, offset=record.file_offset)
                raise
            awaited += sum(len(t.slice) for t in message.meta.tensor) - message.HasField("data")
            yield message
        # Nothing else shows that a stream was cut between two records.
        if found.format == "v3-stream" and awaited > 0:
            raise CorruptCheckpointError(
                f"the stream ends with {awaited} of its listed slices still to come",
                file=found.name,
            )


def _write(
    sink: Sink,
    records: Iterable[SavedTensorSlices],
    format: Format,
    compression: str | None,
    spool_in: str | None,
) -> None:
    serialized = _serialize(iter(records), unique=format == "v3")
    if format == "v3-stream":
        writer.write_container(sink, serialized, format, compression)
        return
    with closing(Spool(spool_in)) as spool:  # a table needs them sorted
        places = sorted((key, spool.append([data]), len(data)) for key, data in serialized)
        values = ((key, spool.read(at, size)) for key, at, size in places)
        writer.write_container(sink, values, format, compression)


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
