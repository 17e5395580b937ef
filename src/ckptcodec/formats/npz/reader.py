"""Listing and decoding the members of an .npz."""

from __future__ import annotations

import copy
import io
import sys
import zipfile
from typing import IO, Any, NamedTuple

from ckptcodec.core import dtypes, limits, parallel
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    ErrorHandler,
    UnsupportedError,
    add_location,
    warn,
)
from ckptcodec.formats.common import messages
from ckptcodec.formats.contents import Contents
from ckptcodec.formats.npz import MEMBER_SUFFIX
from ckptcodec.storage.as_file import SourceFile
from ckptcodec.storage.members import zip_faults
from ckptcodec.storage.source import CHUNK, Source
from ckptcodec.storage.zip_directory import require_whole_directory
from ckptcodec.tensors.decoders import Decoder, MemoryDecoder
from ckptcodec.tensors.stored import StoredTensor

_MAGIC_SIZE = 8
_MAX_HEADER = 1 << 16


class _Member(NamedTuple):
    archive: zipfile.ZipFile
    file: str
    info: zipfile.ZipInfo
    region: Region
    stored: np.dtype[Any]
    is_transposed: bool
    header_size: int

    def decoder(self) -> Decoder:
        count = self.region.size
        _dtype(self.stored).require_known()
        with zip_faults():
            file = self.archive.open(self.info)
            file.read(self.header_size)
            if self.stored.kind not in "SU" and not self.is_transposed:
                return _Decoder(file, self.stored)
            whole = np.frombuffer(file.read(), self.stored, count)
            if self.is_transposed:
                whole = whole.reshape(self.region.shape, order="F").reshape(-1)
            if self.stored.kind == "U":
                whole = _as_utf8(whole)
        return MemoryDecoder(whole.tolist() if whole.dtype.kind == "S" else whole, count)

    def explain(self, error: CheckpointError) -> CheckpointError:
        return add_location(error, file=self.file, offset=self.info.header_offset)

    def stored_size(self) -> int:
        return self.info.file_size - self.header_size


class _Decoder(Decoder):
    """zipfile checks a member's CRC as it reads the last byte."""

    def __init__(self, file: IO[bytes], stored: np.dtype[Any]) -> None:
        self._file = file
        self._stored = stored

    def read_into(self, out: Array, threads: int = 1) -> None:
        step = CHUNK // self._stored.itemsize
        for part in (out[at : at + step] for at in range(0, out.size, step)):
            parallel.stop_if_interrupted()
            with zip_faults():
                part[:] = np.frombuffer(self._file.read(part.nbytes), self._stored, part.size)

    def skip(self, count: int) -> None:
        size = count * self._stored.itemsize
        with zip_faults():
            for at in range(0, size, CHUNK):
                parallel.stop_if_interrupted()
                if len(self._file.read(wanted := min(CHUNK, size - at))) < wanted:
                    raise EOFError("it has fewer values than it should")

    def finish(self) -> None:
        with zip_faults(), self._file:
            while self._file.read(CHUNK):
                pass


def read(source: Source, *, verify: bool, on_error: ErrorHandler) -> Contents:
    try:
        with zip_faults():
            archive = zipfile.ZipFile(SourceFile(source))
    except CheckpointError as error:
        add_location(error, file=source.name)
        raise
    if sum(info.compress_size for info in archive.infolist()) > source.size:
        raise CorruptCheckpointError("its members overlap", file=source.name)
    try:
        require_whole_directory(archive, source)
    except CorruptCheckpointError as error:
        on_error(error)
    tensors: dict[str, StoredTensor] = {}
    for info in archive.infolist():
        name = info.filename.removesuffix(MEMBER_SUFFIX)
        try:
            if name in tensors:
                raise CorruptCheckpointError("two members have this name")
            if info.filename.endswith(MEMBER_SUFFIX):
                tensors[name] = _list(archive, source.name, name, info, verify)
            elif info.file_size or not info.orig_filename.endswith("/"):  # else it is a folder
                with zip_faults(), archive.open(info):  # which checks the name
                    warn(f"{source.name} also holds {name!r}, which is no array, and is left out")
        except CheckpointError as error:
            on_error(add_location(error, file=source.name, offset=info.header_offset, tensor=name))
    return Contents(tensors)


def _list(
    archive: zipfile.ZipFile, file: str, name: str, info: zipfile.ZipInfo, verify: bool
) -> StoredTensor:
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnsupportedError("it is compressed in a way that NumPy never uses")
    if info.file_size > limits.BEST_DEFLATE_RATIO * info.compress_size or info.header_offset < 0:
        raise CorruptCheckpointError(f"a member claims to hold {info.file_size} bytes")
    unchecked = copy.copy(info)
    del unchecked.CRC  # which zipfile then does not check
    with zip_faults(), archive.open(unchecked) as member:
        npy, start = np.lib.format, member.read(_MAGIC_SIZE)
        is_first = npy.read_magic(io.BytesIO(start)) == (1, 0)
        length = member.read(2 if is_first else 4)
        header = length + member.read(min(int.from_bytes(length, "little"), _MAX_HEADER))
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    try:
        shape, is_fortran, stored = read_header(io.BytesIO(header))
    except Exception as error:  # NumPy hands the text to Python's parser, and checks little
        raise CorruptCheckpointError(f"its header makes no sense ({error!s:.200})") from None
    header_size = _MAGIC_SIZE + len(header)
    region = Region.whole(messages.checked_shape(tuple(map(int, shape))))
    if not stored.hasobject and info.file_size != header_size + region.size * stored.itemsize:
        raise CorruptCheckpointError(f"its size is not that of {region.size} values")
    is_transposed = is_fortran and len(shape) > 1
    part = _Member(
        archive, file, info if verify else unchecked, region, stored, is_transposed, header_size
    )
    return StoredTensor(name, _dtype(stored), region.shape, [part])


def _as_utf8(text: Array) -> Array:
    code_points = text.view(f"{text.dtype.byteorder}u4")
    if code_points.max(initial=0) > sys.maxunicode:
        raise CorruptCheckpointError("its text is not Unicode")
    return np.char.encode(text, "utf-8")


def _dtype(stored: np.dtype[Any]) -> DType:
    if stored.kind in "SU" and stored.itemsize:
        return dtypes.STRING
    found = dtypes.BY_NAME.get(stored.name) if stored.kind in "biufc" else None
    return found or dtypes.unknown("pickled objects" if stored.hasobject else stored.name)
