"""Which tensors are an optimizer's slots and counters, and so of no use for inference."""

from __future__ import annotations

from collections.abc import Mapping

from ckptcodec.core import folding
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.object_graph import roles
from ckptcodec.object_graph.roles import Objects
from ckptcodec.variables import by_names as slots


def state_of(objects: Objects) -> set[str]:
    if not objects.variables and not slots.may_have_state(objects.tensors):
        return set()
    return _find(objects).state


def to_strip(objects: Objects, *, uses_averages: bool) -> set[str]:
    """The state, with warnings of what the user may not expect to go, or to stay."""
    state, doubtful = _find(objects)
    if state and state >= objects.tensors.keys() - {OBJECT_GRAPH}:
        raise InvalidArgumentError("all of it seems to be an optimizer's; choose with exclude")
    if doubtful:
        warn(
            "these look like an optimizer's slots, but might be weights, and are kept: "
            f"{some_of(sorted(map(repr, doubtful)))}; --exclude drops them"
        )
    elif not state:
        warn("there is no optimizer state to strip")
    has_averages = objects.graph is not None and roles.has_moving_averages(objects.graph)
    if state and has_averages and not uses_averages:
        warn(
            "the moving averages of the weights (use_ema) are the optimizer's, and go with it; "
            "the model has them only if fit() or finalize_variable_values() ran to its end, or "
            "with --ema"
        )
    return state


def warn_of_slots_left_behind(objects: Objects, names: Mapping[str, str]) -> None:
    """``names`` are the new by the old. Without a graph, only names tie a slot to a variable."""
    if objects.variables:
        return
    kept = (slot for slot in state_of(objects) if names.get(slot) == slot)
    variables = {slot: slot.rpartition("/")[0] for slot in kept}
    if left := sorted(slot for slot, old in variables.items() if names.get(old, old) != old):
        warn(
            f"these slots keep their names, though their variables do not: {folding.listed(left)}; "
            "rename them too, or drop them with --strip-optimizer"
        )


def weights_keyed_as_state(objects: Objects) -> set[str]:
    """Keras 3 may reach a model's weights through its optimizer, and key them by that path."""
    described = objects.variables
    return {k for k, v in described.items() if v.role == "model" and "/_trainable_variables/" in k}


def _find(objects: Objects) -> slots.Findings:
    if not (described := objects.variables):
        return slots.find(objects.tensors)
    state = {key for key, variable in described.items() if variable.role == "optimizer"}
    return slots.Findings(state, doubtful=set())
