"""The inside of a zip or tar archive, which may itself be remote."""

from __future__ import annotations

import io
import posixpath
import tarfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

from ckptcodec.core import parallel
from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, UnknownFormatError
from ckptcodec.storage.address import Address
from ckptcodec.storage.as_file import SourceFile
from ckptcodec.storage.members import FAULTS, Unpacked, Window, open_zip_member
from ckptcodec.storage.remote.store import RemoteStore
from ckptcodec.storage.source import CHUNK, Source, spooled
from ckptcodec.storage.store import Stat, StorePath
from ckptcodec.storage.zip_directory import require_whole_directory


class _Member(NamedTuple):
    size: int
    open: Callable[[str], Source]  # given the name to go by


class Archive(RemoteStore):
    def __init__(self, address: Address, file: StorePath) -> None:
        super().__init__(address)
        self._file = file
        self._lock = threading.Lock()  # a tar archive is one stream for all of its members

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._address, self._file)

    def canonical(self, key: str) -> object:
        return self._file.canonical(), posixpath.normpath(f"/{key}")

    def _stat(self, key: str) -> Stat | None:
        if member := self._members.get(key):
            return Stat("file", member.size)
        return Stat("folder") if key in self._folders else None

    def _names(self, key: str) -> list[str]:
        return list(self._folders.get(key, ()))

    def _open(self, key: str) -> Source:
        with self._unpacking():
            return self._members[key].open(self.display_name(key))

    @cached_property
    def _whole(self) -> Source:
        if not self._file.is_file():
            absent = CheckpointNotFoundError("no such archive", file=str(self._file))
            raise self._file.refusal() or absent
        return self._file.open()

    @cached_property
    def _members(self) -> dict[str, _Member]:
        with self._unpacking():
            members = self._zip_members() if self._address.scheme == "zip" else self._tar_members()
            return {posixpath.normpath(name).lstrip("/"): member for name, member in members}

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = {"": set()}
        for key in self._members:
            while key:
                key, _, name = key.rpartition("/")
                folders.setdefault(key, set()).add(name)
        return folders

    def _zip_members(self) -> Iterator[tuple[str, _Member]]:
        archive = zipfile.ZipFile(SourceFile(self._whole))
        require_whole_directory(archive, self._whole)
        make = partial(open_zip_member, self._whole, archive, self._unpacking)
        files = (info for info in archive.infolist() if not info.is_dir())
        return ((info.filename, _Member(info.file_size, partial(make, info))) for info in files)

    def _tar_members(self) -> Iterator[tuple[str, _Member]]:
        is_plain = self._whole.size > 262 and self._whole.read(257, 5) == b"ustar"
        file = SourceFile(self._whole if is_plain else self._local_copy())
        stream = file if is_plain else io.BufferedReader(file, CHUNK)
        archive = tarfile.open(fileobj=stream)  # noqa: SIM115

        def make(info: tarfile.TarInfo, name: str) -> Source:
            if is_plain and not info.issparse():
                return Window(name, self._whole, info.offset_data, info.size)
            return Unpacked(name, info.size, archive.extractfile(info), self._unpacking)

        members = archive.getmembers()
        while not is_plain and archive.fileobj.read(CHUNK):  # its checksum comes at the very end
            pass
        files = (info for info in members if info.isfile())
        return ((info.name, _Member(info.size, partial(make, info))) for info in files)

    def _local_copy(self) -> Source:
        """Each step back in a compressed archive starts from its top again."""
        whole = self._whole
        if self._file.store.is_local:
            return whole
        starts = range(0, whole.size, whole.read_size)
        sizes = [min(whole.read_size, whole.size - start) for start in starts]
        parts, held = list(zip(starts, sizes, strict=True)), whole.threads * whole.read_size
        with parallel.map_ahead(
            lambda part: whole.read(*part), parts, sizes, whole.threads, held
        ) as chunks:
            return spooled(whole.name, chunks)

    @contextmanager
    def _unpacking(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except CheckpointError:
            raise
        except FAULTS as error:
            if isinstance(error, OSError) and error.errno:  # the system's, and not gzip's or bz2's
                raise
            message = (
                f"this is not a valid {self._address.scheme} archive, or is cut short or damaged"
            )
            raise UnknownFormatError(message, file=str(self._file)) from None
