"""The order in which a Keras network calls its layers, whatever a call is to make."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ckptcodec.model.keras_config import NETWORKS, Layer, Ref, leaves, mapped

Tensor = TypeVar("Tensor")
#: From a layer, its arguments, its keyword arguments and the shape that Keras noted: its outputs.
Apply = Callable[[Layer, list[Any], dict[str, Any], Any], Sequence[Tensor]]


def input_layers(network: Layer) -> list[Layer]:
    by_name = {layer.name: layer for layer in network.layers}
    return [by_name[ref.layer] for ref in leaves(network.inputs)]


def run(network: Layer, given: Sequence[Tensor], apply: Apply[Tensor]) -> Any:
    """The outputs, nested as the network gives them. Raises if its layers do not connect.

    A call waits for its inputs, as a shared layer is listed where it is first called.
    """
    pairs = zip(leaves(network.inputs), given, strict=True)
    done: dict[tuple[str, int], Sequence[Tensor]] = {(ref.layer, 0): [each] for ref, each in pairs}
    refs = list(
        _refs([network.outputs, [[*call] for each in network.layers for call in each.calls]])
    )
    shapes = {ref[:3]: ref.shape for ref in refs}
    # A nested model may count the call that made it, though it does not list that one.
    first: dict[str, int] = {}
    for ref in refs:
        first[ref.layer] = min(ref.call, first.get(ref.layer, ref.call))
    nested = (each.name for each in network.layers if each.kind in NETWORKS)
    skipped = {name: min(first.get(name, 0), 1) for name in nested}

    def key_of(ref: Ref) -> tuple[str, int]:
        return ref.layer, ref.call - skipped.get(ref.layer, 0)

    def tensor_of(ref: Any) -> Any:
        """A layer that we do not know has one output, which stands for any."""
        if type(ref) is not Ref:
            return ref
        found = done[key_of(ref)]
        return found[ref.port if found[1:] else 0]

    ready = deque((each, i) for each in network.layers for i in range(len(each.calls)))
    waiting = defaultdict(list)
    while ready:
        layer, number = ready.popleft()
        args, kwargs = layer.calls[number]
        if missing := [key for key in map(key_of, _refs([args, kwargs])) if key not in done]:
            waiting[missing[-1]].append((layer, number))
            continue
        args, kwargs = mapped(tensor_of, [args, kwargs])
        done[layer.name, number] = apply(layer, args, kwargs, shapes.get((layer.name, number, 0)))
        ready.extendleft(reversed(waiting.pop((layer.name, number), ())))
    return mapped(tensor_of, network.outputs)


def _refs(nested: Any) -> Iterator[Ref]:
    return (each for each in leaves(nested) if type(each) is Ref)
