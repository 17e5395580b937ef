"""The lock on Linux and macOS, by ``flock``."""

from __future__ import annotations

import errno
import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

assert sys.platform != "win32"

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def exclusive(path: str) -> Iterator[bool]:
    while True:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except PermissionError:  # it may be another user's
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
        try:
            is_locked = _flock(descriptor, fcntl.LOCK_EX)
            if is_locked and not _is_at(descriptor, path):
                continue  # its last holder removed it while we waited
            try:
                yield is_locked
            finally:
                with suppress(OSError):
                    os.unlink(path)
                _flock(descriptor, fcntl.LOCK_UN)  # closing would not do, if we have forked since
            return
        finally:
            os.close(descriptor)


def is_held(path: str) -> bool | None:
    """None if its file is not there, or there is no telling."""
    try:
        with open(path, "rb") as file:
            is_locked = _flock(file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
            return False if is_locked and _is_at(file.fileno(), path) else None
    except BlockingIOError:
        return True
    except OSError:
        return None


def _flock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False
    return True


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
