"""Turns any bytes into changes to the example models, and holds what reads models to its promise.

A random byte seldom leaves a graph that parses. So each change, of four bytes, picks a node or a
setting, and gives it another op, input, attribute or value.
"""

from __future__ import annotations

import ast
import importlib.util
import json
import shutil
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import ckptcodec as cc
from ckptcodec.model import keras_layers, tensorflow_ops, tracing
from ckptcodec.proto.saved_model_pb2 import KerasMetadata, MetaGraphDef, SavedModel

MODELS = Path(__file__).parents[1] / "examples" / "models"
OPS = sorted([*tensorflow_ops.ROWS, *tracing.STRUCTURE])
VALUES = [None, -1, 0, 1, 2, 10**12, 0.5, True, "", "same", "x\n\"'", [], [0], [1, 2], [[]], {}]
VALUES += ["Functional", "Bidirectional", "TimeDistributed", "TFOpLambda", *keras_layers.ROWS]
_MAX_CHANGES = 16


def _changes(body: bytes) -> Iterator[tuple[int, int, int]]:
    return struct.iter_unpack("<HBB", body[: len(body) // 4 * 4][: 4 * _MAX_CHANGES])


def _change_nodes(lists: list[Any], body: bytes) -> None:
    places = [(nodes, node) for nodes in lists for node in nodes]
    for position, how, which in _changes(body):
        nodes, node = places[position % len(places)]
        other = nodes[(position // len(places) + which) % len(nodes)]
        if how % 6 == 0:
            node.op = OPS[which % len(OPS)]
        elif how % 6 == 1:
            node.input[which % 3 : which % 3 + 1] = [other.name + ("", ":1", ":9")[how // 6 % 3]]
        elif how % 6 == 2:
            del node.input[which % 3 :]
        elif how % 6 == 3:
            node.attr.extend(list(other.attr))
        elif node.attr and how % 6 == 4:
            del node.attr[which % len(node.attr)]
        elif node.attr:
            _change_value(node.attr[how // 6 % len(node.attr)].value, which)


def _change_value(value: Any, which: int) -> None:
    number = (-2, -1, 0, 1, 2, 3, 64, 2**31 - 1)[which % 8]
    match value.WhichOneof("kind"):
        case "tensor" if which & 8:
            value.tensor.tensor_shape.dim.add(size=number)
        case "tensor":
            value.tensor.tensor_content = b""
            value.tensor.int_val[:], value.tensor.float_val[:] = [number], [number]
        case "list":
            value.list.i[which // 8 % 4 :] = [number] * (which // 64)
        case "shape":
            value.shape.dim.add(size=number)
        case "type":
            value.type = which % 24
        case _:
            value.i = number


def _changed_json(text: str, body: bytes) -> str:
    root = json.loads(text)
    for position, _, which in _changes(body):
        containers, places = [root], []
        for each in containers:
            for key in each if isinstance(each, dict) else range(len(each)):
                places.append((each, key))
                containers += [each[key]] if isinstance(each[key], dict | list) else []
        container, key = places[position % len(places)]
        container[key] = json.loads(json.dumps(VALUES[which % len(VALUES)]))
    return json.dumps(root)


@cache
def _bytes(name: str) -> bytes:
    return (MODELS / name).read_bytes()


def _training_graph(body: bytes, folder: Path) -> None:
    shutil.copytree(MODELS / "stripes", folder)
    message = MetaGraphDef.FromString(_bytes("stripes/model.ckpt.meta"))
    _change_nodes([message.graph_def.node], body)
    (folder / "model.ckpt.meta").write_bytes(message.SerializeToString())


def _saved_model(body: bytes, folder: Path) -> None:
    shutil.copytree(MODELS / "served", folder)
    message = SavedModel.FromString(_bytes("served/saved_model.pb"))
    graph = message.meta_graphs[0].graph_def
    used = ("wrapped", "wrapper", "restore")
    called = (
        each for each in graph.library.function if any(w in each.signature.name for w in used)
    )
    _change_nodes([graph.node, *(each.node_def for each in called)], body)
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())


def _keras_metadata(body: bytes, folder: Path) -> None:
    shutil.copytree(MODELS / "served", folder)
    message = KerasMetadata.FromString(_bytes("served/keras_metadata.pb"))
    message.nodes[0].metadata = _changed_json(message.nodes[0].metadata, body)
    (folder / "keras_metadata.pb").write_bytes(message.SerializeToString())


def _keras_file(body: bytes, folder: Path) -> None:
    if not importlib.util.find_spec("h5py"):
        return _keras_metadata(body, folder)
    import h5py

    folder.mkdir()
    with h5py.File(shutil.copy(MODELS / "reviews.h5", folder), "a") as file:
        file.attrs["model_config"] = _changed_json(file.attrs["model_config"], body)
        file.attrs["keras_version"] = ("2.15.0", "1.2.2", "3.1.0")[len(body) % 3]
    return None


WRITERS = {
    "changes to a training graph": _training_graph,
    "changes to a SavedModel": _saved_model,
    "changes to Keras's metadata": _keras_metadata,
    "changes to a Keras configuration": _keras_file,
}


def check(layout: str, body: bytes, folder: Path) -> None:
    """Raises if anything but a CheckpointError does, or if the model keeps the weights from us."""
    WRITERS[layout](body, model := folder / "model")
    cc.verify(model)
    assert cc.convert(
        model, folder / "out.npz", strip_optimizer=True, skip_unsupported=True
    ).written
    with suppress(cc.CheckpointError):
        json.dumps(vars(cc.describe(model)), allow_nan=False)
    with suppress(cc.CheckpointError):
        cc.export(model, folder / "ported", to="torch")
        ast.parse((folder / "ported" / "model.py").read_text())
