"""A check of a zip archive's list of members, which has no checksum.

``zipfile`` stops when the list's bytes run out, so one damaged length can hide all the members
after it. The record at the archive's end counts them.

    end record:        PK 05 06 | 6 bytes | members (u16) | 10 bytes | comment
    zip64 end record:  PK 06 06 | 28 bytes | members (u64) | ...       before it, if there is one
"""

from __future__ import annotations

import struct
import zipfile

from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.storage.source import Source

_END = struct.Struct("<4s6xH10x")
_END_64 = struct.Struct("<4s28xQ16x20x")  # with the locator that follows it
_MAX_COMMENT = 0xFFFF


def require_whole_directory(archive: zipfile.ZipFile, source: Source) -> None:
    listed, counted = len(archive.infolist()), _member_count(source)
    if listed != counted and listed & 0xFFFF != counted:  # some writers let the count wrap
        raise CorruptCheckpointError(
            f"the archive's list of members is damaged: it shows {listed} of {counted}",
            file=source.name,
        )


def _member_count(source: Source) -> int:
    size = min(source.size, _END_64.size + _END.size + _MAX_COMMENT)
    tail = source.read(source.size - size, size)
    end = tail.rindex(b"PK\5\6", 0, size - _END.size + 4)  # zipfile has found it already
    if end >= _END_64.size:
        signature, count = _END_64.unpack_from(tail, end - _END_64.size)
        if signature == b"PK\6\6":
            return int(count)
    return int(_END.unpack_from(tail, end)[1])
