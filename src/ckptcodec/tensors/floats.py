"""Floats as another floating type: by the C module if all goes plainly, and else by NumPy."""

from __future__ import annotations

from ckptcodec.core.dtypes import BY_NAME, DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.wire import native

#: The C module's number for each type that it knows. It casts among the first three.
NATIVE_TYPES = {
    BY_NAME[name]: number
    for number, name in enumerate(["float16", "bfloat16", "float32", "float64"])
}


def rounded(array: Array, natural: DType, wanted: DType) -> tuple[Array, int]:
    """The new values, and how many of them have overflowed."""
    if (
        native.is_in_use
        and all(dtype in NATIVE_TYPES and dtype.itemsize < 8 for dtype in (natural, wanted))
        and array.flags.c_contiguous
        and array.dtype == natural.numpy
    ):
        cast = np.empty(array.shape, wanted.numpy)
        if native.core.cast(array, NATIVE_TYPES[natural], cast, NATIVE_TYPES[wanted]):
            return cast, 0
    return _rounded_by_numpy(array, natural, wanted)


def _rounded_by_numpy(array: Array, natural: DType, wanted: DType) -> tuple[Array, int]:
    if natural.module != "numpy":  # ml_dtypes can't cast between all of its own types
        array = array.astype(np.float32)
    with np.errstate(all="ignore"):
        cast = array.astype(wanted.numpy)
        # A type without infinities overflows to NaN, or else stops at its largest value.
        ceiling = np.array(np.inf).astype(wanted.numpy).astype(complex).real
        if ceiling < np.inf:
            return cast, int(np.count_nonzero(~(abs(array) <= ceiling)))
        if (is_finite := np.isfinite(cast)).all():
            return cast, 0
        before, after = array[~is_finite], cast[~is_finite]
        is_kept = np.isnan(before) | (np.isinf(before) & np.isinf(after))
    return cast, int(np.count_nonzero(~is_kept))
