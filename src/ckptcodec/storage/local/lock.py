"""One writer at a time, among threads and processes.

The lock is a file that exists only while it is held, so that a save leaves nothing in the folder
but the checkpoint. The system releases the lock of a process that is killed, and the next holder
removes its file.
"""

from __future__ import annotations

import sys
import time
from contextlib import AbstractContextManager

if sys.platform == "win32":
    from ckptcodec.storage.local import windows as _system
else:
    from ckptcodec.storage.local import posix_lock as _system

_PATIENCE = 5.0  # seconds for which a reader waits


def exclusive(path: str) -> AbstractContextManager[bool]:
    """Hold the lock at ``path``. Gives False, and goes on, where the file system has no locks."""
    return _system.exclusive(path)


def wait_for(path: str) -> bool:
    """Wait a while for the lock at ``path`` to be released, writing nothing. Says if it was."""
    deadline, was_held = time.monotonic() + _PATIENCE, False
    while time.monotonic() < deadline:
        if not _system.is_held(path):
            return was_held
        was_held = True
        time.sleep(0.002)
    return False


def is_free(path: str) -> bool:
    """Whether the lock's file is there, but certainly not held."""
    return _system.is_held(path) is False
