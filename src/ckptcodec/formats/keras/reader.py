"""Listing and decoding the data sets of an HDF5 file.

h5py finds them. Keras stores each as it lies in memory, so nearly all are then read without it.
"""

from __future__ import annotations

import json
import math
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import h5py

from ckptcodec.core import dtypes, limits
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    UnsupportedError,
    add_location,
)
from ckptcodec.formats import foreign
from ckptcodec.formats.common import messages
from ckptcodec.formats.contents import Contents
from ckptcodec.formats.keras import WEIGHTS
from ckptcodec.formats.keras.names import Names
from ckptcodec.storage import members
from ckptcodec.storage.as_file import SourceFile
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import CHUNK, Source
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.tensors.stored import DecodedSlice, RawSlice, StoredSlice, StoredTensor

_BEST_RATIO = 1032  # of Deflate
_MAX_CONFIG = 64 << 20
_FAULTS = (*members.FAULTS, KeyError, TypeError, OverflowError)


def read_archive(source: Source, files: OpenFiles, on_error: ErrorHandler) -> Contents:
    lock = threading.Lock()

    @contextmanager
    def unpacking() -> Iterator[None]:
        with lock, _faults():
            yield

    with _faults():
        archive = zipfile.ZipFile(SourceFile(source))
        listed = {info.filename: info for info in archive.infolist()}
        if WEIGHTS not in listed:
            raise foreign.not_a_checkpoint(source)
        weights = members.open_zip_member(source, archive, unpacking, listed[WEIGHTS], source.name)
    config = None
    with suppress(CorruptCheckpointError), _faults():  # it only adds the layers' names
        if listed["config.json"].file_size <= _MAX_CONFIG:
            config = json.loads(archive.read("config.json"))
    return read(weights, files, on_error, config)


def read(source: Source, files: OpenFiles, on_error: ErrorHandler, config: Any = None) -> Contents:
    tensors, names, implied = {}, Names(config), limits.ImpliedBytes(source.size)
    with _faults():
        file = files.enter_context(h5py.File(SourceFile(source), "r"))
    waiting, seen = [("", file)], {file.id}
    for scope, group in waiting:
        with _faults():
            names.note_group(scope, group.attrs)
            links = list(group)
        for link in links:
            name = scope + (
                link if isinstance(link, str) else link.decode(errors="surrogateescape")
            )
            try:
                with _faults():
                    found = _follow(group, link)
                    if found is None or found.id in seen:
                        continue
                    seen.add(found.id)
                    if isinstance(found, h5py.Group):
                        waiting.append((f"{name}/", found))
                    elif isinstance(found, h5py.Dataset):
                        tensors[name] = _list(source, name, found, implied)
            except CheckpointError as error:
                on_error(add_location(error, file=source.name, tensor=name))
    if all(isinstance(tensor.slices[0], RawSlice) for tensor in tensors.values()):
        file.close()
    return Contents(tensors, variables=names.variables(tensors))


def _follow(group: Any, link: str | bytes) -> Any:
    """None for a soft link: what that leads to has a name of its own, or is in another file."""
    kind = group.id.links.get_info(link.encode() if isinstance(link, str) else link).type
    if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
        raise UnsupportedError("it is an external link, to another file, and is never followed")
    return group[link] if kind == h5py.h5l.TYPE_HARD else None


def _list(source: Source, name: str, data: Any, implied: limits.ImpliedBytes) -> StoredTensor:
    if data.external or data.is_virtual:
        raise UnsupportedError("its values are in external storage, which is never read")
    dtype, region = _dtype(data), Region.whole(messages.checked_shape(data.shape or ()))
    nbytes, stored = region.size * dtype.itemsize, data.id.get_storage_size()
    # An integer or a float may have any width and layout, which h5py converts to the nearest.
    is_native = dtype.itemsize and data.id.get_type() == h5py.h5t.py_create(
        data.dtype, logical=True
    )
    offset = data.id.get_offset() if is_native and data.dtype.isnative else None
    part: StoredSlice
    if not nbytes and dtype.itemsize:
        part = RawSlice(source, dtype, region, 0, 0)
    elif offset is not None and stored == nbytes:
        part = RawSlice(source, dtype, region, offset, nbytes)
    else:
        claimed = region.size * data.dtype.itemsize
        refusal = implied.excess(claimed - _BEST_RATIO * min(stored, source.size))
        part = DecodedSlice(
            source.name, region, stored, partial(_Decoder, data, dtype), None, refusal
        )
    return StoredTensor(name, dtype, region.shape, [part])


def _dtype(data: Any) -> DType:
    stored = data.dtype
    if data.shape is None:
        return dtypes.unknown("no value")
    if h5py.check_string_dtype(stored):
        return dtypes.STRING
    if stored == np.dtype("V2") and str(data.attrs.get("dtype")) == "bfloat16":
        return dtypes.BY_NAME["bfloat16"]
    found = dtypes.BY_NAME.get(stored.name) if stored.kind in "biufc" else None
    return found or dtypes.unknown(stored.name)


class _Decoder(Decoder):
    """Reads through h5py, some rows at a time."""

    def __init__(self, data: Any, dtype: DType) -> None:
        dtype.require_known()
        self._data, self._dtype = data, dtype
        self._position = self._start = 0
        self._rows: Array = np.empty(0)  # the values from _start on

    def read_into(self, out: Array, threads: int = 1) -> None:
        while out.size:
            if self._position >= self._start + self._rows.size:
                self._read_rows()
            values = self._rows[self._position - self._start :][: out.size]
            out[: values.size] = values
            out, self._position = out[values.size :], self._position + values.size

    def skip(self, count: int) -> None:
        self._position += count

    def check(self, count: int, threads: int) -> None:
        end = self._position + count
        while (unread := max(self._position, self._start + self._rows.size)) < end:
            self._position = unread
            self._read_rows()
        self._position = end

    def finish(self) -> None:
        """HDF5 has made what checks there are."""

    def _read_rows(self) -> None:
        data = self._data
        with _faults():
            width = math.prod(data.shape[1:])
            first = self._position // width
            count = max(CHUNK // (width * data.dtype.itemsize), (data.chunks or (1,))[0])
            rows = data[first : first + count] if data.shape else data[()]
        rows = np.asarray(rows, object if self._dtype.kind == "bytes" else None).reshape(-1)
        self._start = first * width
        self._rows = rows.view(self._dtype.numpy) if rows.dtype.kind == "V" else rows


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        if isinstance(error, CheckpointError) or getattr(error, "errno", None):
            raise
        if "truncated file" in str(error) or "not a zip file" in str(error):
            raise CorruptCheckpointError("the file is truncated", kind="truncated") from None
        raise CorruptCheckpointError(f"the file is damaged ({error!s:.200})") from None
