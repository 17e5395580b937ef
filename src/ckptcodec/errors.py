"""Everything that ckptcodec raises or warns about."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence


class CheckpointError(Exception):
    """The root of our errors. ``file``, ``offset`` and ``tensor`` say where, if that is known."""

    _advice = ""

    def __init__(
        self,
        message: str,
        *,
        file: str | None = None,
        offset: int | None = None,
        tensor: str | None = None,
    ) -> None:
        super().__init__(message)
        self.file = file
        self.offset = offset
        self.tensor = tensor

    def __str__(self) -> str:
        place = []
        if self.file is not None:
            place.append(self.file)
        if self.offset is not None:
            place.append(f"offset {self.offset}")
        if self.tensor is not None:
            place.append(f"tensor {self.tensor!r}")
        message = f"{self.args[0]}{self._advice}"
        return f"{', '.join(place)}: {message}" if place else message


class CheckpointNotFoundError(CheckpointError, FileNotFoundError):
    """A path leads to no checkpoint or to several, or a file of the checkpoint is missing."""


class TensorNotFoundError(CheckpointError, KeyError):
    """The checkpoint has no tensor of that name."""


class UnknownFormatError(CheckpointError):
    """The file is not a checkpoint in any format that we know."""


class CorruptCheckpointError(CheckpointError):
    """The file is a checkpoint, but damaged or at odds with itself."""

    _advice = ". Copy or download the checkpoint again, or use an earlier one."


class UnsupportedError(CheckpointError):
    """A format cannot hold what was asked of it, or the file needs a newer reader."""


class LimitExceededError(CheckpointError):
    """Something is larger than the format, NumPy or this machine allows."""


class InvalidArgumentError(CheckpointError, ValueError):
    """The caller's mistake. Known to users only as its two bases."""


class CheckpointWarning(UserWarning):
    """The job was done, but on another checkpoint than the one named, or on an incomplete one."""


def located(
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


def some_of(items: Sequence[str], most: int = 5) -> str:
    """A list for a message, cut short if it is long."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
