"""Telling Keras's files from others. h5py is an extra and slow to import, so the rest waits."""

from __future__ import annotations

import re
import time
from contextlib import suppress

from ckptcodec.errors import ErrorHandler
from ckptcodec.formats.base import Format, FormatWriter
from ckptcodec.formats.common.weight_map import WeightMap
from ckptcodec.formats.contents import Contents
from ckptcodec.formats.keras import HDF5_SIGNATURE, WEIGHTS
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath

_ZIP = b"PK\x03\x04"
_MAP = WeightMap(".weights.json", ".weights.h5")
_DATE = re.compile(rb'"date_saved": "([-0-9@:]+)"')
_HEAD = 128
_TAIL = 64 << 10  # a zip archive lists its members at its end


class Keras(Format):
    name = "keras"
    noun = "a Keras or HDF5 file"
    is_last_resort = True

    def detect(self, source: Source) -> bool:
        head = source.read(0, min(_HEAD, source.size))
        if not head.startswith(_ZIP):
            return head.startswith(HDF5_SIGNATURE) or _MAP.detect(source)
        tail = source.read(max(0, source.size - _TAIL), min(_TAIL, source.size))
        is_at_the_top = tail.count(WEIGHTS.encode()) > tail.count(f"/{WEIGHTS}".encode())
        return is_at_the_top or b"keras_version" in head  # a cut one still has the latter

    def members(self, source: Source) -> dict[str, set[str]]:
        return _MAP.read(source) if _MAP.detect(source) else {}

    def suffixes_of(self, source: Source) -> tuple[str, ...]:
        if _MAP.detect(source):
            return ()
        return (".keras",) if source.read(0, len(_ZIP)) == _ZIP else (".h5", ".hdf5")

    def rewriter(self, template: StorePath) -> FormatWriter:
        from ckptcodec.formats.keras.rewriter import KerasRewriter

        return KerasRewriter(template)

    def saved_at(self, source: Source) -> float | None:
        """Keras starts an archive with its metadata.json, which it does not compress."""
        with suppress(ValueError):
            if date := _DATE.search(source.read(0, min(2 * _HEAD, source.size))):
                return time.mktime(time.strptime(date[1].decode(), "%Y-%m-%d@%H:%M:%S"))
        return None

    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        from ckptcodec.formats.keras import reader

        source = files.open(path)
        if source.read(0, len(_ZIP)) == _ZIP:
            return reader.read_archive(source, files, on_error)
        if _MAP.detect(source):
            return reader.read_shards(_MAP, path, files, on_error)
        return reader.read(path, files, on_error)


FORMAT = Keras()
