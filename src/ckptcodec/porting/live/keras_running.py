"""Running a Keras 3 model with other weights than its own, which stay as they are."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.porting.live.base import Outputs, Watcher, keyed

_WATCHED = re.compile(
    r"(?:Dense|(?:Depthwise)?Conv.D\w*|Embedding|\w+Normalization|LSTM|GRU|SimpleRNN)$"
)


def run(
    model: Any,
    layers: Sequence[Any],
    names: Mapping[int, str],
    values: Sequence[tuple[Any, Array]],
    keras: Any,
    inputs: Sequence[Array],
    watch: Watcher,
) -> Outputs:
    """``layers`` are those with weights, and ``names`` has the name of each variable by its id."""

    def note(layer: Any, result: Any) -> Any:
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
            if (kind := type(layer)).__module__.startswith("keras.") and _WATCHED.match(
                kind.__name__
            ):
                stack.enter_context(_watched(layer, partial(note, layer)))
        finalize(layers)
        result = model(keras.tree.map_structure(keras.ops.convert_to_tensor, given), training=False)
        parts = list(result.values()) if isinstance(result, Mapping) else result
        return keyed(result, list(map(keras.ops.convert_to_numpy, keras.tree.flatten(parts))))


@contextmanager
def _watched(layer: Any, note: Callable[[Any], Any]) -> Iterator[None]:
    """The stored model has a layer's activation as a node of its own, so it is left out here."""
    own, call = vars(layer), layer.call
    activation = own.get("activation")
    if activation:
        own["activation"] = lambda x: activation(note(x))
    else:
        own["call"] = lambda *arguments, **options: note(call(*arguments, **options))
    try:
        yield
    finally:
        if activation:
            own["activation"] = activation
        else:
            del own["call"]


def finalize(layers: Sequence[Any]) -> None:
    """Normalization works from copies of its weights."""
    for layer in layers:
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()
