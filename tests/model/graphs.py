"""Small graphs and Keras files, written without TensorFlow. tests/live has TensorFlow's own."""

import json
import shutil

import numpy as np
import pytest

from ckptcodec.core import dtypes
from ckptcodec.formats.common.messages import framed
from ckptcodec.proto.graph_pb2 import GraphDef, NodeDef
from tests.formats import read_only
from tests.helpers import ROOT

EXAMPLES = ROOT / "examples" / "models"
PUBLISHED = ROOT.parent / "shared" / "models"


def published():
    skip = pytest.mark.skip(reason="there is no ../shared/models beside this checkout")
    names = sorted(file.stem for file in PUBLISHED.glob("*.json"))
    return names or [pytest.param("", marks=skip)]


def case_of(name):
    """The path of a published model, and the options with which TensorFlow ran it."""
    case = json.loads((PUBLISHED / f"{name}.json").read_text())
    if case["kind"] == "keras2":
        read_only.h5py()
    options = {"inputs": list(case["inputs"]), "outputs": case["outputs"], "feeds": case["feeds"]}
    return PUBLISHED / name / case["open"], options if case["kind"] == "meta" else {}


def example(name, folder):
    """A copy that a test may change."""
    if name.endswith(".h5"):
        read_only.h5py()
    (shutil.copy if name.endswith(".h5") else shutil.copytree)(EXAMPLES / name, folder / name)
    return folder / name


def node(name, op, *inputs, **attributes):
    entries = [{"key": key, "value": value} for key, value in attributes.items()]
    return NodeDef(name=name, op=op, input=inputs, attr=entries)


def placeholder(name, *shape, dtype="float32"):
    dims = [{"size": -1 if size is None else size} for size in shape]
    return node(
        name,
        "Placeholder",
        dtype={"type": dtypes.BY_NAME[dtype].number},
        shape={"shape": {"dim": dims}},
    )


def constant(name, array):
    array = np.asarray(array)
    return read_only.constant(name, array.dtype.name, array.shape, tensor_content=array.tobytes())


def dense(name, source, size=2):
    return constant(f"{name}/kernel", np.ones((size, size), "f")), node(
        name, "MatMul", source, f"{name}/kernel"
    )


def call(name, function, *inputs):
    return node(name, "PartitionedCall", *inputs, f={"func": {"name": function}})


def function(name, *nodes):
    """Of the argument "a". It returns its last node's output."""
    signature = {"name": name, "input_arg": [{"name": "a"}], "output_arg": [{"name": "b"}]}
    return {"signature": signature, "node_def": nodes, "ret": {"b": f"{nodes[-1].name}:output:0"}}


def frozen(path, *nodes, functions=()):
    message = GraphDef(
        node=[node("first", "NoOp"), *nodes],
        library={"function": functions},
        versions={"producer": 99},
    )
    path.write_bytes(message.SerializeToString())
    return path


def frozen_saved_model(folder, *nodes):
    folder.mkdir()
    graph = frozen(folder / "saved_model.pb", *nodes).read_bytes()
    tags = framed(1, framed(4, b"serve"))
    (folder / "saved_model.pb").write_bytes(
        b"\x08\x01" + framed(2, tags + framed(2, graph) + framed(9, b"end"))
    )
    return folder


def keras_file(path, version, layers):
    """A Sequential model. Each layer is its class, its settings, and its weights by name."""
    entries = [{"class_name": kind, "config": settings} for kind, settings, _ in layers]
    with read_only.h5py().File(path, "w") as file:
        file.attrs["keras_version"] = version
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": entries})
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = [settings["name"] for _, settings, _ in layers]
        for _, settings, weights in layers:
            group = root.create_group(settings["name"])
            group.attrs["weight_names"] = np.array([name.encode() for name in weights], "S80")
            group.update(weights)
    return path
