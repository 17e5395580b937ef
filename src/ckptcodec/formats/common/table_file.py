"""A sorted table whose first value, under the empty key, shows what kind of file it is."""

from __future__ import annotations

import re
from typing import NamedTuple

from ckptcodec.containers import snappy
from ckptcodec.containers.record import Record
from ckptcodec.containers.table import Table, has_footer, rebuild_index, true_size, unchecked_first
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    UnknownFormatError,
    raise_error,
    shell_word,
)
from ckptcodec.formats import foreign
from ckptcodec.formats.base import Format
from ckptcodec.storage.source import Source

#: No record takes fewer bytes than this, however well compressed.
MIN_RECORD = 2

_HEAD = 256
_FIRST_ENTRY = rb"\x00\x00[\x80-\xff]{0,4}[\x00-\x7f]"  # an empty key, and its value's size


class RecordFile(NamedTuple):
    """A table or a stream, with its first record found."""

    source: Source  # of a compressed stream, the unpacked bytes
    table: Table | None
    first: Record
    #: Why ``first`` can't be trusted. The reader decides what can be made of it, and reports this.
    header_error: CheckpointError | None = None
    #: That the file has lost its end. The reader can say what went with it, and reports this.
    truncation_error: CheckpointError | None = None

    @property
    def capacity(self) -> int:
        """How many more records the file could hold."""
        first = self.first.size
        if self.table and self.first.compressed_at is not None:
            first = self.table.handles[0].size
        return (self.source.size - first) // MIN_RECORD


class TableFormat(Format):
    has_checksums = is_tf_format = tf_can_restore = True
    #: How the first value starts, as a regular expression.
    first_value: bytes

    def detect(self, source: Source) -> bool:
        head, start = source.read(0, min(_HEAD, source.size)), _FIRST_ENTRY + self.first_value
        return bool(re.match(start, head) or re.match(start, snappy.head(head)))

    def open_table(
        self, source: Source, *, verify: bool, on_error: ErrorHandler = raise_error
    ) -> RecordFile:
        """Goes on past a damaged index or a lost footer, unless ``on_error`` raises."""
        if not has_footer(source) and foreign.describe(source):
            raise foreign.not_a_checkpoint(source)
        table, truncation_error = _with_an_index(source, verify, on_error)
        first: Record | None = None
        header_error: CheckpointError | None = None
        try:
            if found := table.find(b""):
                found.check()
            first = found
        except CorruptCheckpointError as error:
            header_error = error

        if first is None and (header_error or table.is_rebuilt):
            lost = CorruptCheckpointError("the first block is lost", file=source.name)
            header_error = header_error or truncation_error or lost
            first = unchecked_first(source)
            if first is None or not self.detect(source):
                raise truncation_error or header_error
        if first is None:
            raise other_table(source)
        return RecordFile(source, table, first, header_error, truncation_error)


def other_table(source: Source) -> UnknownFormatError:
    return UnknownFormatError("this is a sorted table, but not a checkpoint's", file=source.name)


def _with_an_index(
    source: Source, verify: bool, on_error: ErrorHandler
) -> tuple[Table, CheckpointError | None]:
    """The table, with its index rebuilt if need be; and the error, if it is cut short."""
    try:
        return Table(source, verify=verify), None
    except CorruptCheckpointError as error:
        cause = error
    lost_blocks: list[CheckpointError] = []
    index = rebuild_index(source, lost_blocks.append)
    size = true_size(source, index[-1][1]) if index else None
    if size is not None and size < source.size:
        cause = _appended(source, size)
    truncation_error = cause if cause.kind == "truncated" else None
    if not truncation_error:
        on_error(cause)
    for each in lost_blocks:
        on_error(each)
    return Table(source, verify=verify, index=index), truncation_error


def _appended(source: Source, size: int) -> CorruptCheckpointError:
    """What was appended may be another shard, so the advice keeps it."""
    file, aside = shell_word(source.name), shell_word(f"{source.name}.{source.size}-bytes")
    return CorruptCheckpointError(
        f"the file is whole, but {source.size - size} bytes have been appended to it",
        file=source.name,
        offset=size,
        kind="size",
        advice=f"leave them out with: mv {file} {aside} && head -c {size} {aside} > {file}",
    )
