"""Writers for the formats that we only read. tests/live has files by Keras and TensorFlow."""

import pytest

from ckptcodec.core import dtypes
from ckptcodec.proto.graph_pb2 import NodeDef
from ckptcodec.wire import varint


def h5py():
    return pytest.importorskip("h5py", reason="the extra `keras` is not installed")


def save_keras(path, tensors):
    with h5py().File(path, "w") as file:
        file.update(tensors)
    return str(path)


def constant(name, dtype, shape, **values):
    tensor = {"dtype": dtypes.BY_NAME[dtype].number, **values}
    tensor["tensor_shape"] = {"dim": [{"size": size} for size in shape]}
    return NodeDef(name=name, op="Const", attr=[{"key": "value", "value": {"tensor": tensor}}])


def graph(*nodes):
    parts = (node.SerializeToString() for node in (NodeDef(name="x", op="Placeholder"), *nodes))
    versions = b"\x22\x02\x08\x1b"
    return b"".join(b"\x0a" + varint.encode(len(part)) + part for part in parts) + versions


def save_frozen_graph(path, tensors):
    nodes = (
        constant(n, a.dtype.name, a.shape, tensor_content=a.tobytes()) for n, a in tensors.items()
    )
    path.write_bytes(graph(*nodes))
    return str(path)
