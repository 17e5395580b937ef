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
from ckptcodec.formats.keras import WEIGHTS, hdf5
from ckptcodec.formats.keras.hdf5 import faults
from ckptcodec.formats.keras.names import Variables
from ckptcodec.storage import members
from ckptcodec.storage.as_file import SourceFile
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import CHUNK, Source
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.tensors.stored import DecodedSlice, RawSlice, StoredSlice, StoredTensor

_BEST_RATIO = 1032  # of Deflate
_MAX_CONFIG = 64 << 20


def read_archive(source: Source, files: OpenFiles, on_error: ErrorHandler) -> Contents:
    lock = threading.Lock()

    @contextmanager
    def unpacking() -> Iterator[None]:
        with lock, faults():
            yield

    with faults():
        archive = zipfile.ZipFile(SourceFile(source))
        listed = {info.filename: info for info in archive.infolist()}
        if WEIGHTS not in listed:
            raise foreign.not_a_checkpoint(source)
        weights = members.open_zip_member(source, archive, unpacking, listed[WEIGHTS], source.name)
    config = None
    with suppress(CorruptCheckpointError), faults():  # it only adds the layers' names
        if listed["config.json"].file_size <= _MAX_CONFIG:
            config = json.loads(archive.read("config.json"))
    return read(weights, files, on_error, config)


def read(source: Source, files: OpenFiles, on_error: ErrorHandler, config: Any = None) -> Contents:
    def report(error: CheckpointError) -> None:
        on_error(add_location(error, file=source.name))

    tensors, lister = {}, _Lister(source)
    file = files.enter_context(hdf5.open_file(source))
    for name, found in hdf5.walk(file, report):
        try:
            if isinstance(found, h5py.Dataset):
                with faults():
                    tensors[name] = lister.list(name, found)
        except CheckpointError as error:
            report(add_location(error, tensor=name))
    if all(isinstance(tensor.slices[0], RawSlice) for tensor in tensors.values()):
        file.close()
    return Contents(tensors, variables=Variables(source, config, list(tensors)))


class _Lister:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._implied = limits.ImpliedBytes(source.size)
        self._seen: set[int] = set()

    def list(self, name: str, data: Any) -> StoredTensor:
        if data.external or data.is_virtual:
            raise UnsupportedError("its values are in external storage, which is never read")
        dtype, region = _dtype(data), Region.whole(messages.checked_shape(data.shape or ()))
        nbytes, stored = region.size * dtype.itemsize, data.id.get_storage_size()
        offset = data.id.get_offset() if dtype.itemsize and _is_as_in_memory(data) else None
        refusal = _missing_filter(data) or self._excess(data, region.size, stored)
        part: StoredSlice
        if dtype.itemsize and not nbytes:
            part = RawSlice(self._source, dtype, region, 0, 0)
        elif offset is not None and stored == nbytes and not refusal:
            part = RawSlice(self._source, dtype, region, offset, nbytes)
        else:
            start = partial(_Decoder, data, dtype)
            part = DecodedSlice(self._source.name, region, stored, start, refusal=refusal)
        return StoredTensor(name, dtype, region.shape, [part])

    def _excess(self, data: Any, count: int, stored: int) -> CheckpointError | None:
        """What is stored accounts for a data set's first name, but not for any further ones."""
        address = h5py.h5o.get_info(data.id).addr
        accounted = 0 if address in self._seen else _BEST_RATIO * min(stored, self._source.size)
        self._seen.add(address)
        return self._implied.excess(count * data.dtype.itemsize - accounted)


def _is_as_in_memory(data: Any) -> bool:
    """An integer or a float may have any width and layout, which h5py converts to the nearest."""
    usual = h5py.h5t.py_create(data.dtype, logical=True)
    return bool(data.dtype.isnative and data.id.get_type() == usual)


def _missing_filter(data: Any) -> CheckpointError | None:
    properties = data.id.get_create_plist()
    for number, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            return UnsupportedError(f"it is packed by HDF5's filter {number}, which h5py lacks")
    return None


def _dtype(data: Any) -> DType:
    stored = data.dtype
    if data.shape is None:
        return dtypes.unknown("no value")
    if h5py.check_string_dtype(stored):
        return dtypes.STRING
    if stored == np.dtype("V2"):  # HDF5 has no such type, and Keras stores it as opaque bytes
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
        with faults():
            width = math.prod(data.shape[1:])
            first = self._position // width
            count = max(CHUNK // (width * data.dtype.itemsize), (data.chunks or (1,))[0])
            rows = data[first : first + count] if data.shape else data[()]
        rows = np.asarray(rows, object if self._dtype.kind == "bytes" else None).reshape(-1)
        self._start = first * width
        self._rows = rows.view(self._dtype.numpy) if rows.dtype.kind == "V" else rows
