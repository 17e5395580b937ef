"""Which tensor is the moving average of which variable."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

from ckptcodec.core import folding
from ckptcodec.errors import InvalidArgumentError, warn
from ckptcodec.object_graph.places import THROUGH_OPTIMIZER
from ckptcodec.object_graph.roles import Objects
from ckptcodec.proto import TrackableObjectGraph
from ckptcodec.tensors.stored import HasDtypeAndShape

_TF1 = re.compile(r"(?P<variable>.+)/(?:ExponentialMovingAverage|EMA|ema)(?:_[0-9]+)?")
_KERAS_2 = re.compile(r"(?:.*?/)??average/(?P<variable>.+)")
_AVERAGES = "_model_variables_moving_average"  # a list of Keras's optimizers

#: An average's key, and those of the variables that it may be of.
_Candidate = tuple[str, list[str]]


def find(objects: Objects) -> set[str]:
    return {average for average, _ in _candidates(objects)}


def by_variable(objects: Objects, unwanted: Container[str]) -> dict[str, str]:
    """Each variable's average. Of several, all but one have to be ``unwanted``."""
    found, strays = defaultdict(list), []
    for average, variables in _candidates(objects):
        if len(variables) > 1:
            raise InvalidArgumentError(
                f"this average may be of any of {folding.listed(variables)}, which have one name",
                tensor=average,
            )
        if variables:
            found[variables[0]].append(average)
        else:
            strays.append(average)
    if not found:
        raise InvalidArgumentError("there are no moving averages of its variables")
    _require_trained(objects)
    if strays:
        warn(f"these averages are of no stored variable, and stay: {folding.listed(strays)}")

    chosen = {}
    for variable, averages in found.items():
        wanted = [average for average in averages if average not in unwanted] or averages
        if len(wanted) > 1:
            message = f"it has several averages; exclude all but one of {folding.listed(wanted)}"
            raise InvalidArgumentError(message, tensor=variable)
        chosen[variable] = wanted[0]
    return chosen


def _require_trained(objects: Objects) -> None:
    """Until its first step, Keras 3's averages are zeros."""
    nodes = objects.graph.nodes if objects.graph else ()
    for node in nodes:
        children = {child.local_name: child.node_id for child in node.children}
        is_averaging = children.keys() >= {_AVERAGES, THROUGH_OPTIMIZER, "_iterations"}
        if is_averaging and 0 <= children["_iterations"] < len(nodes):
            for attribute in nodes[children["_iterations"]].attributes:
                steps = objects.tensors.get(attribute.checkpoint_key)
                if steps and not steps.shape and steps.read_all() == 0:
                    raise InvalidArgumentError("it has no averages yet, as it has taken no step")


def _candidates(objects: Objects) -> Iterator[_Candidate]:
    tensors = objects.tensors
    names = objects.names if objects.graph else {key: key for key in tensors}
    keys = defaultdict(list)
    for key, name in names.items():
        keys[name].append(key)

    def by_name(average: str, variable: str) -> _Candidate:
        """An average that is made inside a scope has that in front of its variable's name."""
        parts = variable.split("/")
        for start in range(len(parts)):
            if fitting := _fitting(tensors, average, keys.get("/".join(parts[start:]), [])):
                return average, fitting
        return average, []

    for key, name in names.items():
        if match := _TF1.fullmatch(name):
            yield by_name(key, match["variable"])
    for average, variable in _in_optimizers(objects.graph) if objects.graph else ():
        if average not in tensors:
            continue
        if variable is not None:
            yield average, _fitting(tensors, average, [variable])
        elif match := _KERAS_2.fullmatch(names.get(average, "")):
            yield by_name(average, match["variable"])


def _fitting(tensors: Mapping[str, HasDtypeAndShape], average: str, keys: list[str]) -> list[str]:
    wanted = tensors[average].dtype, tensors[average].shape
    return [k for k in keys if k in tensors and (tensors[k].dtype, tensors[k].shape) == wanted]


def _in_optimizers(graph: TrackableObjectGraph) -> Iterator[tuple[str, str | None]]:
    """Each average's key, with its variable's if the graph tells it, as Keras 2's does not."""
    nodes = dict(enumerate(graph.nodes))
    keys = {i: node.attributes[0].checkpoint_key for i, node in nodes.items() if node.attributes}

    def children(number: int | None) -> dict[str, int]:
        found = nodes[number].children if number in nodes else ()
        return {child.local_name: child.node_id for child in found}

    for number, node in nodes.items():
        for slot in node.slot_variables:
            if slot.slot_name == "average" and slot.slot_variable_node_id in keys:
                yield keys[slot.slot_variable_node_id], keys.get(slot.original_variable_node_id)
        lists = children(number)
        trained = children(lists.get(THROUGH_OPTIMIZER))
        for position, average in children(lists.get(_AVERAGES)).items():
            if average in keys:
                yield keys[average], keys.get(trained.get(position, -1))
