"""TensorFlow's element types: their numbers in files, and what they are in NumPy."""

from __future__ import annotations

import importlib
from functools import cached_property
from typing import Any, Literal

from ckptcodec.core.lazy_numpy import np
from ckptcodec.errors import UnsupportedError

Kind = Literal["float", "complex", "int", "uint", "bool", "bytes", "unknown"]

#: The key in a NumPy dtype's metadata under which the name of the stored type is kept.
STORED_TYPE = "ckptcodec_dtype"


class DType:
    """One element type. There is one instance of each, so ``is`` compares them."""

    def __init__(
        self,
        number: int,
        name: str,
        kind: Kind,
        bits: int,
        field: str,
        module: str = "numpy",
        is_opaque: bool = False,
    ) -> None:
        self.number, self.name, self.kind = number, name, kind
        self.bits = bits  # 0 where elements vary in size
        self.field = field  # the TensorProto field that holds its values
        self.module = module  # which package defines the array type
        #: True for a type that we cannot read, but whose stored size we can check.
        self.is_opaque = is_opaque

    def __repr__(self) -> str:
        return f"<DType {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (from_number, (self.number,)) if self.number >= 0 else (_named, (self.name,))

    @cached_property
    def itemsize(self) -> int:
        """Bytes an element, in memory and in bundles. Narrow types take a whole byte."""
        return (self.bits + 7) // 8

    @property
    def is_quantized(self) -> bool:
        return self.name.startswith("q")

    def require_known(self) -> None:
        if self.kind == "unknown":
            message = f"its type is {self.name}, which we cannot read"
            raise UnsupportedError(message, advice="leave it out, or try a newer ckptcodec")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The type of the arrays that we return. Importing ml_dtypes is slow, so it waits.

        Where NumPy has no such type, the nearest one carries the stored type's name as metadata.
        """
        self.require_known()
        if self.is_quantized or (self.kind == "bytes" and self is not STRING):
            plain = self.name.removeprefix("q") if self.is_quantized else "object"
            return np.dtype(plain, metadata={STORED_TYPE: self.name})
        if self.module == "numpy":
            return np.dtype(object if self is STRING else self.name)
        dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module(self.module), self.name))
        return dtype


_ALL = (
    DType(1, "float32", "float", 32, "float_val"),
    DType(2, "float64", "float", 64, "double_val"),
    DType(3, "int32", "int", 32, "int_val"),
    DType(4, "uint8", "uint", 8, "int_val"),
    DType(5, "int16", "int", 16, "int_val"),
    DType(6, "int8", "int", 8, "int_val"),
    DType(7, "string", "bytes", 0, "string_val"),
    DType(8, "complex64", "complex", 64, "scomplex_val"),
    DType(9, "int64", "int", 64, "int64_val"),
    DType(10, "bool", "bool", 8, "bool_val"),
    DType(11, "qint8", "int", 8, "int_val"),
    DType(12, "quint8", "uint", 8, "int_val"),
    DType(13, "qint32", "int", 32, "int_val"),
    DType(14, "bfloat16", "float", 16, "half_val", "ml_dtypes"),
    DType(15, "qint16", "int", 16, "int_val"),
    DType(16, "quint16", "uint", 16, "int_val"),
    DType(17, "uint16", "uint", 16, "int_val"),
    DType(18, "complex128", "complex", 128, "dcomplex_val"),
    DType(19, "float16", "float", 16, "half_val"),
    DType(20, "resource", "bytes", 0, "resource_handle_val"),
    DType(21, "variant", "bytes", 0, "variant_val"),
    DType(22, "uint32", "uint", 32, "uint32_val"),
    DType(23, "uint64", "uint", 64, "uint64_val"),
    DType(24, "float8_e5m2", "float", 8, "float8_val", "ml_dtypes"),
    DType(25, "float8_e4m3fn", "float", 8, "float8_val", "ml_dtypes"),
    DType(26, "float8_e4m3fnuz", "float", 8, "float8_val", "ml_dtypes"),
    DType(27, "float8_e4m3b11fnuz", "float", 8, "float8_val", "ml_dtypes"),
    DType(28, "float8_e5m2fnuz", "float", 8, "float8_val", "ml_dtypes"),
    DType(29, "int4", "int", 4, "int_val", "ml_dtypes"),
    DType(30, "uint4", "uint", 4, "int_val", "ml_dtypes"),
    DType(31, "int2", "int", 2, "int_val", "ml_dtypes"),
    DType(32, "uint2", "uint", 2, "int_val", "ml_dtypes"),
    DType(33, "float4_e2m1fn", "float", 4, "float8_val", "ml_dtypes"),
)
# Only safetensors has these. No file holds their numbers.
_OF_SAFETENSORS = (
    DType(-1, "float8_e8m0fnu", "float", 8, "", "ml_dtypes"),
    DType(-2, "packed float4_e2m1fn", "unknown", 0, "", is_opaque=True),
    DType(-3, "packed float6_e2m3fn", "unknown", 0, "", is_opaque=True),
    DType(-4, "packed float6_e3m2fn", "unknown", 0, "", is_opaque=True),
)

_REFERENCE = 100  # added to a type's number in its reference form

OF_TENSORFLOW = frozenset(_ALL)
OPAQUE = {dtype.name: dtype for dtype in _OF_SAFETENSORS if dtype.is_opaque}
BY_NAME = {dtype.name: dtype for dtype in (*_ALL, *_OF_SAFETENSORS) if not dtype.is_opaque}
_BY_NUMBER = {dtype.number + form: dtype for dtype in _ALL for form in (0, _REFERENCE)}

STRING = BY_NAME["string"]
VARIANT = BY_NAME["variant"]
RESOURCE = BY_NAME["resource"]


def from_number(number: int) -> DType:
    """The type that a file means. One that we don't know can be listed, though not read."""
    return _BY_NUMBER.get(number) or unknown(number, number)


def _named(name: str) -> DType:
    return (BY_NAME | OPAQUE).get(name) or unknown(name)


def unknown(label: object, number: int = 0) -> DType:
    return DType(number, f"unknown({label})", "unknown", 0, "")
