"""The ``checkpoint`` state file, as people really have it.

It is a CheckpointState in protobuf's text format, but is often edited by hand or on Windows.
Protobuf's parser would reject such a file, or turn ``C:\\new\\train`` into a line break and a
tab, so we pick out the fields that we need and offer each reading of them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

from ckptcodec import proto
from ckptcodec.core import patterns
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.storage.store import StorePath
from ckptcodec.storage.text import decode

NAME = "checkpoint"

_MAX_BYTES = 16 << 20
_KEY = patterns.lazy(rb"^\s*(?:all_)?model_checkpoint_paths?\b", re.MULTILINE)
_FIELD = rb"""^(?:[^#\n]*?[ \t,;])?%b [ \t]*[:=] [ \t]*
    (?: \s*"((?:[^"\\\n]|\\.)*)" | \s*'((?:[^'\\\n]|\\.)*)' | ([^\n]*) )"""
_NUMBER = patterns.lazy(rb"[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")
_ESCAPE = patterns.lazy(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(.))")
_LETTERS = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_STRAY_QUOTES = "\"'\u201c\u201d\u2018\u2019 \t\u00a0"


def is_state_file(path: StorePath) -> bool:
    """Whether a file that is no checkpoint is a state file. Those may have any name."""
    if not path.is_file():
        return False
    return path.name == NAME or bool(_KEY.search(_read(path, 4096)))


def has_its_content(path: StorePath) -> bool:
    """Whether the file is a state file, or what a crash or an editor may leave of one."""
    text = re.sub(rb"(?m)^\s*#.*", b"", _read(path, 4096)).strip(b"\0 \t\n")
    return b"model_checkpoint_path".startswith(text) or bool(_KEY.search(text))


def latest(path: StorePath, limit: int = _MAX_BYTES) -> list[str]:
    """The readings of the path that the file names, the proper one first; none if it has none."""
    matches = _values(b"model_checkpoint_path", _read(path, limit))
    return _readings(*matches[-1]) if matches else []  # as in protobuf, the last one counts


def base_name(recorded: str) -> str:
    """Of a path in a state file, which may be another system's."""
    return re.split(r"[/\\]", recorded)[-1]


class State(NamedTuple):
    """What a state file says. TensorFlow resumes from ``latest``.

    ``managed`` is its ``all_model_checkpoint_paths``, the oldest first, each with its time or 0.
    Those are the checkpoints that TensorFlow may delete, a ``CheckpointManager`` only if they are
    later than ``last_preserved``. To keep one for good, it leaves it out of that list.
    """

    latest: str | None = None
    managed: Mapping[str, float] = MappingProxyType({})
    last_preserved: float = 0.0


def read(path: StorePath) -> State:
    if not path.is_file():
        return State()
    text = _read(path, _MAX_BYTES)
    paths = [_readings(*value) for value in _values(b"all_model_checkpoint_paths", text)]
    times = _numbers(b"all_model_checkpoint_timestamps", text)
    if len(times) != len(paths):
        times = [0.0] * len(paths)
    managed = {readings[0]: time for readings, time in zip(paths, times, strict=True) if readings}
    last_preserved = max(_numbers(b"last_preserved_timestamp", text), default=0.0)
    return State(next(iter(latest(path)), None), managed, last_preserved)


def write(path: StorePath, state: State) -> None:
    from google.protobuf import text_format

    times = list(state.managed.values())
    message = proto.CheckpointState(
        model_checkpoint_path=state.latest,
        all_model_checkpoint_paths=list(state.managed),
        all_model_checkpoint_timestamps=times if any(times) else None,
        last_preserved_timestamp=state.last_preserved,
    )
    path.write(text_format.MessageToString(message, as_utf8=True).encode())


def _values(key: bytes, text: bytes) -> list[tuple[bytes, bytes, bytes]]:
    return re.findall(_FIELD % key, text, re.MULTILINE | re.VERBOSE)


def _numbers(key: bytes, text: bytes) -> list[float]:
    found = (_NUMBER.match(bare) for _, _, bare in _values(key, text))
    return [float(match[0]) for match in found if match]


def _readings(double: bytes, single: bytes, bare: bytes) -> list[str]:
    written = double or single or bare
    proper, verbatim = (
        text.decode(errors="surrogateescape") for text in (_ESCAPE.sub(_unescape, written), written)
    )
    readings = [] if bare else [proper]
    readings += [verbatim.strip(_STRAY_QUOTES), proper.strip(_STRAY_QUOTES)]
    return [reading for reading in dict.fromkeys(readings) if reading]


def _read(path: StorePath, limit: int) -> bytes:
    """The text as UTF-8, or in whatever eight-bit encoding it has, with plain line ends."""
    with path.open() as source:
        data = source.read(0, min(limit, source.size))
    with suppress(InvalidArgumentError):  # then it is no text, and has no field either
        data = decode(data, str(path), "surrogateescape").encode(errors="surrogateescape")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, code_point, letter = match.groups()
    if letter:
        return bytes([_LETTERS[letter[0]]]) if letter[0] in _LETTERS else match[0]
    if code_point:
        return chr(int(code_point, 16)).encode(errors="replace")
    return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 0xFF])
