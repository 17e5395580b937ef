"""Telling an .npz from other zip archives. zipfile is slow to import, so the rest waits."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from ckptcodec.errors import CheckpointError, ErrorHandler
from ckptcodec.formats.base import Format, FormatWriter
from ckptcodec.formats.contents import Contents
from ckptcodec.formats.npz import MEMBER_SUFFIX
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import StorePath

_EMPTY_ARCHIVE = b"PK\x05\x06" + bytes(18)
_MEMBER_HEADER = 30  # bytes before a member's name, with that name's size at 26


class Npz(Format):
    name = "npz"
    suffixes = (".npz",)
    has_checksums = True

    def detect(self, source: Source) -> bool:
        head = source.read(0, min(_MEMBER_HEADER, source.size))
        if len(head) < _MEMBER_HEADER or not head.startswith(b"PK\x03\x04"):
            return head == _EMPTY_ARCHIVE
        name_end = min(source.size, _MEMBER_HEADER + int.from_bytes(head[26:28], "little"))
        return source.read(name_end - 4, 4) == MEMBER_SUFFIX.encode()

    def holds_other_files(self, source: Source) -> bool:
        import zipfile

        from ckptcodec.storage.as_file import SourceFile
        from ckptcodec.storage.members import zip_faults

        with suppress(CheckpointError), zip_faults():
            names = zipfile.ZipFile(SourceFile(source)).namelist()
            return not all(name.endswith(MEMBER_SUFFIX) for name in names)
        return False

    def open(
        self, path: StorePath, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
    ) -> Contents:
        from ckptcodec.formats.npz import reader

        return reader.read(files.open(path), verify=verify, on_error=on_error)

    @cached_property
    def writer(self) -> FormatWriter:
        from ckptcodec.formats.npz.writer import NpzWriter

        return NpzWriter()


FORMAT = Npz()
