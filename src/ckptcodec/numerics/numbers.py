"""Arithmetic that the tools share: any type as float64, and safe norms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from ckptcodec.core.dtypes import BY_NAME, DType
from ckptcodec.core.frames import Frame
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.tensors.floats import NATIVE_TYPES
from ckptcodec.wire import native

#: Elements worked on at a time, so that a few float64 copies of them stay in the cache.
CHUNK_ELEMENTS = 1 << 17

_KERNEL_FACTOR = 4
_SAFE = 2.0**480  # between this and its inverse, sums of squares neither overflow nor vanish


def chunk_elements(*dtypes: DType) -> int:
    """The C module makes no copies of the types that it knows, and so can take more."""
    are_native = native.is_in_use and all(dtype in NATIVE_TYPES for dtype in dtypes)
    return CHUNK_ELEMENTS * (_KERNEL_FACTOR if are_native else 1)


def needs_float64(dtype: DType) -> bool:
    """Whether float32 lacks some of its values."""
    return dtype.itemsize > (4 if dtype.kind == "float" else 2)


def for_kernel(values: Array, dtype: DType, is_wide: bool = False) -> tuple[Array, int]:
    """Real numbers, unchanged in value, in a type that the C module knows; and its number."""
    if is_wide or dtype not in NATIVE_TYPES:
        dtype = BY_NAME["float64" if is_wide or needs_float64(dtype) else "float32"]
    with np.errstate(all="ignore"):
        return values.astype(dtype.numpy, copy=False), NATIVE_TYPES[dtype]


def undone(found: Frame, sizes: list[int]) -> Iterator[tuple[int, slice]]:
    """The runs that a kernel has left for NumPy: each one's row, and where its values are."""
    is_done = found["is_done"]
    ends = () if all(is_done) else accumulate(sizes)
    return ((i, slice(end - sizes[i], end)) for i, end in enumerate(ends) if not is_done[i])


def widened(values: Array) -> Array:
    """As float64, or complex128. Always a copy."""
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def scale_of(largest: float) -> float:
    """A power of two by which to divide values up to ``largest`` before squaring them."""
    is_safe = largest == 0 or 1 / _SAFE < largest < _SAFE or not math.isfinite(largest)
    return 1.0 if is_safe else math.ldexp(1, math.frexp(largest)[1] - 1)


def dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a, b))  # numpy.dot would start BLAS's threads among ours


def norm(values: Array) -> float:
    """The L2 norm of finite float64 values, however large or small."""
    squares = dot(values, values)
    if 1 / _SAFE < squares < _SAFE:
        return math.sqrt(squares)
    scale = scale_of(float(np.abs(values).max(initial=0)))
    return scale * math.sqrt(dot(values / scale, values / scale))


class Histogram(NamedTuple):
    """``counts[i]`` values lie from ``edges[i]`` up to, but not including, ``edges[i + 1]``."""

    counts: tuple[int, ...]
    edges: tuple[float, ...]
