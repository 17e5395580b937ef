"""Large arrays that are made together, so that they can share Linux's huge pages.

NumPy asks for huge pages only inside each array of 4 MiB or more. That leaves a third of a
BERT-base in small pages, whose faults take as long as all the rest of a load.
"""

from __future__ import annotations

import math
import os

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.wire import native
from ckptcodec.wire.small_arrays import Kind

_LEAST_BYTES = 16 << 20  # for less, malloc often has pages at hand that are mapped already


def empty(kinds: list[Kind]) -> list[Array] | None:
    """Each owns its memory. None if it is left to NumPy, which then also says what is wrong."""
    is_wanted = os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0"
    if not is_wanted or sum(math.prod(s) * dtype.itemsize for s, dtype in kinds) < _LEAST_BYTES:
        return None
    if not (native.makes_arrays() and hasattr(native.core, "in_huge_pages")):
        return None
    try:
        return native.core.in_huge_pages(tuple(kinds))
    except (MemoryError, OverflowError, ValueError):
        return None
