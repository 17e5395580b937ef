"""The ``checkpoint`` state file, as people really have it.

It is a CheckpointState in protobuf's text format, but is often edited by hand or on Windows.
Protobuf's parser would reject such a file, or turn ``C:\\new\\train`` into a line break and a
tab, so we pick out the one field that we need and offer each reading of it.
"""

from __future__ import annotations

import codecs
import os
import re

NAME = "checkpoint"

_MOST_BYTES = 16 << 20
_KEY = re.compile(rb"^\s*(?:all_)?model_checkpoint_paths?\b", re.MULTILINE)
_LATEST = re.compile(
    rb"""^(?:[^#\n]*?[\s,;])?model_checkpoint_path [ \t]*[:=] [ \t]*
        (?: \s*"((?:[^"\\\n]|\\.)*)" | \s*'((?:[^'\\\n]|\\.)*)' | ([^\n]*) )""",
    re.MULTILINE | re.VERBOSE,
)
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(.))")
_LETTERS = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_STRAY_QUOTES = "\"'\u201c\u201d\u2018\u2019 \t\u00a0"


def is_state_file(path: str) -> bool:
    """Whether a file that is no checkpoint is a state file. Those may have any name."""
    if not os.path.isfile(path):
        return False
    return os.path.basename(path) == NAME or bool(_KEY.search(_read(path, 4096)))


def latest(path: str, most: int = _MOST_BYTES) -> list[str]:
    """The readings of the path that the file names, the proper one first; none if it has none."""
    matches = _LATEST.findall(_read(path, most))
    if not matches:
        return []
    double, single, bare = matches[-1]  # as in protobuf, the last one counts
    written = double or single or bare
    proper, verbatim = (
        text.decode(errors="surrogateescape") for text in (_ESCAPE.sub(_unescape, written), written)
    )
    readings = [] if bare else [proper]
    readings += [verbatim.strip(_STRAY_QUOTES), proper.strip(_STRAY_QUOTES)]
    return [reading for reading in dict.fromkeys(readings) if reading]


def _read(path: str, most: int) -> bytes:
    """The text as UTF-8, or in whatever eight-bit encoding it has, with plain line ends."""
    with open(path, "rb") as file:
        data = file.read(most)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, letter = match.groups()
    if letter:
        return bytes([_LETTERS[letter[0]]]) if letter[0] in _LETTERS else match[0]
    if code_point:
        return chr(int(code_point, 16)).encode(errors="replace")
    return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 0xFF])
