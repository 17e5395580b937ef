"""The ``checkpoint`` state file, as people really have it.

It is a CheckpointState in protobuf's text format, but is often edited by hand or on Windows.
Protobuf's parser would reject such a file, or turn ``C:\\new\\train`` into a line break and a
tab, so we pick out the fields that we need and offer each reading of them.
"""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from ckptcodec.errors import InvalidArgumentError
from ckptcodec.formats.recognise import format_of
from ckptcodec.proto import CheckpointState
from ckptcodec.storage import leftovers
from ckptcodec.storage.atomic import require_replaceable, write_file
from ckptcodec.storage.files import (
    is_file,
)
from ckptcodec.storage.source import open_source

NAME = "checkpoint"

_MOST_BYTES = 16 << 20
_KEY = re.compile(rb"^\s*(?:all_)?model_checkpoint_paths?\b", re.MULTILINE)
_FIELD = rb"""^(?:[^#\n]*?[\s,;])?%b [ \t]*[:=] [ \t]*
    (?: \s*"((?:[^"\\\n]|\\.)*)" | \s*'((?:[^'\\\n]|\\.)*)' | ([^\n]*) )"""
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(.))")
_LETTERS = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_STRAY_QUOTES = "\"'\u201c\u201d\u2018\u2019 \t\u00a0"


def is_state_file(path: str) -> bool:
    """Whether a file that is no checkpoint is a state file. Those may have any name."""
    if not is_file(path):
        return False
    return os.path.basename(path) == NAME or bool(_KEY.search(_read(path, 4096)))


def latest(path: str, most: int = _MOST_BYTES) -> list[str]:
    """The readings of the path that the file names, the proper one first; none if it has none."""
    matches = _values(b"model_checkpoint_path", _read(path, most))
    return _readings(*matches[-1]) if matches else []  # as in protobuf, the last one counts


def history(path: str) -> dict[str, float | None]:
    """Every path that the file names, the latest last, with its time if that is recorded."""
    text = _read(path, _MOST_BYTES)
    paths = [_readings(*value)[:1] for value in _values(b"all_model_checkpoint_paths", text)]
    times: list[float | None] = [None] * len(paths)
    with suppress(ValueError):
        stamps = _values(b"all_model_checkpoint_timestamps", text)
        times = [float(bare) for _, _, bare in stamps] if len(stamps) == len(paths) else times
    found = {each[0]: time for each, time in zip(paths, times, strict=True) if each}
    for each in latest(path)[:1]:
        found[each] = found.pop(each, None)
    return found


def write(path: str, times: Mapping[str, float]) -> None:
    """Name these checkpoints, the latest last. With none, there is to be no state file."""
    from google.protobuf import text_format

    require_writable(path)
    if not times:
        leftovers.remove(path)
        return
    state = CheckpointState(
        model_checkpoint_path=list(times)[-1],
        all_model_checkpoint_paths=list(times),
        all_model_checkpoint_timestamps=times.values(),
    )
    write_file(path, text_format.MessageToString(state, as_utf8=True).encode())


def require_writable(path: str) -> None:
    require_replaceable(path)
    if format_of(path):
        raise InvalidArgumentError("a checkpoint has the state file's name; rename it", file=path)


def _values(field: bytes, text: bytes) -> list[tuple[bytes, bytes, bytes]]:
    return re.findall(_FIELD % field, text, re.MULTILINE | re.VERBOSE)


def _readings(double: bytes, single: bytes, bare: bytes) -> list[str]:
    written = double or single or bare
    proper, verbatim = (
        text.decode(errors="surrogateescape") for text in (_ESCAPE.sub(_unescape, written), written)
    )
    readings = [] if bare else [proper]
    readings += [verbatim.strip(_STRAY_QUOTES), proper.strip(_STRAY_QUOTES)]
    return [reading for reading in dict.fromkeys(readings) if reading]


def _read(path: str, most: int) -> bytes:
    """The text as UTF-8, or in whatever eight-bit encoding it has, with plain line ends."""
    with open_source(path) as source:
        data = source.read(0, min(most, source.size))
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
