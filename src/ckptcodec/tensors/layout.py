"""A type and a shape: all that has to be known of a tensor to plan the work on it."""

from __future__ import annotations

import math
from functools import lru_cache

from ckptcodec.core.dtypes import DType
from ckptcodec.core.regions import Shape
from ckptcodec.storage.source import SMALL

_MAX_RANK = 32  # of the oldest NumPy


class Layout:
    """A checkpoint has many tensors but few layouts, so a list of them is cheap.

    ``layout_of`` mostly gives equal layouts as one object. Nothing but speed may depend on that.
    """

    __slots__ = ("dtype", "is_small", "nbytes", "shape", "size", "small_size")

    def __init__(self, dtype: DType, shape: Shape, has_slices: bool = False) -> None:
        """``has_slices`` says that it is to be written as several."""
        self.dtype, self.shape = dtype, shape
        self.size = math.prod(shape)
        #: Of the array; 0 where elements vary in size.
        self.nbytes = self.size * dtype.itemsize
        #: Whether it can go in a batch.
        self.is_small = 0 < self.nbytes <= SMALL and len(shape) <= _MAX_RANK and not has_slices
        self.small_size = self.nbytes if self.is_small else 0


layout_of = lru_cache(maxsize=4096)(Layout)
