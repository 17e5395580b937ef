"""Which types and names each format can hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ckptcodec.core import dtypes
from ckptcodec.core.dtypes import DType
from ckptcodec.errors import InvalidArgumentError, UnsupportedError
from ckptcodec.formats import safetensors
from ckptcodec.tensors.planned import PlannedSlice
from ckptcodec.tensors.stored import Format

_ALL = frozenset(dtypes.BY_NAME.values())
_DTYPES: dict[Format, frozenset[DType]] = {
    # Those that TensorFlow's Save and Restore know.
    "v3": frozenset(
        dtypes.BY_NAME[name]
        for family in (
            ("float16", "float32", "float64", "complex64", "complex128", "bool", "string"),
            ("int8", "int16", "int32", "int64", "uint8", "uint16", "qint8", "quint8", "qint32"),
        )
        for name in family
    ),
    "bundle": _ALL - {dtypes.RESOURCE},
    "v3-stream": _ALL,
    "safetensors": frozenset(safetensors.CODES),
    # NumPy would pickle strings, or drop their trailing NULs, and forget what the others are.
    "npz": frozenset(t for t in _ALL if t.module == "numpy" and t.itemsize and not t.is_quantized),
}
_LONGEST_MEMBER = 65_000  # bytes in a zip archive's names


def is_utf8(name: str) -> bool:
    """Bytes that were not UTF-8 live on in a name as lone surrogates."""
    return not any("\ud800" <= letter <= "\udfff" for letter in name)


def require_room(format: Format, name: str, dtype: DType) -> None:
    """Refuse a tensor that the format can't hold."""
    if not isinstance(name, str):
        raise TypeError(f"a tensor's name must be a str, not {name!r}")
    if not name.isascii() and not is_utf8(name):
        raise InvalidArgumentError("its name is not valid UTF-8", tensor=name)
    if dtype not in _DTYPES[format]:
        holders = [f'"{other}"' for other, held in _DTYPES.items() if dtype in held]
        advice = f"use format={' or '.join(holders)}" if holders else "leave it out"
        raise UnsupportedError(f'format "{format}" cannot hold {dtype.name}; {advice}', tensor=name)
    if format == "bundle" and not name:
        raise UnsupportedError('a bundle has no room for an empty name; use format="v3"')
    if (format == "safetensors" and name == safetensors.METADATA) or (
        format == "npz" and ("\0" in name or len(name.encode()) > _LONGEST_MEMBER)
    ):
        raise UnsupportedError(f'format "{format}" cannot hold this name; rename it', tensor=name)


def require_room_for_all(format: Format, slices: Sequence[PlannedSlice]) -> None:
    held, has_name_rules = _DTYPES[format], format in ("safetensors", "npz")
    for each in slices:
        name = each.name
        is_plain = type(name) is str and name and name.isascii() and each.dtype in held
        if has_name_rules or not is_plain:
            require_room(format, name, each.dtype)
    require_distinct(format, (each.name for each in slices))


def require_distinct(format: Format, names: Iterable[str]) -> None:
    """Refuse names that differ, but that the format's own reader can't tell apart."""
    if format == "npz":
        from ckptcodec.formats import npz  # zipfile is slow to import

        npz.require_distinct(set(names))
