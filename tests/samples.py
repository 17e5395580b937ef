"""The tensors in the golden files. `make golden` has TensorFlow write these same ones.

No random generator is used, so they are the same under every NumPy.
"""

import hashlib

import ml_dtypes
import numpy as np

V3_DTYPES = [
    *("float16", "float32", "float64", "complex64", "complex128", "bool", "string"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "qint8", "quint8", "qint32"),
]
ML_DTYPES = [
    *("bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz"),
    *("float8_e5m2fnuz", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"),
]
BUNDLE_DTYPES = [*V3_DTYPES, "qint16", "quint16", "uint32", "uint64", *ML_DTYPES]
# Those that TensorFlow's make_tensor_proto takes from a plain NumPy array.
TENSOR_PROTO_DTYPES = [d for d in BUNDLE_DTYPES if not d.startswith("q") and not d.endswith("fnuz")]
NARROW_BITS = {"float4_e2m1fn": 4, "int4": 4, "uint4": 4, "int2": 2, "uint2": 2, "bool": 1}

GRID = np.arange(6 * 8, dtype=np.float32).reshape(6, 8)
WORDS = np.array([b"alpha", b"", b"\x00\xff", b"d" * 200, "é".encode()], object)

# Name, whole tensor, and the index of the slice; in the order in which we write them.
SLICES = [
    ("grid", GRID, np.s_[0:2, 0:3]),
    ("grid", GRID, np.s_[0:2, 3:8]),
    ("grid", GRID, np.s_[2:6, :]),
    ("ids", GRID.astype(np.int64) - 9, np.s_[:, 0:1]),
    ("ids", GRID.astype(np.int64) - 9, np.s_[:, 1:8]),
    ("words", WORDS, np.s_[0:2,]),
    ("words", WORDS, np.s_[2:5,]),
]
JOINED = {name: whole for name, whole, _ in SLICES}


def numpy_type(dtype):
    if dtype in ("string", "variant", "resource"):
        return np.dtype(object)
    return np.dtype(getattr(ml_dtypes, dtype) if dtype in ML_DTYPES else dtype.removeprefix("q"))


def noise(dtype, shape, seed=""):
    """Arbitrary bit patterns, NaNs among them."""
    count, numpy = int(np.prod(shape)), numpy_type(dtype)
    data = hashlib.shake_128(f"{dtype}{seed}".encode()).digest(count * numpy.itemsize)
    if numpy.kind == "O":
        strings = [data[8 * i : 8 * i + data[8 * i] % 9] for i in range(count)]
        return np.array(strings, object).reshape(shape)
    mask = (1 << NARROW_BITS.get(dtype, 8)) - 1
    return (np.frombuffer(data, np.uint8) & mask).view(numpy).reshape(shape)


def of_each(dtypes):
    """{name: (array, dtype)}: a matrix, a scalar and an empty tensor of each, and odd names."""
    tensors = {}
    for dtype in dtypes:
        for label, shape in (("matrix", (3, 5)), ("scalar", ()), ("empty", (2, 0))):
            tensors[f"{dtype}/{label}"] = (noise(dtype, shape), dtype)
    edges = [
        sign * (1 << bits) + step for bits in range(63) for sign in (1, -1) for step in (0, -1)
    ]
    tensors["edges"] = (np.array([*edges, 2**63 - 1, -(2**63)], np.int64), "int64")
    for name in ("重み/ü", "nul\0inside", "with space", "/leading"):
        tensors[name] = (noise("float32", (2,), name), "float32")
    return tensors


def block_boundaries():
    """Tensors whose sizes straddle the points at which TensorFlow ends a block."""
    sizes = [10] * 40 + [65_000, 400, 300, 131_050, 7, 131_063, 131_064, 131_070, 9, 700_000, 1]
    tensors = {f"t{i:02}": (noise("float32", (n,), i), "float32") for i, n in enumerate(sizes)}
    tensors["varints"] = (noise("int16", (300, 1000)), "int16")
    return tensors | {f"{'long' * 20}/{i}": (noise("int8", (2,), i), "int8") for i in range(9000)}
