"""The two containers of v3 records: TensorFlow's sorted table, and a TFRecord stream."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cached_property

from ckptcodec.containers import stream
from ckptcodec.containers.table import Table, has_footer
from ckptcodec.errors import CorruptCheckpointError, ErrorHandler, LimitExceededError
from ckptcodec.formats.base import Format, FormatWriter
from ckptcodec.formats.common.table_file import TableFormat, other_table
from ckptcodec.formats.contents import Contents
from ckptcodec.formats.v3 import contents
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.pipe import Pipe
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath

_CONTENTS = rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f][\x0a\x12]"  # meta { tensor or versions
# A record's size, of whose upper half at most one byte is damaged, and that size's CRC.
_DAMAGED_HEADER = rb"(?s).{4}(?:\0\0\0.|\0\0.\0|\0.\0\0|.\0\0\0).{4}"
_HEAD = 32
_DAMAGE = (CorruptCheckpointError, LimitExceededError, MemoryError)  # opening will say which


class V3Table(TableFormat):
    name = "v3"
    first_value = _CONTENTS

    def guess(self, source: Source) -> bool:
        if not has_footer(source):
            return False
        try:
            first = Table(source).find(b"")
            if first and (first.cursor().peek(1) == b"\x0a" or contents.is_contents(first)):
                return True
        except _DAMAGE:
            return True
        raise other_table(source)

    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        from ckptcodec.formats.v3 import reader  # other formats need not wait for it

        file = self.open_table(files.open(path), verify=verify, on_error=on_error)
        return reader.read(file, verify=verify, on_error=on_error)

    @cached_property
    def writer(self) -> FormatWriter:
        from ckptcodec.formats.v3.writer import V3TableWriter

        return V3TableWriter()


class V3Stream(Format):
    name = "v3-stream"
    suffixes = (".tfrecord", ".tfrecords", ".tfrecord.gz", ".tfrecords.gz")
    has_checksums = is_tf_format = True

    def detect(self, source: Source) -> bool:
        pipe = stream.unwrap(Pipe.from_source(source))
        if pipe is not None:
            with suppress(*_DAMAGE):
                contents.require_contents(next(stream.receive(pipe)))
        return pipe is not None

    def guess(self, source: Source) -> bool:
        head = source.read(0, min(_HEAD, source.size))
        return bool(re.match(_DAMAGED_HEADER + _CONTENTS, head)) and not has_footer(source)

    def compression_of(self, source: Source) -> str | None:
        pipe = Pipe.from_source(source)
        return "gzip" if pipe.peek(2) == b"\x1f\x8b" and stream.unwrap(pipe) is not pipe else None

    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        from ckptcodec.formats.v3 import reader
        from ckptcodec.formats.v3.stream_index import open_stream

        file = open_stream(files.open(path), files, verify=verify, on_error=on_error)
        return reader.read(file, verify=verify, on_error=on_error)

    @cached_property
    def writer(self) -> FormatWriter:
        from ckptcodec.formats.v3.writer import V3StreamWriter

        return V3StreamWriter()


TABLE, STREAM = V3Table(), V3Stream()
