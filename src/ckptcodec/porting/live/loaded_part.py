"""What a stored model computes with only the loaded weights, and so what a port may return.

A port may leave out the model's last layers, or all but one network of a training graph.

A Lambda or a random number cannot be computed. The stored model then resumes at the next layer,
from the result that the port has there, so that only the stretch in between goes unchecked.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence, Set
from functools import cached_property

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.model import ops
from ckptcodec.model.evaluation import NotComputableError, is_computable
from ckptcodec.model.nodes import Node, Value, upstream, weights_in
from ckptcodec.model.reading import Model
from ckptcodec.porting.live.base import Outputs
from ckptcodec.porting.live.probes import RESHAPING
from ckptcodec.porting.pytorch.layers import is_always_on

_SOFTMAXES = ("LogSoftmax", "Softmax")
_OF_CLASSES = ("ArgMax", "Greater", "GreaterEqual", "Rint", "TopK")


def keys_of(layer: Node) -> frozenset[str]:
    return frozenset(filter(None, (n.attrs["key"] for n in weights_in(layer.weights.values()))))


class LoadedPart:
    """Raises NotComputableError if nothing can be computed with the ``loaded`` keys."""

    def __init__(self, model: Model, loaded: Set[str]) -> None:
        self._model = model
        #: For each node that needs no other weights: the weights and the inputs that it needs.
        self._needs = needs = dict[Node, frozenset[Node]]()
        for node in model.nodes:
            key = node.attrs["key"] if node.op == "Weight" else None
            before = [needs.get(each.node) for each in node.needs()]
            if None not in before and (key is None or key in loaded):
                own = [node] if key or node.op == "Input" else []
                needs[node] = frozenset(own).union(*filter(None, before))
        self._weights = {node for node in needs if node.op == "Weight" and node.attrs["key"]}

        outputs = [each for each in model.outputs.values() if each.node in needs]
        #: Whether the port lacks the model's last layers, and so may end in any way.
        self.is_cut = not self.covers(outputs)
        if self.is_cut:
            outer = (node for node in model.nodes if node not in needs)
            last = {self._weights_for(each) for node in outer for each in node.inputs}
            outputs += [n.outputs[0] for n in needs if self._weights_for(n.outputs[0]) in last]
        outputs = [each for each in outputs if self._weights_for(each) and not each.is_weight]
        if not (outputs and self.covers(outputs)):
            raise NotComputableError("the loaded layers come after layers that are left out")
        is_marked = not (self.is_cut or model.is_guessed)
        #: A port that returns this many outputs has to return every one of the model's.
        self.count = len(model.outputs) if is_marked else None
        self.is_in_order = not model.graph
        self._places = dict(zip(model.outputs.values(), enumerate(model.output_names), strict=True))
        self._choose(outputs if is_marked else self._with_fewest_inputs(outputs))
        needed = set(self.nodes)
        self.inputs = [each for each in model.inputs.values() if each.node in needed]
        if any(n.op == "BatchNormalization" and "moving_mean" not in n.weights for n in self.nodes):
            raise NotComputableError("it normalizes by each batch's own statistics, as in training")

    def covers(self, values: Sequence[Value]) -> bool:
        """Whether every loaded weight counts in one of them."""
        return self._weights <= set().union(*map(self._weights_for, values))

    def meant_for(self, output: Value, found: Outputs) -> list[Array]:
        """Those of a port's outputs that may be this one, by their keys or by their order."""
        place, name = self._places.get(output, (0, ""))
        if isinstance(found, dict):
            return [found[name]] if name in found else list(found.values())
        is_in_order = self._model.has_output_order and len(found) == self.count
        return [found[place]] if is_in_order else found

    def _weights_for(self, value: Value) -> frozenset[Node]:
        return self._needs.get(value.node, frozenset()) & self._weights

    def _with_fewest_inputs(self, outputs: list[Value]) -> list[Value]:
        """A training graph also has outputs for other inputs, such as those of another tower."""

        def rank(value: Value) -> tuple[int, int]:
            return -len(self._weights_for(value)), len(self._needs[value.node])

        needed: set[Node] = set()
        for each in sorted(outputs, key=rank):
            if not self._weights_for(each) <= needed:
                needed |= self._needs[each.node]
        return [each for each in outputs if self._needs[each.node] <= needed]

    def _choose(self, outputs: list[Value]) -> None:
        nodes, is_served = upstream(outputs), self._model.is_served
        faults = [n for n in nodes if not is_computable(n) or is_always_on(n, is_served=is_served)]
        unknown, spoiled = set(faults), set(faults)
        calls = Counter(keys_of(node) for node in nodes if node.weights)
        #: The layers at which the model resumes.
        self.resumed: list[Node] = []
        for node in (each for each in nodes if each not in unknown):
            needed = {each.node for each in node.needs()}
            spoiled.update([node] if needed & spoiled else [])
            if needed & unknown:
                is_plain = len(node.outputs) == 1 and keys_of(node) and calls[keys_of(node)] == 1
                self.resumed += [node] if is_plain else []
                unknown.update([] if is_plain else [node])
        sound = [each for each in outputs if each.node not in spoiled]
        #: The first node that cannot be computed, if the loaded weights cannot be tried without.
        self.fault = None if self.covers(sound) else faults[0]
        self.resumed = self.resumed if self.fault else []
        self.outputs = [v for v in outputs if v.node not in unknown] if self.fault else sound
        self.nodes = nodes if self.fault else upstream(sound)
        self.layers = [node for node in self.nodes if node.weights and node not in unknown]

    @cached_property
    def _has_a_softmax_in_its_loss(self) -> bool:
        graph = self._model.graph if self._model.is_guessed else None
        return bool(graph and any("SoftmaxCrossEntropy" in n.op for n in graph.nodes.values()))

    def stand_ins(self, output: Value) -> list[Value]:
        """The output, and what a port may return in its place: logits for a class, for one."""
        found, passed = [output], (*_SOFTMAXES, *_OF_CLASSES, *RESHAPING, "Dropout")
        while found[-1].op in passed and not found[-1].node.inputs[0].is_weight:
            found.append(found[-1].node.inputs[0])
        logits = found[-1]
        is_bare = not any(each.op in _SOFTMAXES for each in found) and "float" in logits.dtype
        if is_bare and logits.shape and self._has_a_softmax_in_its_loss:
            found.append(ops.node("", "Softmax", [logits], {"axis": -1}))
        # Whichever of the two softmaxes the model has, a port may have the other.
        return found + [
            ops.node("", op, each.node.inputs, each.node.attrs)
            for each in found
            for op in _SOFTMAXES
            if each.op in _SOFTMAXES and each.op != op
        ]
