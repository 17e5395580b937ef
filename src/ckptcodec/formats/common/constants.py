"""The values of a graph's constant, which TensorFlow may spell in several ways."""

from __future__ import annotations

from ckptcodec import proto
from ckptcodec.core import dtypes
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.formats.common import strings


def values_of(tensor: proto.TensorProto, count: int) -> Array | list[bytes]:
    """Flat. A list shorter than ``count`` repeats its last value, and an empty one means zeros."""
    (dtype := dtypes.from_number(tensor.dtype)).require_known()
    if dtype is dtypes.STRING and tensor.tensor_content:
        return strings.from_tensor_content(tensor.tensor_content, count)
    if dtype.kind == "bytes":
        listed: list[bytes] = list(getattr(tensor, dtype.field))
        return listed + (listed[-1:] or [b""]) * (count - len(listed))
    values = _numbers(tensor, dtype)
    if values.size <= min(1, count):  # which takes no memory, however often it is repeated
        return np.broadcast_to(values if values.size else np.zeros(1, dtype.numpy), count)
    return np.pad(values, (0, max(0, count - values.size)), "edge")


def _numbers(tensor: proto.TensorProto, dtype: DType) -> Array:
    listed = getattr(tensor, dtype.field)
    if len(content := tensor.tensor_content) % dtype.itemsize == 0 and content:
        return np.frombuffer(content, dtype.numpy)
    if dtype.field == "float8_val":
        return np.frombuffer(listed, dtype.numpy)
    if dtype.field == "half_val":  # bit patterns
        return np.array(listed, np.int32).astype(np.uint16).view(dtype.numpy)
    if dtype.field == "int_val":
        return np.array(listed, np.int32).astype(dtype.numpy)
    if dtype.kind == "complex":
        parts = np.array(listed, f"float{dtype.bits // 2}")
        return parts[: parts.size // 2 * 2].view(dtype.numpy)
    return np.array(listed, dtype.numpy)
