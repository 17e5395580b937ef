"""Stand-ins for TensorFlow's element types."""

from __future__ import annotations

from functools import cache
from typing import Any

from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import np


class DType:
    """What scripts use of ``tf.DType``. It equals its name, NumPy's type and TensorFlow's."""

    def __init__(self, dtype: dtypes.DType | int) -> None:
        dtype = dtypes.from_number(dtype) if isinstance(dtype, int) else dtype
        self._dtype = dtype
        self.name = dtype.name
        self.as_datatype_enum = dtype.number
        self.size = dtype.itemsize
        self.is_bool = dtype.kind == "bool"
        self.is_complex = dtype.kind == "complex"
        self.is_floating = dtype.kind == "float"
        self.is_quantized = dtype.is_quantized
        self.is_integer = dtype.kind in ("int", "uint") and not dtype.is_quantized
        self.is_unsigned = dtype.kind == "uint" and not dtype.is_quantized

    @property
    def base_dtype(self) -> DType:
        return self

    @property
    def as_numpy_dtype(self) -> Any:
        if self.is_quantized:
            return np.dtype([(self.name, self._dtype.numpy)])
        return object if self._dtype.kind == "bytes" else self._dtype.numpy.type

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | str):
            return other in (self.as_datatype_enum, self.name)
        if isinstance(other, type | np.dtype):
            return bool(np.dtype(other) == np.dtype(self.as_numpy_dtype))
        return getattr(other, "as_datatype_enum", None) == self.as_datatype_enum

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


BY_NAME = {name: DType(dtype) for name, dtype in dtypes.BY_NAME.items()}
BY_NAME |= {"half": BY_NAME["float16"], "double": BY_NAME["float64"]}


def __getattr__(name: str) -> DType:
    """This module is also ``ckptcodec.compat.dtypes``, which stands for ``tf.dtypes``."""
    if name not in BY_NAME:
        raise AttributeError(f"tf.dtypes.{name} needs the real TensorFlow")
    return BY_NAME[name]


def as_dtype(type_value: Any) -> DType:
    if type_value is float:
        return BY_NAME["float32"]
    for name, dtype in BY_NAME.items():
        if type_value == name if isinstance(type_value, str) else dtype == type_value:
            return dtype
    raise TypeError(f"{type_value!r} is no type of TensorFlow's")


def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """An array, which like an eager tensor has the method ``numpy``."""
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(as_dtype(dtype).as_numpy_dtype).view(_eager_array())


@cache
def _eager_array() -> type:
    """Made late, since NumPy is imported late."""
    return type("EagerArray", (np.ndarray,), {"numpy": lambda self: np.asarray(self)[()]})
