"""What a TF1 graph tells of its variables, which goes before what their names suggest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ckptcodec.model.graph import collection_beside
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.variables.variable import Variable, could_be_weights

if TYPE_CHECKING:
    from ckptcodec.model.graph_variables import GraphVariables


def bears_out(tensors: TensorSet, guessed: Mapping[str, Variable]) -> bool:
    """A short cut: whether the graph lists as trainable just the weights that the guesses leave."""
    trainable = set(collection_beside(tensors, "trainable_variables"))
    others = (key for key in tensors if key not in guessed and could_be_weights(tensors[key]))
    return bool(trainable) and trainable == set(others)


def describe(graph: GraphVariables, guessed: Mapping[str, Variable]) -> dict[str, Variable]:
    """The guesses stay for what the graph leaves open, such as an optimizer made of plain ops."""
    trainable = graph.trainable or set()
    rows = {key: row for key, row in guessed.items() if key not in trainable}
    for key, owner in graph.optimizer_state().items():
        rows[key] = (
            Variable("slot", None, True, (owner,)) if owner else Variable("counter", None, True)
        )
    for key, owner in graph.averages().items():
        if key not in trainable and (key not in rows or rows[key].kind == "average"):
            rows[key] = rows.get(key, Variable("average"))._replace(owners=(owner,))
    return rows
