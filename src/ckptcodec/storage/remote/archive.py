"""The inside of a zip or tar archive, which may itself be remote."""

from __future__ import annotations

import copy
import io
import posixpath
import tarfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, UnknownFormatError
from ckptcodec.storage.address import Address
from ckptcodec.storage.as_file import SourceFile
from ckptcodec.storage.members import FAULTS, Unpacked, Window, open_zip_member
from ckptcodec.storage.remote.store import RemoteStore
from ckptcodec.storage.source import CHUNK, Source, local_copy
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

    def open(self, key: str, *, hold: bool = True) -> Source:
        """Each caller has its own source, since each decides whether its reads are checked."""
        source = super().open(key, hold=hold)
        return copy.copy(source) if source.has_checksum else source

    def container(self) -> StorePath:
        return self._file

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
        # Each step back in a compressed archive starts from its top again.
        file = SourceFile(self._whole if is_plain else local_copy(self._whole))
        stream = file if is_plain else io.BufferedReader(file, CHUNK)
        archive = tarfile.open(fileobj=stream)  # noqa: SIM115

        def make(info: tarfile.TarInfo, name: str) -> Source:
            if is_plain and not info.issparse():
                return Window(name, self._whole, info.offset_data, info.size)
            return Unpacked(name, info.size, archive.extractfile(info), self._unpacking)

        try:
            members = archive.getmembers()
        except tarfile.ReadError:  # a member runs past the end
            self._require_end_of_tar(archive.fileobj, archive.offset)
            raise
        self._require_end_of_tar(archive.fileobj, archive.offset)
        while not is_plain and archive.fileobj.read(CHUNK):  # its checksum comes at the very end
            pass
        files = (info for info in members if info.isfile())
        return ((info.name, _Member(info.size, partial(make, info))) for info in files)

    def _require_end_of_tar(self, stream: Any, offset: int) -> None:
        """tarfile takes a header that is cut short or damaged for the end, which is two blocks
        of zeros. Some programs write only one."""
        stream.seek(offset)
        end = stream.read(2 * tarfile.BLOCKSIZE)
        if len(end) < tarfile.BLOCKSIZE or any(end):
            is_cut = len(end) < tarfile.BLOCKSIZE
            raise UnknownFormatError(
                f"this tar archive is {'truncated' if is_cut else 'damaged'}: it has neither a "
                f"member nor its end at offset {offset}",
                file=str(self._file),
                kind="truncated" if is_cut else "malformed",
                advice="copy or download it again",
            )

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
