"""The optional C module. Without it, or with CKPTCODEC_NATIVE=0, NumPy and Python do its work."""

from __future__ import annotations

import os
from functools import cache

__all__ = ["core", "describe", "is_in_use", "makes_arrays"]

try:
    from ckptcodec.wire import _native as core

    _is_vectorised = core.use_vectors(True)
    _is_off = os.environ.get("CKPTCODEC_NATIVE") == "0"
    _why_not = "turned off by CKPTCODEC_NATIVE=0" if _is_off else ""
except ImportError:
    _why_not = "not built"

is_in_use = not _why_not


def describe() -> str:
    if is_in_use:
        return f"native C core, {'AVX2' if _is_vectorised else 'portable'}"
    return f"NumPy fallback; the C module is {_why_not}"


def makes_arrays() -> bool:
    """Whether the functions that use NumPy's C API can be called. It imports NumPy."""
    return is_in_use and _knows_this_numpy()


@cache
def _knows_this_numpy() -> bool:
    """A later NumPy may change the interface that the C module was compiled for."""
    try:
        return core.make_arrays([], b"") == []
    except ImportError:
        return False
