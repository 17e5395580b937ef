"""Stand-ins for ``tf.errors``, and errors that are both ours and one of those."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ckptcodec import errors as ours


class OpError(Exception):
    error_code = 2
    node_def = op = None

    def __str__(self) -> str:
        """TensorFlow's take a node, an operation and a message."""
        return str(self.args[2]) if len(self.args) > 2 else super().__str__()

    @property
    def message(self) -> str:
        return str(self)


# In the order of their codes, from 1.
_NAMES = (
    *("Cancelled", "Unknown", "InvalidArgument", "DeadlineExceeded", "NotFound", "AlreadyExists"),
    *("PermissionDenied", "ResourceExhausted", "FailedPrecondition", "Aborted", "OutOfRange"),
    *("Unimplemented", "Internal", "Unavailable", "DataLoss", "Unauthenticated"),
)
CLASSES: dict[str, type[OpError]] = {"OpError": OpError} | {
    f"{name}Error": type(f"{name}Error", (OpError,), {"error_code": code, "__module__": __name__})
    for code, name in enumerate(_NAMES, 1)
}
globals().update(CLASSES)  # where pickle looks for them

# The first that fits counts.
_THEIRS = {
    ours.UnreadableFolderError: "PermissionDeniedError",
    ours.CheckpointNotFoundError: "NotFoundError",
    ours.TensorNotFoundError: "NotFoundError",
    ours.CorruptCheckpointError: "DataLossError",
    ours.UnknownFormatError: "DataLossError",
    ours.UnsupportedError: "UnimplementedError",
    ours.LimitExceededError: "ResourceExhaustedError",
    ours.UnavailableError: "UnavailableError",
    ours.InvalidArgumentError: "InvalidArgumentError",
    ours.CheckpointError: "UnknownError",
}


@contextmanager
def translating(*, is_of_a_folder: bool = False) -> Iterator[None]:
    """TensorFlow's error for a folder with no checkpoint is a ValueError, so ours is that too."""
    try:
        yield
    except ours.CheckpointError as error:
        if isinstance(error, OpError):
            raise
        is_value_error = is_of_a_folder and isinstance(error, ours.CheckpointNotFoundError)
        both = _both(type(error), is_value_error, (_message(error),), vars(error))
        raise both.with_traceback(error.__traceback__) from None


def _message(error: ours.CheckpointError) -> str:
    """Scripts look for TensorFlow's words in these two."""
    if isinstance(error, ours.TensorNotFoundError):
        return f"Key {error.tensor} not found in checkpoint: {error.args[0]}"
    if error.kind == "absent":
        return f"Unsuccessful TensorSliceReader constructor: {error.args[0]}"
    return str(error.args[0])


def _both(
    kind: type[ours.CheckpointError], is_value_error: bool, args: tuple[str], state: dict[str, Any]
) -> ours.CheckpointError:
    """With the real TensorFlow imported, it is one of its errors as well."""
    name = next(name for base, name in _THEIRS.items() if issubclass(kind, base))
    real = getattr(sys.modules.get("tensorflow.python.framework.errors_impl"), name, CLASSES[name])
    classes: tuple[Any, ...] = kind, CLASSES[name], real, *[ValueError] * is_value_error
    combined = _combined(*classes)
    error = combined.__new__(combined)  # the bases' constructors have nothing in common
    error.args = args
    vars(error).update(state)
    return error


@cache
def _combined(kind: Any, *others: Any) -> type[ours.CheckpointError]:
    def reduce(self: ours.CheckpointError) -> tuple[Any, ...]:
        return _both, (kind, ValueError in others, self.args, vars(self))

    bases = dict.fromkeys([kind, *others])
    members = {
        "__module__": kind.__module__,
        "__reduce__": reduce,
        "__copy__": lambda self: _both(*reduce(self)[1]),
    }
    return type(kind.__name__, tuple(bases), members)
