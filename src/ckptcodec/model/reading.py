"""Reading the model beside some weights: which file has it, and which of its tensors are meant."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

from ckptcodec.errors import (
    CheckpointNotFoundError,
    InvalidArgumentError,
    TensorNotFoundError,
    UnsupportedError,
    within_memory,
)
from ckptcodec.model import keras_model, ops, saved_call, signatures
from ckptcodec.model.graph import Graph, expected_file, graph_beside, split
from ckptcodec.model.keras_config import NETWORKS
from ckptcodec.model.keras_model import KerasModel
from ckptcodec.model.keras_network import Network
from ckptcodec.model.nodes import Node, Value, upstream
from ckptcodec.model.outputs import Flow, likely_outputs
from ckptcodec.model.sources import PLACEHOLDERS, fed
from ckptcodec.model.tracing import Tracer
from ckptcodec.tensors.sets import TensorSet


@dataclass(frozen=True)
class Choice:
    """The part of a model that a user asks for."""

    signature: str | None = None
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    feeds: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, signature: str | None, inputs: Any, outputs: Any, feeds: Any) -> Choice:
        """A lone name stands for a list of one."""
        lists = [
            [each] if isinstance(each, str) else list(each or ()) for each in (inputs, outputs)
        ]
        if not all(isinstance(name, str) for name in (*lists[0], *lists[1], *(feeds or ()))):
            raise TypeError("inputs, outputs and the keys of feeds must be names")
        return cls(signature, lists[0], lists[1], dict(feeds or {}))

    def __bool__(self) -> bool:
        return bool(self.signature or self.inputs or self.outputs or self.feeds)


@dataclass
class Model:
    """A forward pass, and where it is from. A SavedModel may have both a graph and ``keras``."""

    file: str
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    graph: Graph | None = None
    tracer: Tracer | None = None
    signature: str | None = None
    #: Whether nothing marks the outputs, so that they are only the likely ones, best first.
    is_guessed: bool = False
    keras: KerasModel | None = None
    #: The calls of Keras's layers, if the forward pass was made from those.
    network: Network | None = None

    @property
    def producer(self) -> str | None:
        """Such as "TensorFlow 2.4.1, Keras 2.4.0"."""
        of_graph = self.graph and self.graph.message.meta_info_def.tensorflow_version
        of_keras = self.keras and (self.keras.stated_version or "1")
        versions = {"TensorFlow": of_graph, "Keras": of_keras}
        return ", ".join(f"{name} {each}" for name, each in versions.items() if each) or None

    @property
    def is_served(self) -> bool:
        """Whether its author meant this forward pass for inference."""
        return bool(self.signature or self.network)

    @property
    def output_names(self) -> list[str]:
        """As a caller of the model knows them, in the order of ``outputs``."""
        keys = self.network.output_keys if self.network else []
        return keys if len(keys) == len(self.outputs) else list(self.outputs)

    @property
    def has_output_order(self) -> bool:
        """A graph and a dict only name their outputs."""
        is_list = bool(self.network and not self.network.output_keys)
        return is_list or (len(self.outputs) == 1 and not self.is_guessed)

    @cached_property
    def nodes(self) -> list[Node]:
        """In the order of the forward pass."""
        return upstream(self.outputs.values())

    def inputs_of(self, outputs: Sequence[Value]) -> dict[str, Value]:
        needed = set(self.nodes if len(outputs) == len(self.outputs) else upstream(outputs))
        return {name: each for name, each in self.inputs.items() if each.node in needed}


def read_model(tensors: TensorSet, choice: Choice, graph: Graph | None = None) -> Model:
    """``graph`` is for a graph whose weights are not at hand."""
    with within_memory(str(tensors.path)):
        if graph := graph or graph_beside(tensors):
            return _GraphReader(graph, tensors, choice).model()
        if keras := keras_model.in_keras_file(tensors):
            return _of_keras(keras, tensors, choice)
    raise no_model(tensors)


def keras_model_of(tensors: TensorSet) -> KerasModel | None:
    """None if there is only a graph. With no model at all, it raises."""
    if graph := graph_beside(tensors):
        return keras_model.in_saved_model(graph, tensors)
    if found := keras_model.in_keras_file(tensors):
        return found if found.network.kind in NETWORKS else None
    raise no_model(tensors)


def has_model(tensors: TensorSet) -> bool:
    return bool(graph_beside(tensors) or keras_model.in_keras_file(tensors))


def no_model(tensors: TensorSet) -> CheckpointNotFoundError:
    if tensors.keras:
        where = "Keras stores it with model.save() in one .keras or .h5 file, which is to be given"
    elif tensors.path and tensors.default_target in ("v3", "bundle"):
        where = (
            f"a TF1 Saver would have written it to {expected_file(tensors.path)}. A TF2 "
            "checkpoint has none, but a SavedModel of it does, in saved_model.pb"
        )
    else:
        where = "it would be in a .meta file, a SavedModel, a frozen graph or a Keras file"
    message = f"these are only weights, without the model: {where}"
    return CheckpointNotFoundError(
        message, file=str(tensors.path) if tensors.path else None, kind="absent"
    )


def _of_keras(keras: KerasModel, tensors: TensorSet, choice: Choice) -> Model:
    if choice.signature or choice.feeds:
        message = "a Keras model has no signatures, and no placeholders to feed"
        raise InvalidArgumentError(message, file=keras.file)
    if keras.network.kind not in NETWORKS:
        raise UnsupportedError(
            f"this is a subclassed model, {keras.network.kind}, which only its code connects",
            file=keras.file,
            advice="a SavedModel of it would have its graph; `ckpt-inspect ls` lists its weights",
        )
    cuts = [name.removesuffix(":0") for name in choice.inputs]
    network = Network(keras, tensors, cuts)
    known = dict(network.inputs)
    for call in network.calls:  # a layer that is called twice stands for its last call
        known |= {f"{call.name}:{i}": each for i, each in enumerate(call.outputs)}
        known.setdefault(call.name, call.outputs[0])
        known[call.name] = network.inputs.get(call.name, call.outputs[0])
    for name in (name for name in (*cuts, *choice.outputs) if name not in known):
        raise _not_found("layer", name, list(known), keras.file)
    outputs = {name: known[name] for name in choice.outputs} or network.outputs
    model = Model(keras.file, network.inputs, outputs, keras=keras, network=network)
    if choice:
        model.inputs = _given_inputs(model, {name: known[name] for name in cuts})
    return model


def _given_inputs(model: Model, given: dict[str, Value]) -> dict[str, Value]:
    """The inputs that the outputs need. If the user has listed some, those have to be all."""
    needed = model.inputs_of(list(model.outputs.values()))
    if not given or model.is_guessed:
        return given | {k: v for k, v in needed.items() if v not in given.values()}
    if more := [name for name, each in needed.items() if each not in given.values()]:
        raise InvalidArgumentError(
            f"the outputs also need {', '.join(map(repr, more))}",
            file=model.file,
            advice="give each with --input, or a constant for it with --feed NAME=VALUE",
        )
    return given


def _not_found(noun: str, name: str, known: Sequence[str], file: str) -> TensorNotFoundError:
    import difflib

    near = [each for each in known if name.casefold() in each.casefold()]
    near = sorted(near, key=len)[:3] or difflib.get_close_matches(name, known[:20_000], 3)
    advice = f"did you mean {' or '.join(map(repr, near))}?" if near else None
    return TensorNotFoundError(
        f"the model has no {noun} {name!r}",
        file=file,
        advice=advice or "`ckpt-inspect describe` lists its layers",
    )


class _GraphReader:
    def __init__(self, graph: Graph, tensors: TensorSet, choice: Choice) -> None:
        self._graph, self._tensors, self._choice = graph, tensors, choice
        self._keras = keras_model.in_saved_model(graph, tensors)
        self._layers = (
            list(self._keras.network.walk()) if self._keras else keras_model.lone_layers(graph)
        )
        self._name = signatures.choose(graph, choice.signature)
        empty = signatures.Signature({}, {}, "")
        self._signature = signatures.signatures_of(graph.message).get(self._name or "", empty)
        if not (self._name or self._keras) and (call := saved_call.add_call(graph, tensors)):
            self._name, self._signature = saved_call.NAME, call
        #: It tells the types and shapes of the tensors at which the graph is to be cut.
        self._uncut = Tracer(graph, tensors, layers=self._layers)

    def model(self) -> Model:
        choice, graph, ports = self._choice, self._graph, self._signature.inputs
        if self._keras and not self._name:  # it was saved without traces
            return replace(_of_keras(self._keras, self._tensors, choice), graph=graph)
        cuts = {name: self._tensor(name, ports) for name in choice.inputs}
        feeds = {self._tensor(name, ports): value for name, value in choice.feeds.items()}
        if twice := [name for name, tensor in cuts.items() if tensor in feeds]:
            raise InvalidArgumentError(f"{twice[0]!r} cannot be both an input and a feed")
        of_signature = {key: split(port.tensor) for key, port in ports.items() if port.tensor}
        wanted = {k: t for k, t in of_signature.items() if t not in (*feeds, *cuts.values())} | cuts
        inputs = {name: self._input(name, tensor) for name, tensor in wanted.items()}
        given = {wanted[name]: each for name, each in inputs.items() if each.op == "Input"}
        given |= {
            t: fed(t[0], value, self._value(self._uncut, t).dtype) for t, value in feeds.items()
        }
        tracer = Tracer(graph, self._tensors, given, self._layers) if given else self._uncut
        is_guessed = not (choice.outputs or self._name or graph.message.object_graph_def.nodes)
        outputs = self._outputs(tracer, is_guessed=is_guessed)
        if flags := tracer.late_flags:
            given |= {wanted.get(name, (name, 0)): each for name, each in flags.items()}
            inputs = {name: each for name, each in inputs.items() if name not in flags}
            tracer = Tracer(graph, self._tensors, given, self._layers)
            outputs = self._outputs(tracer, is_guessed=is_guessed)
        inputs = {name: each for name, each in inputs.items() if each.op == "Input"}
        named = {each.node for each in inputs.values()}
        others = (n for n in upstream(outputs.values()) if n.op == "Input" and n not in named)
        places = dict(zip(graph.nodes, count(), strict=False))
        others_in_order = sorted(others, key=lambda node: places.get(split(node.name)[0], 0))
        inputs |= {node.name: node.outputs[0] for node in others_in_order}
        model = Model(
            str(graph.file), inputs, outputs, graph, tracer, self._name, is_guessed, self._keras
        )
        if choice.inputs or choice.outputs:
            model.inputs = _given_inputs(
                model, {name: inputs[name] for name in cuts if name in inputs}
            )
        return model

    def _outputs(self, tracer: Tracer, *, is_guessed: bool) -> dict[str, Value]:
        if is_guessed:
            return likely_outputs(Flow(self._graph), tracer)
        ports, wanted = self._signature.outputs, self._choice.outputs
        found = {name: self._value(tracer, self._tensor(name, ports)) for name in wanted}
        return found or self._of_signature(tracer)

    def _of_signature(self, tracer: Tracer) -> dict[str, Value]:
        found = {}
        for key, port in self._signature.outputs.items():
            if port.tensor:
                found[key] = tracer.value_of(port.tensor)
            else:
                why = "a sparse or ragged output is not supported"
                found[key] = ops.refused(key, "CompositeTensor", [], why, dtype=port.dtype)
        return found

    def _input(self, name: str, tensor: tuple[str, int]) -> Value:
        """A signature's training flag is no input, unless the user lists it."""
        found = self._value(self._uncut, tensor)
        if tensor[0] in self._uncut.sources.fixed and name not in self._choice.inputs:
            return found
        port = self._signature.inputs.get(name)
        shape = port.shape if port and found.shape is None else found.known_shape
        return Node(name, "Input").add_output(found.dtype, shape)

    def _value(self, tracer: Tracer, tensor: tuple[str, int]) -> Value:
        name, port = tensor
        if name in self._graph.nodes:
            return tracer.value_of(f"{name}:{port}")
        self._of_signature(tracer)
        return tracer.inner_value(name, port)

    def _tensor(self, name: str, ports: Mapping[str, signatures.Port]) -> tuple[str, int]:
        """A signature's key, a node of the graph or of its functions, or a Keras layer."""
        if name in ports and ports[name].tensor:
            return split(ports[name].tensor)
        node, port = split(name)
        if node in self._graph.nodes:
            return node, port
        self._of_signature(self._uncut)
        inner = list(self._uncut.inlined)
        if node in self._uncut.inlined:
            return node, port
        if self._keras and (last := self._uncut.last_of_layer(node)):
            return last, port
        placeholders = [n for n, each in self._graph.nodes.items() if each.op in PLACEHOLDERS]
        known = list(dict.fromkeys([*ports, *placeholders, *inner, *self._graph.nodes]))
        raise _not_found("node", name, known, str(self._graph.file))
