"""Recognising a file that was transferred as text, by FTP or by git's autocrlf."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ckptcodec.discovery.diagnosis import candidates, trial
from ckptcodec.errors import shell_word
from ckptcodec.storage.source import CHUNK, Source, spooled
from ckptcodec.storage.store import StorePath

_SAMPLE = 2 << 20
_MAX_UNDONE = 1 << 30  # bytes that we copy, only to see whether the change can be undone
# By chance, one line feed in 256 follows a carriage return.
_MIN_DISTINCT_BEFORE = 16
_MIN_EXPECTED_PAIRS = 12
_MIN_DISTINCT_AFTER = 200

_CAUSE = "as a transfer in text mode or git's autocrlf does"
_AGAIN = "that cannot be undone, so transfer it again in binary mode"


def advice(file: StorePath) -> str | None:
    with file.open() as source:
        head = source.read(0, min(_SAMPLE, source.size))
        pairs = head.count(b"\r\n")
        if head.isascii():
            return None
        if not pairs and _should_have_pairs(head):
            return f"its line ends went from CRLF to LF, {_CAUSE}; {_AGAIN}"
        if not pairs or pairs < head.count(b"\n"):
            return None
        cause = f"its line ends went from LF to CRLF, {_CAUSE}"
        if source.size <= _MAX_UNDONE and _can_be_undone(file, source):
            perl = rf"perl -pi{candidates.free_suffix(file)} -e 's/\r\n/\n/'"
            return f"{cause}; undo that with: {perl} {shell_word(file.key)}"
    if len(set(re.findall(rb"(?s)(.)\r\n", head))) < _MIN_DISTINCT_BEFORE:
        return None
    return f"{cause}; transfer it again in binary mode"


def _should_have_pairs(data: bytes) -> bool:
    """Whether bytes this varied could not lack CRLF by chance."""
    expected = data.count(b"\r") * data.count(b"\n") / len(data)
    followers = set(re.findall(rb"(?s)\r(.)", data))
    return expected >= _MIN_EXPECTED_PAIRS and len(followers) >= _MIN_DISTINCT_AFTER


def _can_be_undone(file: StorePath, source: Source) -> bool:
    """Not if the converter spared the CRLFs that were there already."""
    with spooled(source.name, _undone(source)) as undone:
        return trial.attempt(file, {file: undone}) is not None


def _undone(source: Source) -> Iterator[bytes]:
    held = b""  # a carriage return at the end of a chunk
    for at in range(0, source.size, CHUNK):
        chunk = held + source.read(at, min(CHUNK, source.size - at))
        held = b"\r" if chunk.endswith(b"\r") else b""
        yield chunk.removesuffix(held).replace(b"\r\n", b"\n")
    yield held
