"""Everything that ckptcodec raises or warns about."""

from __future__ import annotations

import errno
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NoReturn, Self, TypeAlias

#: What is wrong, in a word. docs/damage.md explains each.
Kind: TypeAlias = Literal[
    "checksum",
    "truncated",
    "missing",
    "mismatched",
    "foreign",
    "unfinished",
    "coverage",
    "order",
    "size",
    "malformed",
    "unsupported",
    "limit",
    "unreadable",
    "absent",
    "ambiguous",
]

SALVAGE_ADVICE = ". Copy or download it again, or save what is left with `ckpt-inspect salvage`."

# A login or a query, in a URL that was given as some other argument and is repeated.
_URL_SECRET = re.compile(r"""(?<=://)[^/\s'"]*:[^/\s'"]*@|\?[^?\s'"=]+=[^\s'"]*""")

# A bad sector, and what file systems say when their own checks of a file fail.
_BAD_MEDIUM = {
    getattr(errno, name)
    for name in ("EIO", "EBADMSG", "EUCLEAN", "ENODATA")
    if hasattr(errno, name)
}


class CheckpointError(Exception):
    """The root of our errors. ``file``, ``offset`` and ``tensor`` say where, if that is known."""

    kind: Kind | None = None
    _advice = ""

    def __init__(
        self,
        message: str,
        *,
        file: str | None = None,
        offset: int | None = None,
        tensor: str | None = None,
        kind: Kind | None = None,
        advice: str | None = None,
    ) -> None:
        super().__init__(_URL_SECRET.sub("", message) if "://" in message else message)
        if advice is not None:
            self._advice = f"; {advice}"
        self.file = file
        self.offset = offset
        self.tensor = tensor
        self.kind = kind or self.kind

    def __copy__(self) -> Self:
        """Our own, because once Dask has changed how exceptions pickle, copies share a place."""
        twin = type(self)(*self.args)
        vars(twin).update(vars(self))
        return twin

    def __str__(self) -> str:
        return with_location(f"{self.args[0]}{self._advice}", self.file, self.offset, self.tensor)


class CheckpointNotFoundError(CheckpointError, FileNotFoundError):
    """A path leads to no checkpoint or to several, or a file of the checkpoint is missing."""

    kind: Kind | None = "absent"


class TensorNotFoundError(CheckpointError, KeyError):
    """The checkpoint has no tensor of that name."""


class UnknownFormatError(CheckpointError):
    """The file is not a checkpoint in any format that we know."""

    kind: Kind | None = "foreign"


class CorruptCheckpointError(CheckpointError):
    """The file is a checkpoint, but damaged or at odds with itself."""

    kind: Kind | None = "malformed"
    _advice = SALVAGE_ADVICE


class UnsupportedError(CheckpointError):
    """A format cannot hold what was asked of it, or the file needs a newer reader."""

    kind: Kind | None = "unsupported"


class LimitExceededError(CheckpointError):
    """Something is larger than the format, NumPy or this machine allows."""

    kind: Kind | None = "limit"


class InvalidArgumentError(CheckpointError, ValueError):
    """The caller's mistake. Known to users only as its two bases."""


class RefusalError(InvalidArgumentError):
    """Its message has a line for each reason. Known only as its bases."""


class UnavailableError(CheckpointError):
    """The bytes could not be had just now, which is no sign of damage. Known only as its bases."""

    kind: Kind | None = "unreadable"


class FileChangedError(UnavailableError, CheckpointNotFoundError):
    """The file is no longer the one that was opened."""


class UnreadableFolderError(UnavailableError, CheckpointNotFoundError):
    """We have no permission to look for the file."""


class MissingExtraError(UnavailableError, UnsupportedError):
    kind: Kind | None = "unsupported"


class OutOfMemoryError(UnavailableError, LimitExceededError):
    kind: Kind | None = "limit"


class _BadMediumError(CheckpointError, OSError):
    """Known to users only as its two bases."""


class CheckpointWarning(UserWarning):
    """The job was done, but on another checkpoint than the one named, or on an incomplete one."""


#: Takes a fault that a reader could go on past. An ordinary read refuses; ``verify`` collects.
ErrorHandler: TypeAlias = Callable[[CheckpointError], None]


def raise_error(error: CheckpointError) -> NoReturn:
    raise error


class DamageLog(list[CheckpointError]):
    """Collects what is wrong with the files. A failure of anything else ends the job."""

    def __call__(self, error: CheckpointError) -> None:
        if isinstance(error, UnavailableError):
            raise error
        self.append(error)


def with_advice(error: CheckpointError, advice: str) -> CheckpointError:
    """A copy of ``error`` with a better next step than the usual one."""
    return type(error)(
        error.args[0],
        file=error.file,
        offset=error.offset,
        tensor=error.tensor,
        kind=error.kind,
        advice=advice,
    )


def refusal(summary: str, reasons: Sequence[str], file: str | None = None) -> RefusalError:
    """All the reasons at once, so that they can be mended in one go."""
    return RefusalError("\n  ".join([f"{summary}:", *reasons]), file=file)


def message_of(error: CheckpointError) -> str:
    """The cause and the next step, without the place."""
    return str(error).removeprefix(with_location("", error.file, error.offset, error.tensor))


def with_location(message: str, file: str | None, offset: int | None, tensor: str | None) -> str:
    place = []
    if file is not None:
        place.append(file)
    if offset is not None:
        place.append(f"offset {offset}")
    if tensor is not None:
        place.append(f"tensor {tensor!r}")
    return f"{', '.join(place)}: {message}" if place else message


@contextmanager
def within_memory(file: str | None) -> Iterator[None]:
    """A file can be too large for this machine, and that is one of our errors too."""
    try:
        yield
    except MemoryError:
        raise OutOfMemoryError("there is not enough memory to read it", file=file) from None


def is_bad_medium(error: OSError) -> bool:
    """Whether the fault lies in the file's own bytes, and not in a full disk or the like."""
    return error.errno in _BAD_MEDIUM


def unreadable(error: OSError, file: str | None = None) -> CheckpointError:
    message = (
        f"the system could not read it ({error.strerror or error}); check the disk, and try again"
    )
    described = _BadMediumError(message, file=file, kind="unreadable")
    described.errno = error.errno
    return described


def add_location(
    error: CheckpointError,
    *,
    file: str | None = None,
    offset: int | None = None,
    tensor: str | None = None,
) -> CheckpointError:
    """Add what the layer that raised ``error`` could not know."""
    if error.file is None:
        error.file = file
    if error.offset is None:
        error.offset = offset
    if error.tensor is None:
        error.tensor = tensor
    return error


def warn(message: str) -> None:
    """Issue a CheckpointWarning that points at the caller's code, not at ours."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CheckpointWarning, stacklevel=level)


def some_of(items: Sequence[str], limit: int = 5) -> str:
    """A list for a message, cut short if it is long."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def shell_word(path: str) -> str:
    """A path in a command that we advise: no shell expands it, and it is not taken for a flag."""
    import shlex  # only a mistake pays for the import

    return shlex.quote(f"./{path}" if path.startswith("-") else path)
