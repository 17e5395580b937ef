"""Arrays of varints, as in a packed protobuf field: in C if we have it, and else in NumPy."""

from __future__ import annotations

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CorruptCheckpointError
from ckptcodec.wire import native, packed_numpy
from ckptcodec.wire.crc import Bytes
from ckptcodec.wire.varint import MAX_SIZE

_SLACK = 16  # the C module stores whole words


def best_count() -> int:
    """How many numbers to encode at a time. NumPy's temporaries have to fit in the cache too."""
    return 256 << 10 if native.is_in_use else 64 << 10


def encoded_size(values: Array) -> int:
    """How many bytes ``encode`` gives, at a fraction of its cost."""
    if not native.is_in_use:
        return packed_numpy.encoded_size(values)
    return native.core.pack(values, values.itemsize, values.dtype.kind == "i")


def encode(values: Array) -> Array:
    """Encode a flat array of integers. A negative one is widened to 64 bits and takes 10 bytes."""
    if not native.is_in_use:
        return packed_numpy.encode(values)
    out = np.empty(values.size * MAX_SIZE + _SLACK, np.uint8)
    return out[: native.core.pack(values, values.itemsize, values.dtype.kind == "i", out)]


def decode_into(data: Bytes, out: Array) -> tuple[int, int]:
    """Decode until ``out`` is full or no whole varint is left; return the numbers and bytes done.

    ``out`` is of unsigned integers, which take the low bits and so get negative numbers right, or
    of booleans.
    """
    if native.is_in_use:
        done = native.core.unpack(data, out, out.itemsize, out.dtype.kind == "b")
    else:
        done = packed_numpy.decode_into(data, out)
    if done is None:
        raise CorruptCheckpointError(f"a varint is longer than {MAX_SIZE} bytes")
    return done


def count(data: Bytes) -> int:
    """How many varints end in ``data``."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) < 0x80))
