"""Where a graph's values start: its constants, variables, placeholders and input pipelines."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.model import ops
from ckptcodec.model.graph import Graph, array_of, attributes, shape_of, split
from ckptcodec.model.graph_variables import GraphVariables, Restored
from ckptcodec.model.nodes import Node, Value, product
from ckptcodec.model.tensorflow_ops import Call
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from ckptcodec.proto.graph_pb2 import NodeDef

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
#: The ops by which examples come out of an input pipeline.
PIPELINES = re.compile(r"Queue(?:Dequeue(?:Many|UpTo)?)(?:V2)?|IteratorGetNext(?:Sync)?")
_FLAG = re.compile(r"(?i)(?!.*(?:test|infer|eval|not|no_)).*(?:train|phase|dropout)")


class Sources:
    """``frozen`` has the keys of the variables that Keras did not train, whatever they say."""

    def __init__(self, graph: Graph, tensors: TensorSet, frozen: Container[str]) -> None:
        self._graph, self._tensors, self._frozen = graph, tensors, frozen
        self._variables = GraphVariables(graph, tensors)
        #: The flags and the other scalars that have been fixed, with their values.
        self.fixed: dict[str, Any] = {}

    def constant(self, call: Call, *, is_top: bool) -> Value:
        tensor = call.attrs["value"]
        dtype, shape = dtypes.from_number(tensor.dtype), shape_of(tensor.tensor_shape)
        if dtype.kind in ("bytes", "unknown"):
            return ops.refused(call.name, "Const", [], f"its type is {dtype.name}", shape)
        key = call.name if is_top and self._is_frozen and call.name in self._tensors else None
        if not shape or (dtype.kind != "float" and product(shape) <= ops.MAX_FOLDED):
            return ops.constant(array_of(tensor), dtype.name, call.name)
        load = partial(self._read, Restored(key)) if key else partial(array_of, tensor)
        return ops.weight(call.name, dtype.name, shape, load, key)

    @cached_property
    def _is_frozen(self) -> bool:
        return self._graph.file == self._tensors.path

    def variable(self, name: str, call: Call) -> Value:
        dtype, shape = call.attrs["dtype"], call.attrs.get("shape")
        if dtype == "bool" and not shape and _FLAG.match(name):
            return self._fix(name, False, dtype)
        restored = self._variables.restored.get(name, Restored(name))
        if restored.key in self._tensors and not restored.part:
            shape = self._tensors[restored.key].shape
        trainable = self._variables.trainable
        is_trained = restored.key in trainable if trainable is not None else "float" in dtype
        is_trained &= restored.key not in self._frozen
        load = partial(self._read, restored)
        value = ops.weight(name, dtype, shape, load, restored.key, is_trained)
        if restored.key not in self._tensors:
            value.node.fault = "the checkpoint does not have this variable"
        return value

    def _read(self, restored: Restored) -> Array:
        return np.asarray(self._tensors[restored.key].read_all()[restored.part])

    def placeholder(self, node: NodeDef, call: Call) -> Value:
        dtype, shape = call.attrs["dtype"], call.attrs.get("shape")
        if shape == () and self._graph.message.graph_def.versions.producer < 22:
            # Then [] meant any shape with an unknown size, and only this has the rest of it.
            noted = (a.value.list.shape for a in node.attr if a.key == "_output_shapes")
            shape = next((shape_of(each[0]) for each in noted if each), None)
        if dtype == "bool" and not shape and _FLAG.match(node.name):
            return self._fix(node.name, False, dtype)
        if call.inputs and call.inputs[0].number is not None:
            self.fixed[node.name] = call.inputs[0].number
            return call.inputs[0]
        return Node(node.name, "Input").add_output(dtype, shape)

    def _fix(self, name: str, value: Any, dtype: str) -> Value:
        self.fixed[name] = value
        return ops.constant(value, dtype, name)

    def examples(self, nodes: Mapping[str, NodeDef], node: NodeDef, call: Call) -> list[Value]:
        types = call.attrs.get("component_types") or call.attrs["output_types"]
        shapes = call.attrs.get("output_shapes")
        if shapes is None:
            batch = (None,) * bool(re.search("Many|UpTo", call.op))
            stated = attributes(nodes[split(node.input[0])[0]]).get("shapes", ())
            shapes = [None if each is None else batch + each for each in stated]
        return [
            Node(f"{node.name}:{i}", "Input").add_output(dtype, shapes[i] if shapes else None)
            for i, dtype in enumerate(types)
        ]


def fed(name: str, value: object, dtype: str) -> Value:
    """The constant that a user gives for a placeholder."""
    wanted = dtypes.BY_NAME.get(dtype)
    with suppress(ValueError):
        array = np.asarray(value)
        is_number = wanted and array.dtype.kind in "biuf" and wanted.kind != "bytes"
        if (
            wanted
            and is_number
            and (wanted.kind == "float" or (array.astype(wanted.numpy) == array).all())
        ):
            return ops.constant(array, dtype, name)
    raise InvalidArgumentError(f"the feed {name!r} needs a value of type {dtype}, not {value!r}")
