"""Whether a model can be loaded with the weights that it has."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from ckptcodec.discovery import names
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, UnsupportedError
from ckptcodec.model import keras_model
from ckptcodec.model.graph import Graph, graph_beside, split
from ckptcodec.model.graph_variables import GraphVariables
from ckptcodec.tensors.sets import TensorSet


def faults_of_model(tensors: TensorSet) -> list[CheckpointError]:
    """What we cannot read or do not support is no fault. With no model there are none."""
    try:
        if graph := graph_beside(tensors):
            keras_model.in_saved_model(graph, tensors)
            graphs = [graph, *(Graph(graph.file, other) for other in graph.others)]
            return [fault for each in graphs for fault in _faults_of(each, tensors)]
        if not (tensors.keras and tensors.keras.faults) and (
            model := keras_model.in_keras_file(tensors)
        ):
            from ckptcodec.model.keras_network import Network

            return Network(model, tensors).weights.faults if model.network.layers else []
    except CorruptCheckpointError as error:
        return [error]
    except UnsupportedError:
        pass
    return []


def _faults_of(graph: Graph, tensors: TensorSet) -> Iterator[CheckpointError]:
    _require_whole(graph)
    yield from GraphVariables(graph, tensors).faults()
    for asset in (
        graph.message.asset_file_def if graph.file.name in names.SAVED_MODEL_GRAPHS else ()
    ):
        if not (
            file := graph.file.with_name("assets") / posixpath.basename(asset.filename)
        ).exists():
            yield CorruptCheckpointError(
                "the graph needs this asset, which is not there", file=str(file)
            )


def _require_whole(graph: Graph) -> None:
    """A file that is cut between two nodes still parses, but its nodes then lack inputs."""
    needed = {split(each)[0] for node in graph.nodes.values() for each in node.input}
    if missing := needed - graph.nodes.keys():
        raise graph.damaged(f"it lacks its node {min(missing)!r}")
