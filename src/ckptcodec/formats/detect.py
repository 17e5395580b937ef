"""Telling a file's format by its content, never by its name."""

from __future__ import annotations

import re

from ckptcodec.containers import snappy, stream
from ckptcodec.containers.record import Record
from ckptcodec.containers.table import Table, has_footer
from ckptcodec.errors import CheckpointError, UnknownFormatError, is_bad_medium
from ckptcodec.formats.common import messages
from ckptcodec.formats.v3 import envelope
from ckptcodec.proto import SavedTensorSlices
from ckptcodec.storage.files import (
    is_file,
)
from ckptcodec.storage.pipe import Pipe
from ckptcodec.storage.source import Source, open_source
from ckptcodec.tensors.stored import Format

_HEAD = 256

# A table's first entry has an empty key (00 00), a size, and then a value that shows the format.
_V3_VALUE = rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f][\x0a\x12]"  # meta { tensor or versions
_BUNDLE_VALUE = rb"\x08[\x80-\xff]{0,2}[\x01-\x7f][\x10\x1a]"  # num_shards, endianness or version
_TABLE_START = re.compile(
    rb"\x00\x00[\x80-\xff]{0,4}[\x00-\x7f](?:(?P<v3>%b)|%b)" % (_V3_VALUE, _BUNDLE_VALUE)
)
_STREAM_START = re.compile(rb"(?s).{4}(?:\0\0\0.|\0\0.\0|\0.\0\0|.\0\0\0).{4}" + _V3_VALUE)
_SAFETENSORS_START = re.compile(rb'(?s).{4}\0\0\0\0\{[\s"}]')
_EMPTY_ZIP = b"PK\x05\x06" + bytes(18)
_BUNDLE_HEADER_TAGS = (b"\x08", b"\x10", b"\x1a")


def format_of(path: str) -> Format | None:
    """The format of a file, if it is a regular one and a checkpoint's.

    A damaged one counts, so that opening it can say what is wrong.
    """
    if not is_file(path):
        return None
    guess: Format = "v3"
    try:
        with open_source(path) as source:
            if pipe := stream.unwrap(Pipe.from_source(source)):
                guess = "v3-stream"
                require_contents(next(stream.receive(pipe)))
                return guess
            if found := format_of_export(source) or format_by_start(source):
                return found
            if has_footer(source):
                return format_of_table(source, Table(source).find(b""))
            return None
    except (UnknownFormatError, FileNotFoundError, PermissionError):
        return None
    except OSError as error:
        if not is_bad_medium(error):
            raise
        return None
    except (CheckpointError, MemoryError):
        return guess


def format_of_export(source: Source) -> Format | None:
    """Whether the file is in one of the formats that are not TensorFlow's."""
    head = source.read(0, min(_HEAD, source.size))
    if _SAFETENSORS_START.match(head):
        return "safetensors"
    if head.startswith(b"PK\x03\x04") and len(head) >= 30:  # a member, and its name's size
        end = min(source.size, 30 + int.from_bytes(head[26:28], "little"))
        return "npz" if source.read(end - 4, 4) == b".npy" else None
    return "npz" if head == _EMPTY_ZIP else None


def format_by_start(source: Source) -> Format | None:
    """The format that a file begins like, though it be cut short or its first header damaged."""
    head = source.read(0, min(_HEAD, source.size))
    if start := _TABLE_START.match(head) or _TABLE_START.match(snappy.head(head)):
        return "v3" if start["v3"] else "bundle"
    return "v3-stream" if _STREAM_START.match(head) and not has_footer(source) else None


def format_of_table(source: Source, first: Record | None) -> Format:
    """Tell a bundle's index from a v3 file by the value of the empty key."""
    if first and first.cursor().peek(1) in _BUNDLE_HEADER_TAGS:
        return "bundle"
    if first and (first.cursor().peek(1) == b"\x0a" or _is_contents(first)):
        return "v3"
    raise UnknownFormatError("this is a sorted table, but not a checkpoint's", file=source.name)


def require_contents(first: Record) -> Record:
    """A stream's first record has to be a table of contents."""
    if not _is_contents(first):
        raise UnknownFormatError(
            "this is a TFRecord file of something else, such as a data set or an event log, with "
            "no checkpoint's table of contents; tf.data.TFRecordDataset or TensorBoard opens it",
            file=first.source.name,
        )
    return first


def _is_contents(record: Record) -> bool:
    if _starts_with_a_tensor(record):
        return True  # without parsing a list that may be very long
    data = record.read()
    try:
        message = messages.parse(SavedTensorSlices, data)
    except CheckpointError:
        return False
    # A tf.train.Example can parse as contents, but then nothing in it has a type.
    tensors = message.meta.tensor
    return message.HasField("meta") and (not tensors or any(tensor.type for tensor in tensors))


def _starts_with_a_tensor(record: Record) -> bool:
    head = record.cursor().peek(envelope.PEEK)
    meta = envelope.field_to_end(head, 0, b"\x0a", record.size)
    tensor = None if meta is None else envelope.bounds(head, meta, b"\x0a")
    if tensor is None:
        return False
    _, after_name = envelope.field(head, tensor[0], b"\x0a")
    _, after_shape = envelope.field(head, after_name, b"\x12")
    return after_shape < tensor[1] and head.startswith(b"\x18", after_shape)  # its type
