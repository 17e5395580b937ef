"""Trying again, and saying what went wrong without the library's words, which hold the URL."""

from __future__ import annotations

import errno
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ckptcodec.errors import (
    CheckpointError,
    FileChangedError,
    UnavailableError,
    UnsupportedError,
)

Result = TypeVar("Result")

PAUSES = (0.1, 0.4, 1.6)  # seconds, before each further attempt
_MAX_PAUSE = 120  # that a server may ask for
_PASSING = (408, 429, 500, 502, 503, 504)
_NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_MAX_CAUSES = 8
_LOGIN_FAILURES = (
    "paramiko.AuthenticationException",
    "smbprotocol.exceptions.LogonFailure",
    "smbprotocol.exceptions.SMBAuthenticationError",
)
_NO_CREDENTIALS = (
    "botocore.exceptions.NoCredentialsError",
    "botocore.exceptions.PartialCredentialsError",
    "google.auth.exceptions.DefaultCredentialsError",
)
_CUT_REPLIES = ("aiohttp.ClientPayloadError",)


class AccessError(UnavailableError, PermissionError):
    """Known to users only as its two bases."""


class NotOfferedError(UnsupportedError):
    """The store has no such operation. Known to users only as its base."""


class ShortReplyError(OSError):
    pass


def exactly(data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise ShortReplyError
    return data


def replaced(name: str) -> FileChangedError:
    message = "the file was replaced or removed after the checkpoint was opened; open it again"
    return FileChangedError(message, file=name)


def with_retries(name: str, request: Callable[[], Result], *, retry: bool = True) -> Result:
    """Raises a plain FileNotFoundError, the OSError of a full disk, or one of our errors."""
    pauses = iter(PAUSES if retry else ())
    while True:
        try:
            return request()
        except CheckpointError:
            raise
        except Exception as error:  # each store's library has its own
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                raise
            (failure, may_pass), asked = _explain(name, error), _retry_after(error)
        if not may_pass or (pause := next(pauses, None)) is None:
            raise failure
        if asked > _MAX_PAUSE:
            message = f"the server is busy, and asks to be tried again in {asked:.0f} seconds"
            raise UnavailableError(message, file=name)
        time.sleep(max(pause, asked))


def is_denial(error: Exception) -> bool:
    return isinstance(error, AccessError) or isinstance(_explain("", error)[0], AccessError)


def _explain(name: str, error: Exception) -> tuple[Exception, bool]:
    """What to raise, and whether another attempt may succeed."""
    kind, status = type(error).__name__, _status(error)
    number = error.errno if isinstance(error, OSError) else None  # SMB's has no subclasses
    if _is_caused_by(error, ssl.SSLCertVerificationError):
        message = "the server's certificate is not trusted, has expired or is for another name"
        advice = "to trust your own authority, set SSL_CERT_FILE to a file with its certificate"
        return AccessError(message, file=name, advice=advice), False
    if _is_caused_by(error, *_loaded(*_LOGIN_FAILURES)):
        message = "the server refuses the login; check the user, and the password or key"
        return AccessError(message, file=name), False
    is_absent = isinstance(error, FileNotFoundError) or number in (errno.ENOENT, errno.ENOTDIR)
    if is_absent or status in (404, 410):
        return FileNotFoundError(errno.ENOENT, "no such object or bucket", name), False
    if isinstance(error, _loaded("s3fs.utils.FileExpired")) or status == 412:
        return replaced(name), False
    if isinstance(
        error, _loaded("ftplib.error_perm")
    ):  # FTP's lasting refusals, which start with their code
        message = (
            f"the server refuses (FTP {error!s:.3}); check the login, its rights and the folder"
        )
        return AccessError(message, file=name, kind="unreadable"), False
    lacks_credentials = isinstance(error, _loaded(*_NO_CREDENTIALS))
    is_denied = isinstance(error, PermissionError) or number == errno.EACCES
    if is_denied or status in (401, 403) or lacks_credentials:
        cause = f"HTTP {status}" if status else "no credentials" if lacks_credentials else "403"
        message = f"access is denied ({cause}); check the credentials, or the link's expiry"
        return AccessError(message, file=name, kind="unreadable"), False
    if isinstance(error, NotImplementedError):
        return NotOfferedError("this kind of store cannot do that", file=name), False
    if isinstance(error, TypeError | ValueError):
        message = f"the store's library does not take this URL or these storage_options ({kind})"
        return UnavailableError(message, file=name), False
    cause = f"HTTP {status}" if status else kind
    if isinstance(error, (ShortReplyError, *_loaded(*_CUT_REPLIES))):
        cause = "its replies are cut short"
    message = (
        f"the server failed or could not be reached ({cause}); check the address, or try later"
    )
    return UnavailableError(message, file=name), not status or status in _PASSING


def _loaded(*names: str) -> tuple[type, ...]:
    """These exception classes, of those libraries that have been imported."""
    places = (name.rpartition(".") for name in names)
    found = (getattr(sys.modules.get(module), name, None) for module, _, name in places)
    return tuple(filter(None, found))


def _is_caused_by(error: BaseException | None, *classes: type) -> bool:
    for _ in range(_MAX_CAUSES):
        if error is None or isinstance(error, classes):
            break
        error = error.__cause__ or error.__context__
    return isinstance(error, classes)


def _status(error: Exception) -> int | None:
    """The HTTP status, where aiohttp, huggingface_hub or gcsfs keeps it."""
    if type(error) is OSError and str(error).startswith("Forbidden"):
        return 403
    holder: Any = getattr(error, "response", error)
    for field in ("status", "status_code", "code"):
        if isinstance(status := getattr(holder, field, None), int):
            return status
    return None


def _retry_after(error: Exception) -> float:
    """The seconds for which the server has asked to be left alone."""
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    if (text := headers.get("Retry-After", "").strip()).isdecimal():
        return float(text)
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(text).timestamp() - time.time()
    return 0
