"""Telling a file's format by its content, never by its name."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ckptcodec.containers import stream
from ckptcodec.containers.record import Record
from ckptcodec.containers.table import Table, has_footer
from ckptcodec.errors import CheckpointError, UnknownFormatError
from ckptcodec.formats import messages
from ckptcodec.formats.stored import Format
from ckptcodec.proto import SavedTensorSlices
from ckptcodec.storage.pipe import Pipe
from ckptcodec.storage.source import OpenFiles, Source, open_source, spooled

_HEAD = 256

# A table's first entry has an empty key (00 00), a size, and then a value that shows the format.
_V3_VALUE = rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f][\x0a\x12]"  # meta { tensor or versions
_BUNDLE_VALUE = rb"\x08[\x80-\xff]{0,2}[\x01-\x7f][\x10\x1a]"  # num_shards, endianness or version
_TABLE_START = re.compile(
    rb"\x00\x00[\x80-\xff]{0,4}[\x00-\x7f](?:(?P<v3>%b)|%b)" % (_V3_VALUE, _BUNDLE_VALUE)
)
_BUNDLE_HEADER_TAGS = (b"\x08", b"\x10", b"\x1a")

# What people have in hand when they think that they have a checkpoint.
_LOOKALIKES = {
    rb"\Z": "is empty; copy or download it again",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data; run `git lfs pull`",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page, so its download probably failed",
    rb"\x89HDF": "is HDF5, as Keras's .h5 files are; h5py reads those",
    rb"PK\x03\x04": "is a zip archive (as .keras, .npz and .pt files are), and no checkpoint",
    rb"\x1f\x8b": "is gzip, but not of a record stream; unpack it first",
    rb"\x80[\x02-\x05]": "is a Python pickle, perhaps PyTorch's",
    rb'(?s).{8}\{"': "looks like safetensors; the safetensors package reads those",
    rb"(?s).{4}TFL3": "is a TensorFlow Lite model",
}


class OpenFile(NamedTuple):
    """A checkpoint's file (of a bundle, the index), whose first record has been found."""

    format: Format
    source: Source  # of a compressed stream, the unpacked bytes
    table: Table | None
    first: Record


def open_file(path: str, owner: OpenFiles, *, verify: bool) -> OpenFile:
    source = owner.open(path)
    pipe = Pipe.from_source(source)
    unwrapped = stream.unwrap(pipe)
    if unwrapped is None:
        return open_table(source, verify=verify)
    first = stream_contents(unwrapped, verify=verify)
    if unwrapped is not pipe:
        with source as compressed:
            unpacked = Pipe.from_source(compressed).inflated()
            source = owner.enter_context(spooled(path, unpacked.rest()))
    return OpenFile("v3-stream", source, None, first)


def open_table(source: Source, *, verify: bool) -> OpenFile:
    """Open what is not a stream, and so is a table or no checkpoint at all."""
    if not has_footer(source) and not _TABLE_START.match(_head(source)):
        what = lookalike(source) or "is neither a v3 file, a record stream nor a bundle's index"
        raise UnknownFormatError(f"this {what}", file=source.name)
    table = Table(source, verify=verify)
    first = table.find(b"")
    if first and first.cursor().peek(1) in _BUNDLE_HEADER_TAGS:
        return OpenFile("bundle", source, table, first)
    if first and (first.cursor().peek(1) == b"\x0a" or _is_contents(first)):
        return OpenFile("v3", source, table, first)
    raise UnknownFormatError("this is a sorted table, but not a checkpoint's", file=source.name)


def stream_contents(pipe: Pipe, *, verify: bool) -> Record:
    """Take the first record off a stream, which has to be a table of contents."""
    first = next(stream.receive(pipe, verify=verify))
    if not _is_contents(first):
        raise UnknownFormatError(
            "this is a TFRecord file, such as a data set or an event log, but its first record is "
            "not a checkpoint's table of contents",
            file=pipe.name,
        )
    return first


def format_of(path: str) -> Format | None:
    """The format of a file, if it is a regular one and a checkpoint's.

    A damaged one counts, so that opening it can say what is wrong.
    """
    if not os.path.isfile(path):
        return None
    guess: Format = "v3"
    try:
        with open_source(path) as source:
            if pipe := stream.unwrap(Pipe.from_source(source)):
                guess = "v3-stream"
                stream_contents(pipe, verify=True)
                return guess
            if start := _TABLE_START.match(_head(source)):
                return "v3" if start["v3"] else "bundle"
            return open_table(source, verify=True).format  # its first block may be compressed
    except (UnknownFormatError, OSError):
        return None
    except CheckpointError:
        return guess


def lookalike(source: Source) -> str | None:
    """What the file is instead, and what to do about it, as the end of a sentence."""
    head = _head(source)
    return next((what for start, what in _LOOKALIKES.items() if re.match(start, head)), None)


def _head(source: Source) -> bytes:
    return source.read(0, min(_HEAD, source.size))


def _is_contents(record: Record) -> bool:
    data = record.read()
    try:
        message = messages.parse(SavedTensorSlices, data)
    except CheckpointError:
        return False
    # A tf.train.Example can parse as contents, but then nothing in it has a type.
    tensors = message.meta.tensor
    return message.HasField("meta") and (not tensors or any(tensor.type for tensor in tensors))
