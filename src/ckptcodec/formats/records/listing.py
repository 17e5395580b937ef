"""The raw records of a checkpoint's files, in order: what each is, and where."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal, NamedTuple

from ckptcodec.containers import stream
from ckptcodec.containers.record import Record
from ckptcodec.core import limits
from ckptcodec.core.regions import show_extents
from ckptcodec.errors import CheckpointError, UnsupportedError, add_location, within_memory
from ckptcodec.formats import foreign, registry
from ckptcodec.formats.bundle.index import name_of
from ckptcodec.formats.common.table_file import RecordFile, TableFormat
from ckptcodec.formats.v3 import contents, data
from ckptcodec.formats.v3.format import STREAM, TABLE
from ckptcodec.storage.pipe import Pipe, Readable
from ckptcodec.storage.source import spooled
from ckptcodec.storage.store import StorePath
from ckptcodec.wire import slice_keys

Kind = Literal["contents", "header", "tensor", "slice", "unknown"]


class RawFile(NamedTuple):
    name: str
    is_v3: bool  # or else a bundle's index
    records: Iterator[tuple[bytes | None, Record]]  # a stream has no keys


@contextmanager
def scan(file: StorePath | Readable, *, verify: bool = True) -> Iterator[RawFile]:
    """A stream's records come as they arrive. A table in a pipe has to be spooled first."""
    with ExitStack() as stack:
        source = None
        if not isinstance(file, StorePath):
            pipe = Pipe.from_file(file)
        elif file.is_pipe():
            pipe = Pipe.from_file(stack.enter_context(open(file.key, "rb")))
        else:
            source = stack.enter_context(file.open())
            pipe = Pipe.from_source(source)

        stack.enter_context(within_memory(pipe.name))
        if unwrapped := stream.unwrap(pipe):
            first = contents.require_contents(next(stream.receive(unwrapped, verify=verify)))
            if unwrapped is not pipe:
                unwrapped.limit = contents.bounds(first, limits.MAX_SLICES)[0]
            records = itertools.chain([first], stream.receive(unwrapped, verify=verify))
            yield RawFile(pipe.name, True, ((None, record) for record in records))
        else:
            source = source or stack.enter_context(spooled(pipe.name, pipe.rest()))
            format = registry.detect(source)
            if format is None:
                raise foreign.not_a_checkpoint(source)
            if format is STREAM:
                raise stream.bad_header(pipe.name, 0)
            if not isinstance(format, TableFormat):
                message = f"{format.name} is not made of records; use ls"
                raise UnsupportedError(message, file=pipe.name)
            table = format.open_table(source, verify=verify)
            yield RawFile(pipe.name, format is TABLE, _of_table(table))


def _of_table(file: RecordFile) -> Iterator[tuple[bytes, Record]]:
    """A table that has lost its end still gives the records before the cut."""
    yield from file.table or ()
    if error := file.truncation_error or file.header_error:
        raise error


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
