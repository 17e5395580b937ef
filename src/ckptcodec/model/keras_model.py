"""Finding the Keras model that goes with some tensors, and giving each layer its weights."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptcodec.engine.object_graph import graph_of
from ckptcodec.errors import CheckpointError
from ckptcodec.formats.common import messages
from ckptcodec.model import keras_config, keras_weights
from ckptcodec.model.keras_config import NETWORKS, Layer
from ckptcodec.storage import text
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from ckptcodec.model.graph import Graph

_METADATA = "keras_metadata.pb"


class KerasModel(NamedTuple):
    file: str
    #: As the file states it, such as "2.2.4-tf".
    stated_version: str | None
    network: Layer
    #: Theano's convolutions flip their kernels, and pad in another way.
    is_theanos: bool = False

    @property
    def version(self) -> tuple[int, ...]:
        return keras_config.version_of(self.stated_version)


def in_keras_file(tensors: TensorSet) -> KerasModel | None:
    """None for a file of weights alone."""
    if not (facts := tensors.keras):
        return None
    if facts.faults:
        raise facts.faults[0]
    root, file = facts.attributes.get("", {}), str(tensors.path)
    if not (config := facts.config or root.get("model_config")):
        return None
    network = keras_config.parse(config, keras_config.version_of(facts.version), file)
    if facts.config:
        keras_weights.Scopes(tensors).bind(network)
        return KerasModel(file, facts.version, network)
    keras_weights.bind_listed(network, facts.listed)
    # Keras 1 does not record its back end, but only TensorFlow's names end in ":0".
    is_tensorflows = any(name.endswith(":0") for _, name in facts.listed.values())
    backend = root.get("backend") or (None if is_tensorflows else "theano")
    return KerasModel(file, facts.version, network, backend == "theano")


def _metadata(graph: Graph) -> tuple[StorePath, dict[int, str]]:
    """The file that has Keras's JSON, and that JSON for each node of the object graph."""
    nodes = graph.message.object_graph_def.nodes
    stated = {i: node.user_object.metadata for i, node in enumerate(nodes)}
    if not nodes or stated[0] or not (file := graph.file.with_name(_METADATA)).is_file():
        return graph.file, stated
    from ckptcodec.proto.saved_model_pb2 import KerasMetadata

    try:
        found = messages.parse(KerasMetadata, text.read_bytes(file))
    except CheckpointError:
        raise keras_config.damaged("it does not parse", str(file)) from None
    return file, {node.node_id: node.metadata for node in found.nodes}


def lone_layers(graph: Graph) -> list[Layer]:
    """Those of a subclassed model, which stores each layer's settings but no connections."""
    found = []
    for each in filter(None, _metadata(graph)[1].values()):
        with suppress(CheckpointError):
            found.append(keras_config.parse(each, (2,), ""))
    return found


def lone_layers_by_key(graph: Graph, tensors: TensorSet) -> dict[str, Layer]:
    """For each stored variable, the settings of the layer that has it as an attribute."""
    found: dict[str, Layer] = {}
    nodes = dict(enumerate(objects.nodes if (objects := graph_of(tensors)) else ()))
    for node, stated in _metadata(graph)[1].items() if nodes else ():
        children = (nodes.get(c.node_id) for c in (nodes[node].children if node in nodes else ()))
        keys = [each.checkpoint_key for child in children if child for each in child.attributes]
        if stated and keys:
            with suppress(CheckpointError):
                found |= dict.fromkeys(keys, keras_config.parse(stated, (2,), ""))
    return found


def in_saved_model(graph: Graph, tensors: TensorSet) -> KerasModel | None:
    """None unless a Sequential or a Functional model was saved by Keras 2."""
    nodes = graph.message.object_graph_def.nodes
    if not nodes or not nodes[0].user_object.identifier.startswith("_tf_keras"):
        return None
    file, stated = _metadata(graph)
    metadata = {node: _decoded(each) for node, each in stated.items() if each}
    if not (root := metadata.get(0)):
        if stated.get(0) or file is not graph.file:
            raise keras_config.damaged("it is not a model's", str(file))
        return None
    version = str(root.get("keras_version") or "2")
    entry = root.get("model_config") or root
    network = keras_config.parse(entry, keras_config.version_of(version), str(file))
    if network.kind not in NETWORKS:
        return None

    objects = graph_of(tensors)
    variables = {
        number: (attribute.checkpoint_key, node.variable.trainable)
        for number, (node, saved) in enumerate(
            zip(nodes, objects.nodes if objects else (), strict=False)
        )
        for attribute in saved.attributes
        if node.HasField("variable")
    }
    children = [
        {c.local_name: c.node_id for c in node.children if 0 <= c.node_id < len(nodes)}
        for node in nodes
    ]
    names = {node: str(each.get("name")) for node, each in metadata.items()}
    keras_weights.bind_objects(network, 0, children, names, variables)
    return KerasModel(str(file), version, network)


def _decoded(metadata: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError, TypeError):
        return dict(json.loads(metadata))
    return {}
