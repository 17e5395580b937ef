"""The lock on Windows: to have the file open is to hold it, as no other can then open it."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

assert sys.platform == "win32"

from ckptcodec.storage.local import windows  # noqa: E402

_PAUSE = 0.002  # seconds
_DELETING = 2.0  # for which a deleted file may linger, and refuse to be opened


@contextmanager
def exclusive(path: str) -> Iterator[bool]:
    descriptor, deadline = None, time.monotonic() + _DELETING
    while descriptor is None:
        try:
            descriptor = windows.open_alone(path)
        except PermissionError as error:
            if error.winerror == windows.SHARING_VIOLATION:
                deadline = time.monotonic() + _DELETING
            elif time.monotonic() > deadline:
                raise
            time.sleep(_PAUSE)
    try:
        yield True
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(descriptor)


def is_held(path: str) -> bool | None:
    try:
        os.close(windows.open_to_read(path))
    except OSError as error:
        return True if error.winerror == windows.SHARING_VIOLATION else None
    return False
