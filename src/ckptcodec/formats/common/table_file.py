"""Opening one file's container and finding its first record, past damage where that is wanted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ckptcodec.containers import stream, table_walk
from ckptcodec.containers.record import Record
from ckptcodec.containers.table import Table, has_footer
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler, raise_error
from ckptcodec.formats import foreign
from ckptcodec.formats.detect import format_by_start, format_of_table, require_contents
from ckptcodec.formats.v3 import contents
from ckptcodec.storage.paths import shell_word
from ckptcodec.storage.pipe import Pipe
from ckptcodec.storage.source import OpenFiles, Source, spooled
from ckptcodec.tensors.stored import Format
from ckptcodec.wire.crc import Bytes

_MIN_RECORD = 2  # bytes, however well compressed


class RecordFile(NamedTuple):
    """A checkpoint's file; of a bundle, the index."""

    format: Format
    source: Source  # of a compressed stream, the unpacked bytes
    table: Table | None
    first: Record
    #: Why ``first`` can't be trusted. Its reader decides what can be made of it, and reports this.
    header_error: CheckpointError | None = None
    #: That the file has lost its end. Its reader can say what went with it, and reports this.
    truncation_error: CheckpointError | None = None

    @property
    def capacity(self) -> int:
        """How many more records the file could hold."""
        first = self.first.size
        if self.table and self.first.compressed_at is not None:
            first = self.table.handles[0].size
        return (self.source.size - first) // _MIN_RECORD


def open_file(
    source: Source, owner: OpenFiles, *, verify: bool, on_error: ErrorHandler
) -> RecordFile:
    pipe = Pipe.from_source(source)
    unwrapped = stream.unwrap(pipe)
    if unwrapped is pipe or (unwrapped is None and format_by_start(source) == "v3-stream"):
        return _open_stream(source, verify, on_error)
    if unwrapped is None:
        return open_table(source, verify=verify, on_error=on_error)

    truncations: list[CheckpointError] = []
    with source as compressed:
        source = owner.enter_context(
            spooled(source.name, _unpack(compressed, truncations, on_error))
        )
    return _open_stream(source, verify, on_error)._replace(
        truncation_error=next(iter(truncations), None)
    )


def open_table(source: Source, *, verify: bool, on_error: ErrorHandler = raise_error) -> RecordFile:
    """Open what is not a stream, and so is a table or no checkpoint at all."""
    if not has_footer(source) and (not format_by_start(source) or foreign.describe(source)):
        raise foreign.not_a_checkpoint(source)
    truncation_error = None
    try:
        table = Table(source, verify=verify)
    except CorruptCheckpointError as error:
        if error.kind == "truncated":
            truncation_error = error
        else:
            on_error(error)
        table = Table(source, verify=verify, index=table_walk.rebuild_index(source, on_error))
        if (
            truncation_error
            and table.handles
            and (size := table_walk.true_size(source, table.handles[-1]))
        ):
            on_error(_appended(source, size))
            truncation_error = None

    header_error = None
    try:
        first = table.find(b"")
        if first is not None:
            first.check()
    except CorruptCheckpointError as error:
        first, header_error = None, error
    if first is None and (header_error or table.is_rebuilt):
        header_error = (
            header_error
            or truncation_error
            or CorruptCheckpointError("the first block is lost", file=source.name)
        )
        first = table_walk.unchecked_first(source)
        if first is None or not format_by_start(source):
            raise truncation_error or header_error
    format = format_of_table(source, first)
    assert first is not None
    return RecordFile(format, source, table, first, header_error, truncation_error)


def _appended(source: Source, size: int) -> CorruptCheckpointError:
    return CorruptCheckpointError(
        f"the file is whole, but {source.size - size} bytes have been appended to it",
        file=source.name,
        offset=size,
        kind="size",
        advice=f"cut them off with: truncate -s {size} {shell_word(source.name)}",
    )


def _open_stream(source: Source, verify: bool, on_error: ErrorHandler) -> RecordFile:
    first = next(stream.walk(source, verify=verify, on_error=on_error))
    try:
        first.check()
        return RecordFile("v3-stream", source, None, require_contents(first))
    except CorruptCheckpointError as error:
        return RecordFile(
            "v3-stream", source, None, first._replace(checksum=None), header_error=error
        )


def _unpack(
    source: Source, truncations: list[CheckpointError], on_error: ErrorHandler
) -> Iterator[Bytes]:
    """As much of a compressed stream as makes sense, and as its contents account for."""
    first = require_contents(next(stream.receive(Pipe.from_source(source).inflated())))
    pipe = Pipe.from_source(source).inflated()
    pipe.limit, max_records = contents.bounds(first, capacity=source.size // _MIN_RECORD)
    try:
        yield from stream.relay(pipe, max_records)
    except CheckpointError as error:
        (truncations.append if error.kind == "truncated" else on_error)(error)
