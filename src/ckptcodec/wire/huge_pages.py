"""Large arrays that are made together, so that they can share Linux's huge pages.

NumPy asks for huge pages only inside each array of 4 MiB or more. That leaves a third of a
BERT-base in small pages, whose faults take as long as all the rest of a load.
"""

from __future__ import annotations

import math
import os
from contextlib import suppress

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.wire import native
from ckptcodec.wire.small_arrays import Kind

_LEAST_IN_ALL = 16 << 20  # for less, malloc often has pages at hand that are mapped already
# An array keeps the huge pages at its two ends until Linux runs short of memory, though its
# neighbours in them are freed. For a smaller array that could be many times its size.
_LEAST_EACH = 2 << 20


def empty(kinds: dict[str, Kind]) -> dict[str, Array]:
    """Each owns its memory. Some or all are left to NumPy, which also says what is wrong."""
    sizes = {name: math.prod(shape) * dtype.itemsize for name, (shape, dtype) in kinds.items()}
    names = [name for name in kinds if sizes[name] >= _LEAST_EACH and not kinds[name][1].hasobject]
    if (
        os.environ.get("NUMPY_MADVISE_HUGEPAGE") == "0"
        or sum(map(sizes.__getitem__, names)) < _LEAST_IN_ALL
    ):
        return {}
    if native.makes_arrays() and hasattr(native.core, "in_huge_pages"):
        with suppress(MemoryError, OverflowError, ValueError):
            arrays = native.core.in_huge_pages(tuple(kinds[name] for name in names))
            return dict(zip(names, arrays, strict=True))
    return {}
