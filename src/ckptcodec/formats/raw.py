"""The records of one file, in order and uninterpreted."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ckptcodec.containers import stream
from ckptcodec.containers.record import Record
from ckptcodec.formats.recognise import open_table, stream_contents
from ckptcodec.formats.stored import Format
from ckptcodec.storage.paths import is_pipe
from ckptcodec.storage.pipe import Pipe, Readable
from ckptcodec.storage.source import open_source, spooled


class RawFile(NamedTuple):
    name: str
    format: Format
    records: Iterator[tuple[bytes | None, Record]]  # a stream has no keys


@contextmanager
def scan(file: str | Readable, *, verify: bool = True) -> Iterator[RawFile]:
    """A stream's records come as they arrive. A table in a pipe has to be spooled first."""
    with ExitStack() as owner:
        source = None
        if not isinstance(file, str):
            pipe = Pipe.from_file(file)
        elif is_pipe(file):
            pipe = Pipe.from_file(owner.enter_context(open(file, "rb")))
        else:
            source = owner.enter_context(open_source(file))
            pipe = Pipe.from_source(source)

        if unwrapped := stream.unwrap(pipe):
            first = stream_contents(unwrapped, verify=verify)
            records = itertools.chain([first], stream.receive(unwrapped, verify=verify))
            yield RawFile(pipe.name, "v3-stream", ((None, record) for record in records))
        else:
            source = source or owner.enter_context(spooled(pipe.name, pipe.rest()))
            opened = open_table(source, verify=verify)
            yield RawFile(pipe.name, opened.format, iter(opened.table or ()))
