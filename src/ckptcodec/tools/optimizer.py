"""Which tensors are an optimizer's slots and counters, and so of no use for inference."""

from __future__ import annotations

from ckptcodec.checkpoint import OBJECT_GRAPH
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.tools import slots
from ckptcodec.tools.inputs import Input
from ckptcodec.tools.object_graph import roles


def state_of(given: Input) -> set[str]:
    return _find(given).state


def to_strip(given: Input) -> set[str]:
    """The state, with warnings of what the user may not expect to go, or to stay."""
    state, doubtful = _find(given)
    if state and state >= given.tensors.keys() - {OBJECT_GRAPH}:
        raise InvalidArgumentError("all of it seems to be an optimizer's; choose with exclude")
    if doubtful:
        warn(
            "these look like an optimizer's slots, but might be weights, and are kept: "
            f"{some_of(sorted(map(repr, doubtful)))}; --exclude drops them"
        )
    elif not state:
        warn("there is no optimizer state to strip")
    if state and given.graph is not None and roles.has_moving_averages(given.graph):
        warn(
            "the moving averages of the weights (use_ema) are the optimizer's, and go with it; "
            "the model has them only if fit() or finalize_variable_values() ran to its end"
        )
    return state


def weights_keyed_as_state(given: Input) -> set[str]:
    """Keras 3 may reach a model's weights through its optimizer, and key them by that path."""
    described = roles.in_graph(given.graph, given.tensors) if given.graph else {}
    return {k for k, v in described.items() if v.role == "model" and "/_trainable_variables/" in k}


def _find(given: Input) -> slots.Findings:
    if given.graph is None:
        return slots.find(given.tensors)
    described = roles.in_graph(given.graph, given.tensors)
    state = {key for key, variable in described.items() if variable.role == "optimizer"}
    return slots.Findings(state, doubtful=set())
