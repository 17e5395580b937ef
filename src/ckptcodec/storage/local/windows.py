"""Opening and locking files on Windows, where whoever has one open says what others may do."""

from __future__ import annotations

import ctypes
import msvcrt
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import wintypes

assert sys.platform == "win32"

SHARING_VIOLATION = 32

_READ, _WRITE = 0x80000000, 0x40000000
_SHARE_READ, _SHARE_WRITE, _SHARE_DELETE = 1, 2, 4
_OPEN_EXISTING, _OPEN_ALWAYS = 3, 4
_NORMAL = 0x80
_INVALID = wintypes.HANDLE(-1).value

_create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
_create_file.restype = wintypes.HANDLE
_create_file.argtypes = [
    *(wintypes.LPCWSTR, wintypes.DWORD, wintypes.DWORD, wintypes.LPVOID),
    *(wintypes.DWORD, wintypes.DWORD, wintypes.HANDLE),
]


_PAUSE = 0.002  # seconds
_DELETING = 2.0  # for which a deleted file may linger, and refuse to be opened


def open_to_read(path: str, flags: int = 0) -> int:
    """As on other systems, the file can meanwhile be renamed or deleted. It is an ``opener``."""
    return _open(path, _READ, _SHARE_READ | _SHARE_WRITE | _SHARE_DELETE, _OPEN_EXISTING)


def open_alone(path: str) -> int:
    """Make the file if need be. Until it is closed, it can be deleted but not opened."""
    return _open(path, _READ | _WRITE, _SHARE_DELETE, _OPEN_ALWAYS)


def _open(path: str, access: int, sharing: int, disposition: int) -> int:
    if "\0" in path:
        raise ValueError("embedded null character")
    handle = _create_file(path, access, sharing, None, disposition, _NORMAL, None)
    if handle == _INVALID:
        error = ctypes.WinError(ctypes.get_last_error())
        error.filename = path
        raise error
    return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)


@contextmanager
def exclusive(path: str) -> Iterator[bool]:
    """To have the file open is to hold the lock, as nobody else can then open it."""
    descriptor, deadline = None, time.monotonic() + _DELETING
    while descriptor is None:
        try:
            descriptor = open_alone(path)
        except PermissionError as error:
            if error.winerror == SHARING_VIOLATION:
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
        os.close(open_to_read(path))
    except OSError as error:
        return True if error.winerror == SHARING_VIOLATION else None
    return False
