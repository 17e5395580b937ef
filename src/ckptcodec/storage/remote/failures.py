"""Trying again, and saying what went wrong without the library's words, which hold the URL."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from ckptcodec.errors import CheckpointError, FileChangedError, UnavailableError

Result = TypeVar("Result")

PAUSES = (0.1, 0.4, 1.6)  # seconds, before each further attempt
_PASSING = (408, 429, 500, 502, 503, 504)


class AccessError(UnavailableError, PermissionError):
    """Known to users only as its two bases."""


class ShortReplyError(OSError):
    pass


def replaced(name: str) -> FileChangedError:
    message = "the file was replaced or removed after the checkpoint was opened; open it again"
    return FileChangedError(message, file=name)


def with_retries(name: str, request: Callable[[], Result], *, retry: bool = True) -> Result:
    """Raises a plain FileNotFoundError, or one of our errors."""
    pauses = iter(PAUSES if retry else ())
    while True:
        try:
            return request()
        except CheckpointError:
            raise
        except Exception as error:  # each store's library has its own
            failure, may_pass = _explain(name, error)
        if not may_pass or (pause := next(pauses, None)) is None:
            raise failure
        time.sleep(pause)


def _explain(name: str, error: Exception) -> tuple[Exception, bool]:
    kind, status = type(error).__name__, getattr(error, "status", None)
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return FileNotFoundError(errno.ENOENT, "no such object or bucket", name), False
    if kind == "FileExpired" or status == 412:
        return replaced(name), False
    if isinstance(error, PermissionError) or status in (401, 403) or "Credentials" in kind:
        cause = f"HTTP {status}" if status else "no credentials" if "Credentials" in kind else "403"
        message = f"access is denied ({cause}); check the credentials, or the link's expiry"
        return AccessError(message, file=name, kind="unreadable"), False
    if isinstance(error, TypeError | ValueError):
        message = f"the store's library does not take this URL or these storage_options ({kind})"
        return CheckpointError(message, file=name, kind="unreadable"), False
    cause = f"HTTP {status}" if status else kind
    if isinstance(error, ShortReplyError) or "Payload" in kind:
        cause = "its replies are cut short"
    message = (
        f"the server failed or could not be reached ({cause}); check the address, or try later"
    )
    return UnavailableError(message, file=name), not status or status in _PASSING
