"""Which tensors of a training graph are likely to be the model's outputs.

Nothing in the graph marks them. But an output depends on the examples and on weights, and not on
the labels. Either nothing uses it, or the loss does. So the outputs are the ends of the forward
pass, and the tensors at which the loss begins.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator

from ckptcodec.model.graph import Graph, split
from ckptcodec.model.nodes import Node, Value, upstream
from ckptcodec.model.sources import PIPELINES, PLACEHOLDERS
from ckptcodec.model.tracing import Tracer

_MAX_LISTED = 12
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
_PRELUDE |= {"Greater", "GreaterEqual", "Less", "Equal", "ZerosLike", "OnesLike", "Sum", "Sqrt"}
_ARITHMETIC = ("Add", "Mul", "RealDiv", "Mean", "Max", "Slice")
_HINT = re.compile(r"(?i)output|predict|preds|softmax|prob|logit")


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
    ends = {name: tracer.value_of(name) for name in _ends(flow)}
    # A conditional also gives out what its gradient would need.
    ends = {k: v for k, v in ends.items() if not (v.node.fault and "/Identity_" in k)}
    nodes = upstream(ends.values())
    # For each node, the inputs and the weights that its values depend on, as bits and a count.
    inputs: dict[Node, int] = {}
    depth: dict[Node, int] = {}
    examples = bits = 0
    for node in nodes:
        sources = [each.node for each in node.inputs]
        mask = 0
        for source in sources:
            mask |= inputs[source]
        if node.op == "Input" and node.outputs[0].shape != ():
            mask, bits = 1 << min(bits, 256), bits + 1
        has_weights = bool(node.weights) or any(each.is_weight for each in node.inputs)
        examples |= mask if has_weights and not _is_loss(node) and _is_layer(node) else 0
        inputs[node] = mask
        depth[node] = max((depth[s] for s in sources), default=0) + (has_weights and bool(mask))
    examples = examples or -1
    has_weights = any(depth.values())

    of_loss: set[Node] = set()
    starts: list[Value] = []
    for node in nodes:
        follows = any(each.node in of_loss and depth[each.node] for each in node.inputs)
        if (has_weights and _is_loss(node)) or follows or inputs[node] & ~examples:
            of_loss.add(node)
            is_entropy = bool(_LOSSES.fullmatch(node.kind))
            forward = (
                each for each in node.inputs if each.node not in of_loss and depth[each.node]
            )
            starts += (found for each in forward for found in _before_prelude(each, is_entropy))

    names: dict[Value, str] = {}
    for name, value in ends.items():
        if value.node not in of_loss:
            names.setdefault(value, name)
    # TF1 takes the softmax of a matrix, and then gives it the shape of the logits.
    reshaped = [end.node.inputs[0] for end in names if end.op == "Reshape"]
    starts += (each for each in reshaped if each.op == "Softmax")
    for value in (*starts, *_between_networks(nodes, of_loss)):
        names.setdefault(value, value.node.name)
    found = [v for v in names if inputs[v.node] and (depth[v.node] or not has_weights)]
    is_end = set(ends.values())
    found.sort(key=lambda v: (-depth[v.node], not _HINT.search(names[v]), v not in is_end))
    return {names[value]: value for value in found[:_MAX_LISTED]}


def _ends(flow: Flow) -> list[str]:
    """The nodes that depend on an input, are not of training, and that no other such node uses."""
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
    return [
        name
        for name in ops
        if name in forward
        and name not in inner
        and ops[name] != "Exit"
        and forward.isdisjoint(users := flow.users.get(name, ()))
        and not any(_UPDATES.search(ops[user]) for user in users)
        and not (users and backward.issuperset(users))
    ]


def _is_layer(node: Node) -> bool:
    return bool(node.weights) or node.op in ("While", "MatMul", "Einsum", "Gather")


def _is_loss(node: Node) -> bool:
    return bool(_LOSSES.fullmatch(node.kind)) or (
        node.op in ("Mean", "Sum") and node.outputs[0].shape == ()
    )


def _before_prelude(value: Value, is_of_entropy: bool) -> Iterator[Value]:
    """Back from the start of a loss, past such ops as the logarithm of a probability."""
    waiting, seen = [(value, False)], {value}
    for each, is_within in waiting:
        operands = [v for v in each.node.inputs if v.const is None and not v.is_weight]
        has_weights = any(v.is_weight for v in each.node.inputs)
        is_reshaped = is_of_entropy and each is value and each.op == "Reshape"
        is_sum = each.op in _ARITHMETIC and not has_weights
        is_sum &= (is_within and len(operands) == 1) or any(v.op in _PRELUDE for v in operands)
        if each.op in _PRELUDE or is_reshaped or is_sum:
            waiting += ((v, True) for v in operands if v not in seen)
            seen.update(operands)
        else:
            yield each


def _between_networks(nodes: list[Node], of_loss: set[Node]) -> Iterator[Value]:
    """A generator's image is used only by a discriminator, which has a scope of its own."""
    scopes = {node: node.name.partition("/")[0] for node in nodes}
    counts = Counter(scopes[node] for node in nodes if node.weights)
    for node in (node for node in nodes if node not in of_loss and counts[scopes[node]] > 1):
        for each in node.inputs:
            is_image = each.node.attrs.get("activation") in ("tanh", "sigmoid")
            if is_image and scopes[each.node] != scopes[node] and counts[scopes[each.node]] > 1:
                yield each
