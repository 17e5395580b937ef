"""Running a Keras 3 model with other weights than its own, which stay as they are."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.porting.live.base import Watcher


def run(
    model: Any,
    layers: Sequence[Any],
    names: Mapping[int, str],
    values: Sequence[tuple[Any, Array]],
    keras: Any,
    inputs: Sequence[Array],
    watch: Watcher,
) -> list[Array]:
    """``layers`` are those with weights, and ``names`` has the name of each variable by its id."""

    def watched(layer: Any, call: Any, *arguments: Any, **options: Any) -> Any:
        result = call(*arguments, **options)
        is_first = getattr(layer, "data_format", "") == "channels_first"
        axis = getattr(layer, "axis", 1 if is_first else -1)
        weights = [names[id(each)] for each in layer.weights]
        with suppress(NotImplementedError, TypeError):  # in a loop, the result may be a symbol
            first = keras.ops.convert_to_numpy(keras.tree.flatten(result)[0])
            watch(layer.name, weights, first, axis if type(axis) is int else -1)
        return result

    given: Any = list(inputs) if inputs[1:] else inputs[0]
    if isinstance(model, keras.Function):
        given = keras.tree.pack_sequence_as(model.input, list(inputs))
    with ExitStack() as stack:
        stack.callback(finalize, layers)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(keras.device("cpu"))  # a GPU may multiply with fewer digits
        stack.enter_context(keras.StatelessScope(values))
        for layer in layers:
            if "call" not in vars(layer) and not isinstance(layer, keras.Model):
                vars(layer)["call"] = partial(watched, layer, layer.call)
                stack.callback(vars(layer).pop, "call")
        finalize(layers)
        result = model(keras.tree.map_structure(keras.ops.convert_to_tensor, given))
        return list(map(keras.ops.convert_to_numpy, keras.tree.flatten(result)))


def finalize(layers: Sequence[Any]) -> None:
    """Normalization works from copies of its weights."""
    for layer in layers:
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()
