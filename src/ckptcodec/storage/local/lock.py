"""One writer at a time, among threads and processes.

The lock is a file that exists only while it is held, so that a save leaves nothing in the folder
but the checkpoint. The system releases the lock of a process that is killed, and the next holder
removes its file.
"""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)
_PATIENCE = 5.0  # seconds for which a reader waits


@contextmanager
def exclusive(path: str) -> Iterator[bool]:
    """Hold the lock at ``path``. Gives False, and goes on, where the file system has no locks."""
    while True:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except PermissionError:  # it may be another user's
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
        try:
            is_held = _flock(descriptor, "LOCK_EX")
            if is_held and not _is_at(descriptor, path):
                continue  # its last holder removed it while we waited
            try:
                yield is_held
            finally:
                with suppress(OSError):
                    os.unlink(path)
                _flock(descriptor, "LOCK_UN")  # closing would not do, if we have forked meanwhile
            return
        finally:
            os.close(descriptor)


def wait_for(path: str) -> bool:
    """Wait a while for the lock at ``path`` to be released, writing nothing. Says if it was."""
    deadline, was_held = time.monotonic() + _PATIENCE, False
    with suppress(OSError), open(path, "rb") as file:
        while time.monotonic() < deadline:
            try:
                _flock(file.fileno(), "LOCK_SH", wait=False)
                return was_held
            except BlockingIOError:
                was_held = True
                time.sleep(0.002)
    return False


def is_free(path: str) -> bool:
    """Whether the lock's file is there, but certainly not held."""
    with suppress(OSError), open(path, "rb") as file:
        return _flock(file.fileno(), "LOCK_SH", wait=False) and _is_at(file.fileno(), path)
    return False


def _flock(descriptor: int, operation: str, *, wait: bool = True) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, getattr(fcntl, operation) | (0 if wait else fcntl.LOCK_NB))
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
