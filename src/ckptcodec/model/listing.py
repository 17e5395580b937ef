"""A model as a table of layers, in Keras's terms."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ckptcodec.model.graph_variables import GraphVariables
from ckptcodec.model.keras_config import Layer, leaves
from ckptcodec.model.keras_network import IDLE_SETTING, Network
from ckptcodec.model.layers import CELLS, CONVOLUTIONS, POOLINGS
from ckptcodec.model.nodes import LIST, Dim, Node, Value, upstream, weights_in
from ckptcodec.model.reading import Model
from ckptcodec.tensors.sets import TensorSet

_KINDS = {"Mul": "Multiply", "Sub": "Subtract", "Transpose": "Permute"}
_NOT_SETTINGS = (
    "carried",
    "condition",
    "results",
    "body",
    "sizes",
    "feed",
    "frozen",
    "fixed",
    "always",
    "cell",
    "kind",
)


class Row(NamedTuple):
    name: str
    kind: str
    settings: dict[str, Any]
    #: The names of the layers, and of the model's inputs, that feed it.
    inputs: list[str]
    #: The keys of its weights in the checkpoint.
    weights: list[str]
    output_shape: tuple[int | None, ...] | None
    #: How many values its weights have.
    parameters: int
    #: Why it cannot be exported, if it cannot.
    fault: str | None


def rows_of(model: Model, tensors: TensorSet, *, is_whole: bool) -> list[Row]:
    """A whole SavedModel is listed by its Keras layers, if it has those."""
    if model.network:
        return _of_calls(model.network, tensors, None if is_whole else model)
    if model.keras and model.tracer and is_whole:
        network = Network(model.keras, tensors, shape_of=model.tracer.shape_of_layer)
        names = dict(zip(network.inputs, network.inputs, strict=True))
        if len(network.inputs) == len(model.inputs) == 1:
            names = dict(zip(network.inputs, model.inputs, strict=True))
        rows = _of_calls(network, tensors, None)
        return [r._replace(inputs=[names.get(n, n) for n in r.inputs], fault=None) for r in rows]
    return _of_nodes(model)


def weights_of(
    model: Model, rows: Iterable[Row], tensors: TensorSet, *, is_whole: bool
) -> dict[str, tuple[tuple[int, ...], bool]]:
    """By key, the shape of each of the model's weights, and whether it is trained."""
    used = {key for row in rows for key in row.weights}
    if model.keras and (model.network or is_whole):
        weights = [each for layer in model.keras.network.walk() for each in layer.weights]
        trained = {each.key for each in weights if each.is_trainable}
        used |= {each.key for each in weights if is_whole}
    else:
        assert model.graph
        stated = GraphVariables(model.graph, tensors).trainable
        nodes = (node for node in model.nodes if node.op == "Weight")
        trained = {node.attrs["key"] for node in nodes if node.outputs[0].is_trained}
        trained |= stated if stated and is_whole else set()
        used |= trained
    shapes = {key: tensors[key].shape for key in used if key in tensors}
    if lacking := used - shapes.keys():  # the graph is there without its weights
        found = (n for n in model.nodes if n.attrs.get("key") in lacking)
        shapes |= {
            n.attrs["key"]: tuple(s or 0 for s in n.outputs[0].known_shape or ()) for n in found
        }
    return {key: (shape, key in trained) for key, shape in sorted(shapes.items())}


def _size(weight: Value) -> int:
    return math.prod(n or 0 for n in weight.known_shape or ())


def _of_calls(network: Network, tensors: TensorSet, part: Model | None) -> list[Row]:
    needed = set(upstream(part.outputs.values())) if part else None
    return [
        Row(
            call.name,
            call.layer.kind.rpartition(">")[2],
            _settings_of(call.layer),
            call.sources,
            keys := [weight.key for layer in call.layer.walk() for weight in layer.weights],
            call.outputs[0].known_shape,
            sum(math.prod(tensors[key].shape) for key in keys if key in tensors),
            call.outputs[0].node.fault if call.outputs[0].node.name == call.name else None,
        )
        for call in network.calls
        if needed is None or any(each.node in needed for each in call.outputs)
    ]


def _settings_of(layer: Layer) -> dict[str, Any]:
    """A wrapper has those of what it wraps. The bytecode of a Lambda is left out."""
    found = {"function": layer.function} if layer.function else {}
    if layer.layers:
        found |= {"layer": layer.layers[0].kind, **_settings_of(layer.layers[0])}
    return found | {
        key: _plain(value)
        for key, value in layer.config.items()
        if not IDLE_SETTING.fullmatch(key)
        and not any(isinstance(each, str) and len(each) > 80 for each in leaves(value))
    }


def _of_nodes(model: Model) -> list[Row]:
    names = {each.node: name for name, each in model.inputs.items()}
    uses, rows = Counter(names.values()), []
    for node in model.nodes:
        result = node.outputs[0]
        if (
            node in names
            or result.is_weight
            or (node.op in ("Const", "ListNew") and not node.fault)
        ):
            continue
        names[node] = f"{node.name} ({uses[node.name] + 1})" if uses[node.name] else node.name
        uses[node.name] += 1
        stored = weights_in([*node.weights.values(), *node.inputs])
        shape = (
            next((v for v in node.outputs if v.dtype == LIST), node.outputs[-1])
            if node.op == "While"
            else result
        )
        rows.append(
            Row(
                names[node],
                _kind_of(node),
                _settings_of_node(node),
                list(dict.fromkeys(names[v.node] for v in node.inputs if v.node in names)),
                [key for each in stored if (key := each.attrs["key"]) is not None],
                shape.known_shape,
                sum(_size(each.outputs[0]) for each in stored if each.attrs["key"] is not None),
                node.fault,
            )
        )
    return rows


def _kind_of(node: Node) -> str:
    op, attrs = node.op, node.attrs
    if op != node.kind:
        return node.kind
    if op in (*CONVOLUTIONS, *POOLINGS) and attrs:
        suffix = "Transpose" if op == "ConvTranspose" else ""
        return f"{op.removesuffix(suffix)}{len(attrs['strides'])}D{suffix}"
    rank = len(node.inputs[0].shape or ()) if node.inputs else 0
    if op in ("Mean", "Max") and 3 <= rank <= 5 and attrs.get("axis") == tuple(range(1, rank - 1)):
        return f"Global{'Average' if op == 'Mean' else op}Pooling{rank - 2}D"
    return str(attrs.get("cell") or op) if op == "While" else _KINDS.get(op, op)


def _settings_of_node(node: Node) -> dict[str, Any]:
    found: dict[str, Any] = {}
    shapes = {role: each.known_shape or (None, None) for role, each in node.weights.items()}
    if node.op == "Dense":
        found = {"units": shapes["kernel"][-1]}
    elif node.op in CONVOLUTIONS and shapes:
        key = "depth_multiplier" if node.op == "DepthwiseConv" else "filters"
        count = shapes["kernel"][-2 if node.op == "ConvTranspose" else -1]
        found = {key: count, "kernel_size": shapes["kernel"][:-2]}
    elif node.op in (*CELLS, "Bidirectional") and shapes:
        found = {"layer": node.attrs["cell"]} if node.op == "Bidirectional" else {}
        found["units"] = shapes["recurrent_kernel"][0]
    elif node.op == "Embedding" and shapes:
        return dict(zip(("input_dim", "output_dim"), shapes["embeddings"], strict=True))
    if "kernel" in shapes:
        found["use_bias"] = "bias" in shapes
    for key, value in node.attrs.items():
        if key == "channels_first":
            found["data_format"] = "channels_first" if value else "channels_last"
        elif key not in _NOT_SETTINGS:
            found[key] = value
    numbers = [each.number for each in node.inputs if each.number is not None]
    return {
        key: _plain(each)
        for key, each in (found | {"constant": numbers} if numbers else found).items()
    }


def _plain(value: Any) -> Any:
    """As JSON can hold it. A size that only a run will tell is None."""
    match value:
        case list() | tuple():
            return list(map(_plain, value))
        case Mapping():
            return {str(key): _plain(each) for key, each in value.items()}
        case slice():
            parts = (
                "" if n is None else "?" if isinstance(n, Dim) else str(n)
                for n in (value.start, value.stop, value.step)
            )
            return ":".join(parts).removesuffix(":")
        case Dim():
            return None
        case float() if math.isfinite(value):
            return float(f"{value:.7g}")
        case None | int() | str():
            return value
    return "..." if value is ... else str(value)
