"""Every format, and which of them a file or a name is of."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from ckptcodec.errors import MissingExtraError
from ckptcodec.formats.base import Format, FormatWriter
from ckptcodec.storage.source import Source


class Row(NamedTuple):
    #: "module:NAME" of an instance of Format, which is imported when it is first needed.
    target: str
    #: The extra with the packages that its ``open`` imports.
    extra: str | None = None


#: In the order in which they are asked about a file: the surest signatures come first.
ROWS = (
    Row("ckptcodec.formats.v3.format:STREAM"),
    Row("ckptcodec.formats.safetensors.format:FORMAT"),
    Row("ckptcodec.formats.npz.format:FORMAT"),
    Row("ckptcodec.formats.bundle.format:FORMAT"),
    Row("ckptcodec.formats.v3.format:TABLE"),
    Row("ckptcodec.formats.keras.format:FORMAT", extra="keras"),
    Row("ckptcodec.formats.frozen_graph:FORMAT"),
)
_DEFAULT = "v3"


def formats() -> list[Format]:
    return [_load(row.target) for row in ROWS]


def writers() -> list[tuple[Format, FormatWriter]]:
    """In the order in which they are offered: the default, TensorFlow's others, and the rest."""

    def rank(format: Format) -> tuple[bool, ...]:
        return format.name == _DEFAULT, format.tf_can_restore, format.is_tf_format

    ordered = sorted(formats(), key=rank, reverse=True)
    return [(format, format.writer) for format in ordered if format.writer]


def writable() -> list[str]:
    return [format.name for format, _ in writers()]


def default() -> Format:
    return next(format for format in formats() if format.name == _DEFAULT)


def by_suffix(name: str) -> Format | None:
    return next((f for f in formats() if name.lower().endswith(f.suffixes)), None)


def detect(source: Source) -> Format | None:
    """By its content, never by its name. A damaged file counts, so that opening it can say so."""
    for format in formats():
        if format.detect(source):
            return format
    return next((format for format in formats() if format.guess(source)), None)


@contextmanager
def needing_extra(format: Format) -> Iterator[None]:
    """Turns a failed import into a message that says what to install."""
    try:
        yield
    except ImportError:
        extra = next(row.extra for row in ROWS if _load(row.target) is format)
        if extra is None:
            raise
        raise MissingExtraError(
            f"reading {format.name} needs the extra ckptcodec[{extra}]"
        ) from None


@cache
def _load(target: str) -> Format:
    module, _, name = target.partition(":")
    format: Format = getattr(importlib.import_module(module), name)
    return format
