"""What a SavedModel offers to its callers: signatures, and traced functions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptcodec.core import dtypes, limits
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.model.graph import Graph, shape_of

if TYPE_CHECKING:
    from ckptcodec.proto.saved_model_pb2 import MetaGraphDef, SignatureDef, StructuredValue

_DEFAULT = "serving_default"


class Port(NamedTuple):
    """An input or an output of a signature."""

    #: Its name in the graph. It is empty for a sparse or a ragged tensor.
    tensor: str
    dtype: str
    shape: tuple[int | None, ...] | None


class Signature(NamedTuple):
    #: By key, sorted.
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    method: str


def signatures_of(message: MetaGraphDef) -> dict[str, Signature]:
    """By name. Those that start with two underscores only set the model up."""
    return {
        name: Signature(_ports(each.inputs), _ports(each.outputs), each.method_name)
        for name, each in sorted(message.signature_def.items())
        if not name.startswith("__")
    }


def choose(graph: Graph, wanted: str | None) -> str | None:
    """The signature to read: the one that is wanted, the default one, or else the first."""
    names = list(signatures_of(graph.message))
    if wanted is None:
        return _DEFAULT if _DEFAULT in names else next(iter(names), None)
    if wanted not in names:
        has = f"it has {', '.join(map(repr, names))}" if names else "it has none"
        message = f"the model has no signature {wanted!r}; {has}"
        raise InvalidArgumentError(message, file=str(graph.file))
    return wanted


def is_default(name: str) -> bool:
    return name == _DEFAULT


def functions_of(message: MetaGraphDef) -> dict[str, list[str]]:
    """For each tf.function of the saved object, the arguments that it was traced with."""
    saved, found = message.object_graph_def, {}
    for child in saved.nodes[0].children if saved.nodes else ():
        if 0 <= child.node_id < len(saved.nodes):
            traces = [
                _arguments(saved.concrete_functions[name].canonicalized_input_signature)
                for name in saved.nodes[child.node_id].function.concrete_functions
                if name in saved.concrete_functions
            ]
            found[child.local_name] = traces
    return {name: traces for name, traces in sorted(found.items()) if traces}


def _ports(tensors: Mapping[str, SignatureDef.Tensor]) -> dict[str, Port]:
    return {
        key: Port(each.name, dtypes.from_number(each.dtype).name, shape_of(each.tensor_shape))
        for key, each in sorted(tensors.items())
    }


def _arguments(signature: StructuredValue) -> str:
    """The pair of positional and keyword arguments, as a call would spell it."""
    parts: list[str] = []
    for side in signature.tuple_value.values:
        parts += map(_spelt, side.tuple_value.values)
        parts += (f"{k}={_spelt(each)}" for k, each in sorted(side.dict_value.fields.items()))
    return ", ".join(parts)


def _spelt(value: StructuredValue, depth: int = 0) -> str:
    kind = value.WhichOneof("kind")
    if kind is None or depth > limits.MAX_CALL_DEPTH:
        return "..."
    inner: Any = getattr(value, kind)
    match kind:
        case "none_value":
            return "None"
        case "tensor_spec_value":
            tensor = f"{dtypes.from_number(inner.dtype).name} {spelt_shape(shape_of(inner.shape))}"
            return f"{inner.name}: {tensor}" if inner.name else tensor
        case "list_value" | "tuple_value":
            return f"[{', '.join(_spelt(each, depth + 1) for each in inner.values)}]"
        case "dict_value":
            items = sorted(inner.fields.items())
            return f"{{{', '.join(f'{k!r}: {_spelt(each, depth + 1)}' for k, each in items)}}}"
    return repr(inner)


def spelt_shape(shape: Any) -> str:
    """A question mark stands for a size that is not known."""
    return (
        "[...]" if shape is None else f"[{', '.join('?' if n is None else str(n) for n in shape)}]"
    )
