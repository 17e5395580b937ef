"""Calling a saved object that has no signature, as TensorFlow Hub's models are called.

Its ``__call__`` is a function in the graph's library, which no node calls. So nodes are added for a
call of it, like those that TensorFlow writes for a signature.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ckptcodec.core import dtypes
from ckptcodec.engine.object_graph import graph_of
from ckptcodec.model.graph import Graph, shape_of
from ckptcodec.model.graph_variables import GraphVariables
from ckptcodec.model.signatures import Port, Signature
from ckptcodec.proto.graph_pb2 import NodeDef
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from ckptcodec.proto.saved_model_pb2 import StructuredValue

NAME = "__call__"
_CALL = "StatefulPartitionedCall_of_the_object"


def add_call(graph: Graph, tensors: TensorSet) -> Signature | None:
    """None unless just one trace of ``__call__`` has no argument that is True, as training is."""
    saved = graph.message.object_graph_def
    own = (
        (c.node_id for c in saved.nodes[0].children if c.local_name == NAME) if saved.nodes else ()
    )
    names = [
        n
        for i in own
        if 0 <= i < len(saved.nodes)
        for n in saved.nodes[i].function.concrete_functions
    ]
    traces = {
        name: list(_leaves(saved.concrete_functions[name].canonicalized_input_signature))
        for name in names
        if name in saved.concrete_functions and name in graph.functions
    }
    traces = {name: each for name, each in traces.items() if not any(v.bool_value for v in each)}
    if len(traces) != 1:
        return None
    ((name, arguments),) = traces.items()
    specs = [each.tensor_spec_value for each in arguments if each.HasField("tensor_spec_value")]
    function, inputs = graph.functions[name].signature, {}
    for spec, argument in zip(specs, function.input_arg, strict=False):
        tensor = f"{NAME}_{argument.name}"
        _add(graph, tensor, "Placeholder", dtype={"type": spec.dtype}, shape={"shape": spec.shape})
        inputs[argument.name] = Port(
            tensor, dtypes.from_number(spec.dtype).name, shape_of(spec.shape)
        )
    bound = _bound(graph, tensors, list(saved.concrete_functions[name].bound_inputs))
    _add(
        graph,
        _CALL,
        "StatefulPartitionedCall",
        *(p.tensor for p in inputs.values()),
        *bound,
        f={"func": {"name": name}},
    )
    outputs = {
        f"output_{i}": Port(f"{_CALL}:{i}", "", None) for i in range(len(function.output_arg))
    }
    return Signature(inputs, outputs, "")


def _leaves(value: StructuredValue) -> Iterator[StructuredValue]:
    """In the order in which TensorFlow flattens them."""
    if value.WhichOneof("kind") not in ("list_value", "tuple_value", "dict_value"):
        yield value
    by_key = (each for _, each in sorted(value.dict_value.fields.items()))
    for each in (*value.list_value.values, *value.tuple_value.values, *by_key):
        yield from _leaves(each)


def _bound(graph: Graph, tensors: TensorSet, numbers: list[int]) -> Iterator[str]:
    """The node of each variable and constant that the function has captured."""
    saved, objects = graph.message.object_graph_def.nodes, graph_of(tensors)
    by_key = {each.key: name for name, each in GraphVariables(graph, tensors).restored.items()}
    for number in numbers:
        stored = (
            objects.nodes[number].attributes if objects and 0 <= number < len(objects.nodes) else ()
        )
        found = [by_key.get(each.checkpoint_key) for each in stored]
        found += [saved[number].constant.operation] if 0 <= number < len(saved) else []
        yield next(filter(None, found), None) or _add(graph, f"captured_{number}", "Resource")


def _add(graph: Graph, name: str, op: str, *inputs: str, **attributes: Any) -> str:
    entries: Any = [{"key": key, "value": value} for key, value in attributes.items()]
    graph.nodes[name] = NodeDef(name=name, op=op, input=inputs, attr=entries)
    return name
