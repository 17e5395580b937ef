"""Opening a stream of records, which may be compressed, past damage where that is wanted."""

from __future__ import annotations

from collections.abc import Iterator

from ckptcodec.containers import stream
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler
from ckptcodec.formats.common.table_file import MIN_RECORD, RecordFile
from ckptcodec.formats.v3 import contents
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.pipe import Pipe
from ckptcodec.storage.source import Source, spooled
from ckptcodec.wire.crc import Bytes


def open_stream(
    source: Source, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
) -> RecordFile:
    pipe = Pipe.from_source(source)
    if stream.unwrap(pipe) in (pipe, None):  # the latter if its first header is damaged
        return _open_plain(source, verify, on_error)

    truncation_error = None

    def hold_back_truncation(error: CheckpointError) -> None:
        nonlocal truncation_error
        if error.kind == "truncated":
            truncation_error = error
        else:
            on_error(error)

    with source as compressed:
        plain = files.enter_context(spooled(source.name, _unpack(compressed, hold_back_truncation)))
    return _open_plain(plain, verify, on_error)._replace(truncation_error=truncation_error)


def _open_plain(source: Source, verify: bool, on_error: ErrorHandler) -> RecordFile:
    first = next(stream.walk(source, verify=verify, on_error=on_error))
    try:
        first.check()
        return RecordFile(source, None, contents.require_contents(first))
    except CorruptCheckpointError as error:
        return RecordFile(source, None, first._replace(checksum=None), header_error=error)


def _unpack(source: Source, on_error: ErrorHandler) -> Iterator[Bytes]:
    """As much of a compressed stream as makes sense, and as its contents account for."""
    first = contents.require_contents(next(stream.receive(Pipe.from_source(source).inflated())))
    pipe = Pipe.from_source(source).inflated()
    pipe.limit, max_records = contents.bounds(first, capacity=source.size // MIN_RECORD)
    try:
        yield from stream.relay(pipe, max_records)
    except CheckpointError as error:
        on_error(error)
