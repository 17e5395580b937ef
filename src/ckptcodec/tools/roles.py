"""What each of a checkpoint's tensors is for, with or without an object graph to say."""

from __future__ import annotations

import math

from ckptcodec.core.regions import Shape
from ckptcodec.core.variables import Variable
from ckptcodec.object_graph.roles import Objects, could_be_weights
from ckptcodec.tools import moving_averages, optimizer


def weights_of(objects: Objects) -> list[str]:
    """Sorted."""
    state, described = optimizer.state_of(objects), objects.variables

    def is_weight(key: str) -> bool:
        if key in state or (key in described and described[key].role != "model"):
            return False
        return could_be_weights(objects.tensors[key])

    return sorted(filter(is_weight, objects.tensors))


def variables_of(objects: Objects) -> dict[str, Variable]:
    """Where only the names tell, there are roles if those show an optimizer's state."""
    if objects.variables or not (state := optimizer.state_of(objects)):
        return objects.variables
    averages = moving_averages.find(objects)
    found = dict.fromkeys(objects.tensors, Variable(None, "bookkeeping"))
    weights = (key for key, tensor in objects.tensors.items() if could_be_weights(tensor))
    found |= dict.fromkeys(set(weights) - averages, Variable(None, "model"))
    return found | dict.fromkeys(state, Variable(None, "optimizer"))


def kernels_among(shapes: dict[str, Shape]) -> list[str]:
    """The weights by whose relative change a layer can be judged: the matrices, if there are any.

    A bias starts near zero, so that any change to it is large beside what it was.
    """
    matrices = [name for name, shape in shapes.items() if math.prod(shape[:-1]) > 1]
    return matrices or [name for name, shape in shapes.items() if shape]
