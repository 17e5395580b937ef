"""Which tensors of a training graph are likely to be the model's outputs.

Nothing in the graph marks them. But an output depends on the examples and on weights, and not on
the labels. Either nothing uses it, or the loss does. So the outputs are the ends of the forward
pass, and the tensors at which the loss begins.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from typing import Any

from ckptcodec.model.graph import Graph, split
from ckptcodec.model.nodes import Node, Value, upstream
from ckptcodec.model.sources import PIPELINES, PLACEHOLDERS
from ckptcodec.model.tracing import Tracer

_MAX_LISTED = 12
_MAX_COMPARED = 64  # ends, since each comparison is a pass over the graph
_UNNAMED = re.compile(
    r".*/(?:Identity|add|mul|Tanh|strided_slice|transpose|Tensor[A-Z]\w+?)(?:_[0-9]+)?"
)
# What these ops lead to is training, saving or logging.
_NOT_FORWARD = re.compile(
    r".*(?:Apply|Assign|Summary|Enqueue|Grad|BackpropFilter|Save|Restore|Scatter(?:Add|Sub|Update)).*"
    r"|Assert|NoOp|Stack(?:Push|Pop).*|ControlTrigger|PrintV2|.*IsInitialized.*"
)
#: A forward loop is given the lists in which it notes what its gradient will need.
_TAKE_ACCUMULATORS = ("Merge", "While", "StatelessWhile")
_UPDATES = re.compile("Assign|Apply")
_GRADIENT = re.compile(r"(?:^|/)(?:gradients(?:_[0-9]+)?|gradient_tape)/|/grad_ys_[0-9]+$")
_LOSSES = re.compile(r".*CrossEntropy.*|InTopK.*|CTCLoss.*|L2Loss")
#: The ops that a loss or a metric starts with, before the labels come in.
_PRELUDE = {"Abs", "ArgMax", "Cast", "Exp", "Log", "Log1p", "LogSoftmax", "Maximum", "Minimum"}
_PRELUDE |= {"Neg", "Pow", "Rint", "Select", "Square", "SquaredDifference", "StopGradient", "Sub"}
_PRELUDE |= {
    "Greater",
    "GreaterEqual",
    "Less",
    "Equal",
    "NotEqual",
    "ZerosLike",
    "OnesLike",
    "Sum",
    "Sqrt",
}
_ARITHMETIC = ("Add", "Mul", "RealDiv", "Mean", "Max", "Slice")
_HINT = re.compile(r"(?i)output|pred|softmax|prob|logit")


class Flow:
    """Which nodes of a stored graph use which."""

    def __init__(self, graph: Graph) -> None:
        self.ops = {name: node.op for name, node in graph.nodes.items()}
        self.users = defaultdict(list)
        for name, node in graph.nodes.items():
            for each in node.input:
                if each[:1] != "^":
                    self.users[split(each)[0]].append(name)

    def downstream(self, start: Iterable[str], until: Container[str] = ()) -> set[str]:
        """These nodes and all that depend on them, short of any whose op is in ``until``."""
        waiting = list(start)
        seen = set(waiting)
        for name in waiting:
            for user in self.users.get(name, ()):
                if user not in seen and self.ops[user] not in until:
                    seen.add(user)
                    waiting.append(user)
        return seen


def likely_outputs(flow: Flow, tracer: Tracer) -> dict[str, Value]:
    """By name, the best first."""
    ends, unlisted = _ends(flow)
    values = {name: tracer.value_of(name) for name in ends}
    # A conditional also gives out what its gradient would need.
    values = {k: v for k, v in values.items() if not (v.node.fault and "/Identity_" in k)}
    parts = _Parts(upstream(values.values()))
    names: dict[Value, str] = {}
    for name, value in values.items():
        if value.node not in parts.of_loss and name not in unlisted:
            names.setdefault(value, name)
    names = {
        value: name for value, name in names.items() if not parts.is_a_stray(value, name, names)
    }
    is_end = set(names)
    # TF1 takes the softmax of a matrix, and then gives it the shape of the logits.
    softmaxes = [
        v for end in names if end.op == "Reshape" for v in end.node.inputs if v.op == "Softmax"
    ]
    generated = dict.fromkeys(parts.generated())
    for value in (*parts.before_the_loss(), *softmaxes, *generated, *parts.predictions()):
        names.setdefault(value, value.node.name)

    def rank(value: Value) -> tuple[Any, ...]:
        is_hinted = bool(_HINT.search(names[value]))
        return value not in generated, -parts.depth[value.node], not is_hinted, value not in is_end

    found = (
        v for v in names if parts.inputs[v.node] and (parts.depth[v.node] or not parts.has_weights)
    )
    return {names[value]: value for value in sorted(found, key=rank)[:_MAX_LISTED]}


class _Parts:
    """Which nodes are the network's, and which are of a loss or a metric."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        #: For each node, the inputs that it depends on, as bits; and the layers before it.
        self.inputs: dict[Node, int] = {}
        self.depth: dict[Node, int] = {}
        examples = bits = 0
        for node in nodes:
            mask = depth = 0
            for each in node.inputs:
                mask, depth = mask | self.inputs[each.node], max(depth, self.depth[each.node])
            if node.op == "Input" and node.outputs[0].shape != ():
                mask, bits = 1 << min(bits, 256), bits + 1
            has_weights = _has_weights(node)
            examples |= mask if has_weights and _is_layer(node) else 0
            self.inputs[node], self.depth[node] = mask, depth + (has_weights and bool(mask))
        self.has_weights = any(self.depth.values())
        self.of_loss: set[Node] = set()
        for node in nodes:
            follows = any(v.node in self.of_loss and self.depth[v.node] for v in node.inputs)
            has_labels = self.inputs[node] & ~(examples or -1)
            if (self.has_weights and _is_loss(node)) or follows or has_labels:
                self.of_loss.add(node)

    def before_the_loss(self) -> Iterator[Value]:
        """Not a hidden layer's output, though a penalty or a summary be taken of that."""
        layers = [
            n for n in self._nodes if n not in self.of_loss and _has_weights(n) and _is_layer(n)
        ]
        hidden = (
            set(upstream(each for node in layers for each in node.inputs)) if self.of_loss else ()
        )
        terms: set[Node] = set()  # the sums and products of what only a loss would compute
        for node in self._nodes if self.of_loss else ():
            is_made_of_one = node.op in _ARITHMETIC and any(v.node in terms for v in node.inputs)
            if node not in hidden and (
                node.op in _PRELUDE or (is_made_of_one and not _has_weights(node))
            ):
                terms.add(node)
        for node in filter(self.of_loss.__contains__, self._nodes):
            for each in (
                v for v in node.inputs if v.node not in self.of_loss and self.depth[v.node]
            ):
                found = _before_prelude(
                    each, terms, is_of_entropy=bool(_LOSSES.fullmatch(node.kind))
                )
                yield from (value for value in found if value.node not in hidden)

    def is_a_stray(self, end: Value, name: str, ends: Collection[Value]) -> bool:
        """A recurrent layer leaves unused nodes in its scope, on the way to a real output."""
        if len(ends) > _MAX_COMPARED or "/" not in name or not _UNNAMED.fullmatch(name):
            return False
        if all(self.depth[v.node] <= self.depth[end.node] for v in ends) and not self.of_loss:
            return False
        scope, own = name.partition("/")[0] + "/", {n for n in upstream([end]) if n.op == "Weight"}
        deeper = (v for v in ends if self.depth[v.node] > self.depth[end.node])
        later = upstream(
            [
                *deeper,
                *(
                    v
                    for n in self.of_loss
                    for v in n.inputs
                    if self.depth[v.node] > self.depth[end.node]
                ),
            ]
        )
        return own.issubset(later) and any(node.name.startswith(scope) for node in later)

    def predictions(self) -> Iterator[Value]:
        """An argmax that its author named as an output, though a metric uses it too."""
        named = (
            n for n in self._nodes if n.op == "ArgMax" and _HINT.search(n.name.rpartition("/")[2])
        )
        return (node.outputs[0] for node in named if node not in self.of_loss)

    def generated(self) -> Iterator[Value]:
        """A generator's output is used only by a discriminator.

        That either has a scope of its own, or has a first layer which also takes real examples.
        """
        nodes = [node for node in self._nodes if node not in self.of_loss]
        scopes = {node: node.name.partition("/")[0] for node in self._nodes}
        counts = Counter(scopes[node] for node in nodes if node.weights)
        for node in (node for node in nodes if counts[scopes[node]] > 1):
            for each in node.inputs:
                is_image = each.node.attrs.get("activation") in ("tanh", "sigmoid")
                if is_image and scopes[each.node] != scopes[node] and counts[scopes[each.node]] > 1:
                    yield each
        kernels = [(n.weights["kernel"], n.inputs[0]) for n in nodes if "kernel" in n.weights]
        real = {kernel: self.inputs[x.node] for kernel, x in kernels if not self.depth[x.node]}
        for kernel, x in kernels:
            if self.depth[x.node] and kernel in real and not real[kernel] & self.inputs[x.node]:
                yield x.node.inputs[0] if x.op == "Flatten" else x


def _ends(flow: Flow) -> tuple[list[str], set[str]]:
    """The nodes that depend on an input, are not of training, and that no other such node uses.

    The set has those of them that only a gradient or a scalar summary uses, such as a loss.
    """
    ops = flow.ops
    kinds = set(ops.values())

    def of_kind(*wanted: str) -> list[str]:
        return [name for name, op in ops.items() if op in wanted] if kinds & set(wanted) else []

    gradients = [n for n in ops if "grad" in n and _GRADIENT.search(n) and ops[n] != "Switch"]
    backward = flow.downstream(gradients, until=_TAKE_ACCUMULATORS)
    others = of_kind(*(op for op in kinds - {"StopGradient"} if _NOT_FORWARD.fullmatch(op)))
    unwanted = backward.union(others)
    sources = of_kind(*PLACEHOLDERS, *filter(PIPELINES.fullmatch, kinds))
    forward = flow.downstream(sources) - unwanted
    in_branches = flow.downstream(of_kind("Switch", "RefSwitch"), until=["Merge"])
    inner = flow.downstream(of_kind("Enter", "RefEnter"), until=["Exit"])
    inner |= in_branches - flow.downstream(of_kind("Exit"), until=["Merge"])
    ends = [
        name
        for name in ops
        if name in forward
        and name not in inner
        and ops[name] != "Exit"
        and forward.isdisjoint(users := flow.users.get(name, ()))
        and not any(_UPDATES.search(ops[user]) for user in users)
    ]
    uses = {name: flow.users.get(name, ()) for name in ends}
    return ends, {
        name
        for name, users in uses.items()
        if users and all(each in backward or ops[each] == "ScalarSummary" for each in users)
    }


def _has_weights(node: Node) -> bool:
    return bool(node.weights) or any(each.is_weight for each in node.inputs)


def _is_layer(node: Node) -> bool:
    return bool(node.weights) or node.op in ("While", "MatMul", "Einsum", "Gather")


def _is_loss(node: Node) -> bool:
    return bool(_LOSSES.fullmatch(node.kind)) or (
        node.op in ("Mean", "Sum") and node.outputs[0].shape == ()
    )


def _before_prelude(value: Value, terms: set[Node], *, is_of_entropy: bool) -> Iterator[Value]:
    """Back from the start of a loss, past such ops as the logarithm of a probability."""
    waiting, seen = [(value, False)], {value}
    for each, is_within in waiting:
        operands = [v for v in each.node.inputs if v.const is None and not v.is_weight]
        is_reshaped = is_of_entropy and each is value and each.op == "Reshape"
        is_scaled = is_within and each.op in _ARITHMETIC and len(operands) == 1
        if each.node in terms or is_reshaped or (is_scaled and not _has_weights(each.node)):
            waiting += ((v, True) for v in operands if v not in seen)
            seen.update(operands)
        else:
            yield each
