"""What a model is: its inputs, its outputs and its layers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from ckptcodec.discovery import names
from ckptcodec.errors import CheckpointNotFoundError
from ckptcodec.model import graph as graphs
from ckptcodec.model import listing, signatures
from ckptcodec.model.axes import axes_of
from ckptcodec.model.nodes import Value
from ckptcodec.model.outputs import Flow
from ckptcodec.model.reading import Choice, Model, read_model
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import is_path, resolve
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.variables.table import Variables

_MAX_FEEDS = 32  # each costs a pass over the graph


@dataclass(frozen=True)
class Description:
    """Its fields are plain lists and dicts, as in the JSON. docs/describing.md explains each."""

    file: str
    producer: str | None
    tag_sets: list[dict[str, Any]]
    signatures: dict[str, dict[str, Any]]
    signature: str | None
    functions: dict[str, list[str]]
    ops: list[str]
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    outputs_are_likely: bool
    layers: list[dict[str, Any]]
    weights: dict[str, dict[str, Any]]
    parameters: dict[str, int]


def describe(
    source: Tensors,
    *,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    feeds: Mapping[str, Any] | None = None,
    storage_options: StorageOptions = None,
) -> Description:
    """Read the model from its graph or its Keras configuration. No weight is read.

    ``inputs`` and ``outputs`` name nodes or layers, and ``feeds`` gives placeholders constants.
    """
    choice = Choice.of(signature, inputs, outputs, feeds)
    with _weights_or_graph(source, storage_options) as (tensors, graph):
        model = read_model(tensors, choice, graph)
        is_whole = not (choice.inputs or choice.outputs) and (
            model.signature is None or signatures.is_default(model.signature)
        )
        rows = listing.rows_of(model, tensors, is_whole=is_whole)
        found, axes = listing.weights_of(model, rows, tensors, is_whole=is_whole), axes_of(model)
        table = Variables.of(tensors)
        weights = {
            key: {
                "name": table.label(key),
                "shape": list(shape),
                "trainable": is_trained,
                "axes": axes.get(key),
            }
            for key, (shape, is_trained) in found.items()
        }
    counts = [
        sum(math.prod(shape) for shape, is_trained in found.values() if is_trained is wanted)
        for wanted in (True, False)
    ]
    messages = [model.graph.message, *model.graph.others] if model.graph else []
    tag_sets = [
        {"tags": sorted(each.meta_info_def.tags), "signatures": _signatures(each)}
        for each in messages
        if each.meta_info_def.tags
    ]
    return Description(
        file=model.file,
        producer=model.producer,
        tag_sets=tag_sets,
        signatures=_signatures(messages[0]) if messages else {},
        signature=model.signature,
        functions=signatures.functions_of(messages[0]) if messages else {},
        ops=model.graph.ops() if model.graph else [],
        inputs=[_tensor(name, each) for name, each in model.inputs.items()],
        outputs=_outputs(model),
        outputs_are_likely=model.is_guessed,
        layers=[row._asdict() | {"output_shape": _listed(row.output_shape)} for row in rows],
        weights=weights,
        parameters=dict(zip(("trainable", "non_trainable"), counts, strict=True)),
    )


@contextmanager
def _weights_or_graph(
    source: Tensors, storage_options: StorageOptions
) -> Iterator[tuple[TensorSet, graphs.Graph | None]]:
    """A .meta file or a saved_model.pb can be described though its weights are missing."""
    with ExitStack() as stack:
        try:
            found = stack.enter_context(opened(source, storage_options)), None
        except CheckpointNotFoundError:
            path = resolve(source, storage_options) if is_path(source) else None
            if path and path.is_folder():
                path = path / names.SAVED_MODEL_GRAPHS[0]
            if not path or not (file := graphs.expected_file(path)).is_file():
                raise
            found = TensorSet({}), graphs.read(file)  # type: ignore[assignment]
        yield found


def _listed(shape: Sequence[int | None] | None) -> list[int | None] | None:
    return None if shape is None else list(shape)


def _tensor(name: str, value: Value) -> dict[str, Any]:
    return {"name": name, "dtype": value.dtype, "shape": _listed(value.known_shape)}


def _signatures(message: Any) -> dict[str, dict[str, Any]]:
    def ports(found: Mapping[str, signatures.Port]) -> list[dict[str, Any]]:
        return [
            {"name": key, "dtype": dtype, "shape": _listed(shape), "tensor": tensor}
            for key, (tensor, dtype, shape) in found.items()
        ]

    return {
        name: {"inputs": ports(each.inputs), "outputs": ports(each.outputs), "method": each.method}
        for name, each in signatures.signatures_of(message).items()
    }


def _outputs(model: Model) -> list[dict[str, Any]]:
    """Where we cannot infer an output's shape, its signature may state it."""
    stated = signatures.signatures_of(model.graph.message) if model.graph else {}
    ports = stated[model.signature].outputs if model.signature in stated else {}
    idle = model.tracer.idle_values(model.nodes) if model.tracer else {}
    flow = Flow(model.graph) if model.graph and idle else None
    users = {key: flow.downstream([key]) for key in list(idle)[:_MAX_FEEDS] if flow}
    found = []
    for name, value in model.outputs.items():
        entry = _tensor(name, value)
        if (port := ports.get(name)) and port.shape is not None:
            ours = entry["shape"] if len(entry["shape"] or ()) == len(port.shape) else port.shape
            entry["shape"] = [b if a is None else a for a, b in zip(port.shape, ours, strict=True)]
        entry["dtype"] = port.dtype if port else value.dtype
        node = graphs.split(port.tensor if port else name)[0]
        feeds = {key: idle[key] for key in users if node in users[key]}
        found.append(entry | {"inputs": list(model.inputs_of([value])), "feeds": feeds})
    return found
