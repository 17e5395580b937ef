"""The records of one file, in order and uninterpreted."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ckptcodec.containers import stream
from ckptcodec.containers.record import Record
from ckptcodec.core import limits
from ckptcodec.discovery.resolve import locate
from ckptcodec.errors import UnsupportedError, within_memory
from ckptcodec.formats.common.table_file import RecordFile, open_table
from ckptcodec.formats.detect import format_of_export, require_contents
from ckptcodec.formats.v3 import contents
from ckptcodec.storage.address import parse
from ckptcodec.storage.files import is_pipe, visiting
from ckptcodec.storage.paths import AnyPath, display_name, portable
from ckptcodec.storage.pipe import Pipe, Readable
from ckptcodec.storage.source import open_source, spooled
from ckptcodec.tensors.stored import Format


class RawFile(NamedTuple):
    name: str
    format: Format
    records: Iterator[tuple[bytes | None, Record]]  # a stream has no keys


def files_of(path: AnyPath) -> list[AnyPath]:
    """The files of a checkpoint that have records."""
    with visiting(path):
        return [portable(path, file) if parse(path) else file for file in locate(path).files]


@contextmanager
def scan(file: AnyPath | Readable, *, verify: bool = True) -> Iterator[RawFile]:
    """A stream's records come as they arrive. A table in a pipe has to be spooled first."""
    with ExitStack() as owner:
        source = None
        if not isinstance(file, str | bytes | os.PathLike):
            pipe = Pipe.from_file(file)
        elif is_pipe(display_name(file)):
            pipe = Pipe.from_file(owner.enter_context(open(file, "rb")))
        else:
            with visiting(file):
                source = owner.enter_context(open_source(display_name(file)))
            pipe = Pipe.from_source(source)

        owner.enter_context(within_memory(pipe.name))
        if unwrapped := stream.unwrap(pipe):
            first = require_contents(next(stream.receive(unwrapped, verify=verify)))
            if unwrapped is not pipe:
                unwrapped.limit = contents.bounds(first, limits.MAX_SLICES)[0]
            records = itertools.chain([first], stream.receive(unwrapped, verify=verify))
            yield RawFile(pipe.name, "v3-stream", ((None, record) for record in records))
        else:
            source = source or owner.enter_context(spooled(pipe.name, pipe.rest()))
            if export := format_of_export(source):
                raise UnsupportedError(f"{export} is not made of records; use ls", file=pipe.name)
            opened = open_table(source, verify=verify)
            yield RawFile(pipe.name, opened.format, _of_table(opened))


def _of_table(file: RecordFile) -> Iterator[tuple[bytes, Record]]:
    """A table that has lost its end still gives the records before the cut."""
    yield from file.table or ()
    if error := file.truncation_error or file.header_error:
        raise error
