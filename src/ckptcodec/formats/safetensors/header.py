"""The header of a safetensors file, which says where the values are.

header size (u64) | header (JSON, padded with spaces) | the values, end to end

header = {name: {"dtype": "F32", "shape": [2, 3], "data_offsets": [start, stop]}, ...,
          "__metadata__": {text: text}}
"""

from __future__ import annotations

import json
from functools import cache
from typing import Any, NamedTuple

from ckptcodec.core import dtypes, limits
from ckptcodec.core.columns import Column, column
from ckptcodec.core.regions import Shape
from ckptcodec.errors import CorruptCheckpointError, LimitExceededError
from ckptcodec.formats.common import messages
from ckptcodec.storage.source import Source
from ckptcodec.tensors.layout import Layout, layout_of

METADATA = "__metadata__"
MAX_SIZE = 100_000_000  # the format's own limit
CODES = {
    dtypes.BY_NAME[name]: code
    for name, code in {
        **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
        **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
        **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
        "bool": "BOOL",
        "bfloat16": "BF16",
        "complex64": "C64",
        "float8_e5m2": "F8_E5M2",
        "float8_e4m3fn": "F8_E4M3",
        "float8_e5m2fnuz": "F8_E5M2FNUZ",
        "float8_e4m3fnuz": "F8_E4M3FNUZ",
        "float8_e8m0fnu": "F8_E8M0",
    }.items()
}
# Several of these share a byte, in an order that the format leaves to each framework.
_PACKED = {
    "F4": (dtypes.OPAQUE["packed float4_e2m1fn"], 4),
    "F6_E2M3": (dtypes.OPAQUE["packed float6_e2m3fn"], 6),
    "F6_E3M2": (dtypes.OPAQUE["packed float6_e3m2fn"], 6),
}
_BY_CODE = {code: dtype for dtype, code in CODES.items()} | {c: t for c, (t, _) in _PACKED.items()}
# A quantized type is written as the plain integers that it holds.
CODES |= {t: CODES[dtypes.BY_NAME[t.name[1:]]] for t in dtypes.OF_TENSORFLOW if t.is_quantized}
_MAX_OFFSET = 1 << 62


class Header(NamedTuple):
    names: list[str]
    layouts: list[Layout]
    offsets: Column  # in the file
    sizes: Column
    metadata: dict[str, str]
    end: int  # of the values


def read(source: Source) -> Header:
    entries, start = _parse(source)
    metadata = entries.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(type(v) is str for v in metadata.values()):
        raise CorruptCheckpointError("its metadata is not all text")
    for name, entry in entries.items():
        if type(entry) is not tuple:
            raise CorruptCheckpointError("its entry in the header makes no sense", tensor=name)

    end = 0
    for offset, size, _ in sorted(entries.values(), key=lambda entry: entry[:2]):
        if offset != end:
            raise CorruptCheckpointError("its tensors overlap, or leave a gap", offset=start + end)
        end += size
    return Header(
        list(entries),
        [layout for _, _, layout in entries.values()],
        column([start + offset for offset, _, _ in entries.values()]),
        column([size for _, size, _ in entries.values()]),
        metadata,
        start + end,
    )


def _parse(source: Source) -> tuple[dict[str, Any], int]:
    """The header, in which each valid entry has become a tuple; and where the values start."""
    size = int.from_bytes(source.read(0, 8), "little")
    if size > MAX_SIZE:
        raise LimitExceededError(f"a header of {size} bytes passes the format's limit")
    if 8 + size > source.size:
        message = f"the file is truncated: it has {source.size} bytes, and its header alone {size}"
        raise CorruptCheckpointError(message, kind="truncated")
    try:
        header = json.loads(source.read(8, size).decode(), object_pairs_hook=_Objects().make)
    except CorruptCheckpointError:
        raise
    except (ValueError, RecursionError) as error:
        raise CorruptCheckpointError(f"its header is not valid JSON ({error})") from None
    if not isinstance(header, dict):
        raise CorruptCheckpointError("its header is one entry, and not a list of them")
    limits.require_slices(len(header))
    return header, 8 + size


class _Objects:
    """Shrinks each entry as soon as it is parsed: a million would take 600 MB as they come."""

    def __init__(self) -> None:
        self._layout = cache(_layout)

    def make(self, pairs: list[tuple[str, Any]]) -> dict[str, Any] | tuple[int, int, Layout]:
        found = dict(pairs)
        if len(found) < len(pairs):
            raise ValueError("a name comes twice")
        try:
            code, shape, (start, stop) = found["dtype"], found["shape"], found["data_offsets"]
        except (KeyError, TypeError, ValueError):
            return found
        if (
            (type(code), type(shape), type(start), type(stop)) == (str, list, int, int)
            and {int}.issuperset(map(type, shape))
            and 0 <= start <= stop < _MAX_OFFSET
        ):
            layout = self._layout(code, tuple(shape))
            bits = _PACKED[code][1] if code in _PACKED else 8 * layout.dtype.itemsize
            if 8 * (stop - start) == bits * layout.size or not bits:
                return start, stop - start, layout
        return found


def _layout(code: str, shape: Shape) -> Layout:
    return layout_of(_BY_CODE.get(code) or dtypes.unknown(code), messages.checked_shape(shape))
