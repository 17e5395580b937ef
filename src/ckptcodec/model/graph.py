"""A stored graph: finding its file beside the weights, parsing it, and indexing its nodes."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from ckptcodec import proto
from ckptcodec.core import dtypes, limits
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.discovery import names
from ckptcodec.discovery.find import format_of
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    LimitExceededError,
    UnsupportedError,
    within_memory,
)
from ckptcodec.formats import foreign
from ckptcodec.formats.common import messages
from ckptcodec.formats.common.constants import values_of
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from ckptcodec.proto.graph_pb2 import FunctionDef, NodeDef
    from ckptcodec.proto.saved_model_pb2 import MetaGraphDef

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")

# In a function, a tensor goes by its output's name. These are the names of later outputs.
_PORTS = {"batch_mean": 1, "batch_variance": 2, "indices": 1, "backprop": 1, "flow": 1}
_PORTS |= {"output_true": 1, "value_index": 1}
_UNUSED_ATTRIBUTES = ("_output_shapes", "_class")  # the first may be stale, and both are long
_GRAPH_DEF, _COLLECTIONS = 2, 4  # their fields in a MetaGraphDef
_TO_A_VARIABLES_NAME = (2, 2, 1, 1)  # an entry's value, its bytes_list, a VariableDef, its name
_AS_TEXT = re.compile(rb"(?:meta_info_def|graph_def) \{")
_ADVICE = "copy or download it again; the weights can be read without it"


class Graph:
    """``message`` is the whole MetaGraphDef. A SavedModel may have ``others``, under other tags."""

    def __init__(
        self, file: StorePath, message: MetaGraphDef, others: Iterable[MetaGraphDef] = ()
    ) -> None:
        self.file, self.message, self.others = file, message, list(others)

    @cached_property
    def nodes(self) -> dict[str, NodeDef]:
        return by_name(self.message.graph_def.node)

    @cached_property
    def functions(self) -> dict[str, FunctionDef]:
        return {each.signature.name: each for each in self.message.graph_def.library.function}

    def ops(self) -> list[str]:
        """The kinds of op that it has, in its functions too."""
        bodies = (each.node_def for each in self.functions.values())
        kinds = {node.op for nodes in (self.message.graph_def.node, *bodies) for node in nodes}
        return sorted(kinds - self.functions.keys())

    def collection(self, name: str) -> list[str]:
        """The names of the nodes in it."""
        from ckptcodec.proto.saved_model_pb2 import VariableDef

        if name not in self.message.collection_def:
            return []
        found = self.message.collection_def[name]
        tensors = [each.decode(errors="replace") for each in found.node_list.value]
        tensors += (messages.parse(VariableDef, v).variable_name for v in found.bytes_list.value)
        return [split(tensor)[0] for tensor in tensors]

    def damaged(self, what: str) -> CorruptCheckpointError:
        message = f"the graph is damaged: {what}"
        return CorruptCheckpointError(message, file=str(self.file), advice=_ADVICE)


def expected_file(prefix: StorePath) -> StorePath:
    """Where the graph of the TensorFlow checkpoint at ``prefix`` would be."""
    if names.is_saved_model_prefix(prefix) or prefix.parent.name == names.VARIABLES:
        graphs = [prefix.parent.parent / name for name in names.SAVED_MODEL_GRAPHS]
        if found := next(filter(StorePath.is_file, graphs), None):
            return found
    if prefix.name in names.SAVED_MODEL_GRAPHS:
        return prefix
    return prefix.with_name(names.prefix_of(prefix.name) + names.GRAPH)


def graph_beside(tensors: TensorSet, *, frozen_too: bool = True) -> Graph | None:
    """The graph that goes with the tensors, if there is one. A damaged one is an error."""
    if tensors.path is None or tensors.keras:
        return None
    if (file := expected_file(tensors.path)).is_file():
        return read(file)
    return _frozen(tensors.path) if frozen_too else None


def collection_beside(tensors: TensorSet, name: str) -> list[str]:
    """A collection of variables in the .meta file, or nothing on any fault.

    It waits neither for the graph's nodes nor for the protobuf runtime.
    """
    if tensors.path and (file := expected_file(tensors.path)).name.endswith(names.GRAPH):
        with suppress(CheckpointError, OSError), file.open() as source:
            walked = messages.MessageFile(source)

            def texts(span: tuple[int, int], *path: int) -> list[tuple[int, int]]:
                fields = (f for f in walked.fields(*span) if f[:2] == (path[0], messages.HAS_SIZE))
                spans = [(field.value_start, field.stop) for field in fields]
                return [each for s in spans for each in texts(s, *path[1:])] if path[1:] else spans

            for entry in texts((0, source.size), _COLLECTIONS):
                if [walked.read(*key) for key in texts(entry, 1)] == [name.encode()]:
                    found = (walked.read(*each) for each in texts(entry, *_TO_A_VARIABLES_NAME))
                    return [split(each.decode(errors="replace"))[0] for each in found]
    return []


def read(file: StorePath) -> Graph:
    """A .meta file or a saved_model.pb."""
    from ckptcodec.proto.saved_model_pb2 import MetaGraphDef, SavedModel

    with file.open() as source, within_memory(str(file)):
        if source.size > limits.MAX_RECORD_BYTES:
            raise LimitExceededError("no graph can be 2 GiB or more", file=str(file))
        source.check_later_reads()
        data, what = source.read(0, source.size), foreign.describe_text(source)
        if file.name.endswith(".pbtxt") or _AS_TEXT.match(data[:64]):
            raise UnsupportedError("a graph that is stored as text is not read", file=str(file))
        try:
            is_saved_model = file.name in names.SAVED_MODEL_GRAPHS
            found = messages.parse(SavedModel, data).meta_graphs if is_saved_model else None
            graphs = [messages.parse(MetaGraphDef, data)] if found is None else list(found)
        except CheckpointError:
            graphs = []
    graphs.sort(key=lambda each: list(each.meta_info_def.tags) != ["serve"])
    if not graphs or not graphs[0].graph_def.node:
        message = (
            f"this {what}" if what else "the graph is cut short or damaged, and does not parse"
        )
        raise CorruptCheckpointError(message, file=str(file), advice=_ADVICE)
    return Graph(file, graphs[0], graphs[1:])


def _frozen(path: StorePath) -> Graph | None:
    from ckptcodec.proto.saved_model_pb2 import MetaGraphDef

    if not (format := format_of(path)):
        return None
    with path.open() as source, within_memory(str(path)):
        if (data := format.graph_in(source)) is None:
            return None
        return Graph(path, messages.parse(MetaGraphDef, messages.framed(_GRAPH_DEF, data)))


def by_name(nodes: Iterable[NodeDef]) -> dict[str, NodeDef]:
    return {node.name: node for node in nodes}


def split(tensor: str) -> tuple[str, int]:
    """The node that a tensor is from, and which of its outputs the tensor is."""
    if ":" not in tensor:
        return tensor.lstrip("^"), 0
    name, *middle, number = tensor.split(":")
    port = int(number) if number.isdecimal() and len(number) < 9 else 0
    return name, port + _PORTS.get(middle[0], 0) if middle else port


def attributes(node: NodeDef) -> dict[str, Any]:
    """As Python values, in which a type is its name. A tensor stays a message."""
    if node.op == "Const":
        return {each.key: each.value.tensor for each in node.attr if each.key == "value"}
    wanted = (each for each in node.attr if each.key not in _UNUSED_ATTRIBUTES)
    return dict([_attribute(each.SerializeToString()) for each in wanted])


@lru_cache(maxsize=4096)
def _attribute(entry: bytes) -> tuple[str, Any]:
    from ckptcodec.proto.graph_pb2 import Attribute

    parsed = Attribute.FromString(entry)
    kind = parsed.value.WhichOneof("kind")
    if kind != "list":
        return parsed.key, kind and _plain(kind, getattr(parsed.value, kind))
    fields = parsed.value.list.ListFields()
    return parsed.key, tuple(_plain(field.name, item) for field, items in fields for item in items)


def _plain(kind: str, value: Any) -> Any:
    match kind:
        case "s":
            return value.decode(errors="replace")
        case "f":
            return shortest(value)
        case "type":
            return dtypes.from_number(value).name
        case "shape":
            return shape_of(value)
        case "func":
            return value.name
    return value


def shortest(single: float) -> float:
    """The float32 as it was written: 0.001, and not 0.0010000000474974513."""
    short = float(f"{single:.7g}")
    return short if array("f", [short])[0] == single else single


def shape_of(message: proto.TensorShapeProto) -> tuple[int | None, ...] | None:
    """None stands for an unknown size, or for an unknown number of axes."""
    if message.unknown_rank or len(message.dim) > limits.MAX_DIMENSIONS:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in message.dim)


def array_of(tensor: proto.TensorProto) -> Array:
    shape = messages.read_shape(tensor.tensor_shape)
    count, dtype = int(np.prod(shape, dtype=object)), dtypes.from_number(tensor.dtype)
    if refusal := limits.ImpliedBytes(tensor.ByteSize() * 8).excess(count * (dtype.itemsize or 8)):
        raise refusal
    values = np.asarray(values_of(tensor, count), dtype.numpy)
    if values.size != count:
        raise CorruptCheckpointError(f"a constant's size is not that of {count} values")
    return values.reshape(shape)


def strings_in(nodes: Mapping[str, NodeDef], tensor: str) -> list[str]:
    """The text of a constant. It is empty if the tensor is none."""
    node = nodes.get(split(tensor)[0])
    value = attributes(node).get("value") if node and node.op == "Const" else None
    if value is None:
        return []
    listed = value.string_val or array_of(value).reshape(-1)
    return [each.decode(errors="surrogateescape") for each in listed if isinstance(each, bytes)]
