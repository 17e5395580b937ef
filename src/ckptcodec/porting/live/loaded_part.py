"""What a stored model computes with only the loaded weights, and so what a port may return.

A port may leave out the model's last layers, or all but one network of a training graph.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from operator import attrgetter

from ckptcodec.model import ops
from ckptcodec.model.evaluation import NotComputableError, is_computable
from ckptcodec.model.nodes import Node, Value, upstream
from ckptcodec.model.reading import Model
from ckptcodec.porting.live.probes import RESHAPING

_SOFTMAXES, _OF_CLASSES = ("LogSoftmax", "Softmax"), ("ArgMax", "TopK")


class LoadedPart:
    """Raises NotComputableError if the outputs that need the ``loaded`` keys cannot be computed."""

    def __init__(self, model: Model, loaded: Set[str]) -> None:
        #: For each node that needs no other weights: the weights, the inputs and the nodes that
        #: cannot be computed, of all that it depends on.
        self.needs = needs = dict[Node, frozenset[Node]]()
        for node in model.nodes:
            key = node.attrs["key"] if node.op == "Weight" else None
            before = [needs.get(each.node) for each in node.needs()]
            if None not in before and (key is None or key in loaded):
                own = [node] if key or node.op == "Input" or not is_computable(node) else []
                needs[node] = frozenset(own).union(*filter(None, before))
        self.weights = {node for node in needs if node.op == "Weight" and node.attrs["key"]}
        if not self.weights:
            raise NotComputableError("its outputs need none of the loaded weights")
        outputs = [each for each in model.outputs.values() if each.node in needs]
        #: Whether the port lacks the model's last layers, and so may end in any way.
        self.is_cut = not self.covers(outputs)
        if self.is_cut:
            outer = (node for node in model.nodes if node not in needs)
            last = {needs.get(v.node, frozenset()) & self.weights for n in outer for v in n.inputs}
            outputs += [n.outputs[0] for n in needs if needs[n] & self.weights in last]
        #: Whether a port has to return them all, if it returns as many.
        self.is_marked = not (self.is_cut or model.is_guessed)
        self.is_in_order, self._is_guessed = not model.graph, model.is_guessed
        self.outputs = self._chosen([each for each in outputs if not each.is_weight])
        self.nodes = upstream(self.outputs)
        needed = set(self.nodes)
        self.inputs = [each for each in model.inputs.values() if each.node in needed]
        if any(n.op == "BatchNormalization" and "moving_mean" not in n.weights for n in self.nodes):
            raise NotComputableError("it normalizes by each batch's own statistics, as in training")

    def covers(self, values: Sequence[Value]) -> bool:
        """Whether every loaded weight counts in one of them."""
        return self.weights <= set().union(*(self.needs[each.node] for each in values))

    def _chosen(self, outputs: list[Value]) -> list[Value]:
        """Those that can be computed. Of a guess, those that need no more inputs than the best."""
        faults = {
            each: [n for n in self.needs[each.node] if not is_computable(n)] for each in outputs
        }
        sound = [v for v in outputs if not faults[v] and self.needs[v.node] & self.weights]
        if not self.covers(sound):
            first = min(
                (n for each in faults.values() for n in each),
                key=attrgetter("serial"),
                default=None,
            )
            if first:
                raise NotComputableError(f"its {first.kind} at {first.name!r} cannot be computed")
            raise NotComputableError("the loaded layers come after layers that are left out")
        if self.is_marked:
            return sound

        def rank(value: Value) -> tuple[int, int]:
            return -len(self.needs[value.node] & self.weights), len(self.needs[value.node])

        needed: set[Node] = set()
        for each in sorted(sound, key=rank):
            if not self.needs[each.node] & self.weights <= needed:
                needed |= self.needs[each.node]
        return [each for each in sound if self.needs[each.node] <= needed]

    def stand_ins(self, output: Value) -> list[Value]:
        """The output, and what a port may return in its place: logits for a class, for one."""
        found = [output]
        while (node := found[-1].node).inputs and not node.inputs[0].is_weight:
            is_sigmoid = self._is_guessed and node.attrs.get("activation") == "sigmoid"
            if not (is_sigmoid or node.op in (*_SOFTMAXES, *_OF_CLASSES, *RESHAPING, "Dropout")):
                break
            found.append(node.inputs[0])
        passed, logits = {each.op for each in found}, found[-1:]
        may_be_logits = self._is_guessed or not passed.isdisjoint(_OF_CLASSES)
        if may_be_logits and passed.isdisjoint(_SOFTMAXES) and logits[0].shape:
            found.append(ops.node("", "Softmax", logits, {"axis": -1}))
            found.append(ops.node("", "Activation", logits, {"activation": "sigmoid"}))
        # Whichever of the two softmaxes the model has, a port may have the other.
        return found + [
            ops.node("", op, each.node.inputs, each.node.attrs)
            for each in found
            for op in _SOFTMAXES
            if each.op in _SOFTMAXES and each.op != op
        ]
