"""Following a stored graph back from its outputs, to make the forward pass.

Only what the outputs need is visited. Functions are inlined, training flags are taken as false,
and a branch that is then dead is cut. A chain may be far deeper than Python's stack, so each node
is worked out by a generator, which yields the name of each node that it needs first.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ckptcodec.core import limits
from ckptcodec.errors import InvalidArgumentError, LimitExceededError
from ckptcodec.model import loops, ops
from ckptcodec.model.graph import (
    CALLS,
    VARIABLES,
    Graph,
    attributes,
    by_name,
    split,
)
from ckptcodec.model.keras_config import Layer
from ckptcodec.model.keras_layers import dropout_of, training_of_batch_norm
from ckptcodec.model.nodes import Node, Value
from ckptcodec.model.sources import PIPELINES, PLACEHOLDERS, Sources
from ckptcodec.model.tensorflow_ops import IDENTITIES, ROWS, Call, translate
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from ckptcodec.proto.graph_pb2 import NodeDef

#: The ops that are handled here, and not by a row of ``tensorflow_ops``.
STRUCTURE = (
    *(*CALLS, *PLACEHOLDERS, *VARIABLES, "Const", "Exit", "Merge", "Switch", "RefSwitch"),
    *("If", "StatelessIf", "While", "StatelessWhile"),
)

_OF_TRAINING = ("RandomUniform", "RandomStandardNormal", "SquaredDifference")
_WITHOUT_ATTRIBUTES = {*IDENTITIES, "Add", "AddV2", "Mul", "Sub", "Relu", "Tanh", "Sigmoid"}
_DROPOUT = re.compile("Dropout|SpatialDropout[123]D")
_BUSY: Any = object()

_Steps: TypeAlias = Generator[tuple["_Scope", str], Any, Any]


class _Branch(NamedTuple):
    """The side of a TF1 conditional that a tensor is on."""

    condition: Value
    side: int
    outer: _Branch | None
    depth: int


class _Scope:
    """The graph itself, or one call of a function."""

    def __init__(self, nodes: Mapping[str, NodeDef], prefix: str = "", depth: int = 0) -> None:
        self.nodes, self.prefix, self.depth = nodes, prefix, depth
        self.done: dict[str, Sequence[Value]] = {}
        self.branches: dict[str, _Branch | None] = {}
        self.conditions: dict[str, Value] = {}  # of each Switch
        self.exits: dict[str, Value] = {}  # by the Switch of each variable of a loop

    @cached_property
    def switches(self) -> dict[str, list[NodeDef]]:
        """By the node of their condition."""
        found = defaultdict(list)
        for node in self.nodes.values():
            if node.op in ("Switch", "RefSwitch") and len(node.input) > 1:
                found[split(node.input[1])[0]].append(node)
        return found

    def branch_of(self, tensor: str) -> _Branch | None:
        name, port = split(tensor)
        outer = self.branches.get(name)
        if name not in self.conditions:
            return outer
        return _Branch(self.conditions[name], port, outer, outer.depth + 1 if outer else 1)


class Tracer:
    """``given`` has the values of some tensors, by node and port: the inputs, and the feeds.

    A served graph has lost what only training needs, such as dropout. Keras's ``layers`` tell it.
    """

    def __init__(
        self,
        graph: Graph,
        tensors: TensorSet,
        given: Mapping[tuple[str, int], Value] | None = None,
        layers: Sequence[Layer] = (),
    ) -> None:
        self._graph, self._given = graph, given or {}
        self._layers = {each.name: each for each in layers if not each.is_custom}
        frozen = {w.key for each in layers for w in each.weights if not w.is_trainable}
        self.sources = Sources(graph, tensors, frozen)
        #: The outputs of each node of an inlined function, by its full name.
        self.inlined: dict[str, Sequence[Value]] = {}
        self._top = _Scope(graph.nodes)
        #: The flags that were first taken for inputs. A second pass has to be given them.
        self.late_flags: dict[str, Value] = {}
        #: The variables that a call of the model changes.
        self.assigned: set[Node] = set()
        self._trains: set[tuple[Value, int]] = set()
        self._training_ops = 0
        self._bodies: dict[str, dict[str, NodeDef]] = {}
        size = len(graph.nodes) + sum(len(each.node_def) for each in graph.functions.values())
        self._budget = limits.MAX_INLINING * size + limits.SPARE_NODES

    def value_of(self, tensor: str) -> Value:
        stack, sent = [self._tensor(self._top, tensor)], None
        while True:
            try:
                scope, name = stack[-1].send(sent)
            except StopIteration as end:
                stack.pop()
                if not stack:
                    return end.value  # type: ignore[no-any-return]
                sent = end.value
            else:
                stack.append(self._node(scope, name))
                sent = None

    @property
    def has_variables(self) -> bool:
        return any(node.op in VARIABLES for node in self._graph.nodes.values())

    def inner_value(self, name: str, port: int) -> Value:
        """Of a node in a function that has been inlined."""
        outputs = self.inlined.get(name, ())
        if found := self._given.get((name, port)) or next(iter(outputs[port:]), None):
            return found
        message = f"the tensor {name}:{port} is not there, or comes before the given inputs"
        raise InvalidArgumentError(message, file=str(self._graph.file))

    def last_of_layer(self, layer: str) -> str | None:
        """The inlined node that gives a Keras layer's output."""
        return self._last_by_scope.get(layer.rpartition("/")[2])

    def shape_of_layer(self, layer: str) -> Any:
        return (last := self.last_of_layer(layer)) and self.inlined[last][0].known_shape

    @cached_property
    def _last_by_scope(self) -> dict[str, str]:
        return {scope: name for name in self.inlined for scope in name.split("/")[:-1]}

    def idle_values(self, nodes: Iterable[Node]) -> dict[str, Any]:
        """By placeholder: the value that TensorFlow has to be fed to compute these nodes."""
        within = (each for node in nodes for each in (node, *node.attrs.get("body", ())))
        rates = [node.attrs["feed"] for node in within if node.attrs.get("feed")]
        found = (
            self.sources.fixed
            | dict(rates)
            | {
                name: each.const.tolist()
                for (name, _), each in self._given.items()
                if each.const is not None
            }
        )
        kinds = {name: self._graph.nodes[name].op for name in found if name in self._graph.nodes}
        return {name: found[name] for name, op in kinds.items() if op in PLACEHOLDERS}

    def _tensor(self, scope: _Scope, tensor: str) -> _Steps:
        name, port = split(tensor)
        given = self._given and self._given.get((scope.prefix + name, port))
        if given and (scope is self._top or scope.prefix + name not in self._graph.nodes):
            return given
        outputs = scope.done.get(name) or (yield scope, name)
        if outputs is _BUSY:
            raise self._graph.damaged(f"its node {name!r} depends on itself, or is inside a loop")
        if port < len(outputs):
            return outputs[port]
        return ops.refused(
            f"{scope.prefix}{name}:{port}", outputs[0].node.kind, outputs[:1], _LATER
        )

    def _node(self, scope: _Scope, name: str) -> _Steps:
        if (node := scope.nodes.get(name)) is None:
            raise self._graph.damaged(f"it lacks its node {name!r}")
        if (budget := self._budget) < 0:
            message = "the graph's functions would be too many nodes when inlined"
            raise LimitExceededError(message, file=str(self._graph.file))
        self._budget, scope.done[name], op = budget - 1, _BUSY, node.op
        sources = [each for each in node.input if each[:1] != "^"]
        if op == "Exit":
            outputs = yield from self._exit(scope, node)
        else:
            inputs = []
            for each in () if op.startswith(("Queue", "Iterator")) else sources:
                inputs.append((yield from self._tensor(scope, each)))
            if scope.conditions or len(sources) < len(node.input):
                yield from self._note_branch(scope, node)
            attrs = {} if op in _WITHOUT_ATTRIBUTES else attributes(node)
            call = Call(scope.prefix + name, op, inputs, attrs)
            try:
                if op in ROWS:
                    outputs = self._plain(scope, name, call)
                else:
                    outputs = yield from self._structure(scope, node, call)
            except ops.MISFIT:
                outputs = []
        scope.done[name] = outputs or [ops.refused(scope.prefix + name, op, [], "it is malformed")]
        if scope is not self._top:
            self.inlined[scope.prefix + name] = scope.done[name]
        return scope.done[name]

    def _plain(self, scope: _Scope, name: str, call: Call) -> Sequence[Value]:
        is_batch_norm = call.op.startswith("FusedBatchNorm") and call.attrs.get("is_training", True)
        if call.op in _OF_TRAINING or is_batch_norm:
            self._training_ops += 1
            if branch := scope.branches.get(name):
                self._trains.add(branch[:2])
        layer = self._layers and self._layers.get(_scope_of(call.name))
        is_idle = call.op == "Identity" and call.inputs[0].op != "Dropout"
        if layer and is_idle and _DROPOUT.fullmatch(layer.kind):
            return [dropout_of(layer, call.name, call.inputs[0])]
        if layer and layer.kind == "BatchNormalization":
            (found, *_) = outputs = translate(call)
            if found.op == layer.kind:
                found.node.attrs = {**found.node.attrs, **training_of_batch_norm(layer)}
            return outputs
        return translate(call)

    def _structure(self, scope: _Scope, node: NodeDef, call: Call) -> _Steps:
        match call.op:
            case "Const":
                return [self.sources.constant(call, is_top=scope is self._top)]
            case "Switch" | "RefSwitch":
                scope.conditions[node.name] = call.inputs[1]
                return [call.inputs[0]] * 2
            case "Merge":
                return [self._merge(scope, node, call)]
            case "If" | "StatelessIf":
                return (yield from self._conditional(scope, call))
            case "While" | "StatelessWhile":
                return (yield from self._while(scope, call))
            case op if op in VARIABLES:
                return [self.sources.variable(node.name, call)]
            case op if op in PLACEHOLDERS:
                return [self.sources.placeholder(node, call)]
            case op if PIPELINES.fullmatch(op):
                return self.sources.examples(scope.nodes, node, call)
            case op if op in CALLS or op in self._graph.functions:
                name = call.attrs["f"] if op in CALLS else op
                self._note_assignments(name, call.inputs)
                return (yield from self._call(scope, call, name, call.inputs))
        return translate(call)

    def _note_branch(self, scope: _Scope, node: NodeDef) -> _Steps:
        """A constant is put on a side by a control input, from an Identity of the Switch."""
        branches: list[_Branch] = []
        for each in node.input:
            if each[:1] == "^":
                pivot = scope.nodes.get(each[1:])
                before = pivot and pivot.input and scope.nodes.get(split(pivot.input[0])[0])
                if not (pivot and before and (pivot.op, before.op) == ("Identity", "Switch")):
                    continue
                yield from self._tensor(scope, each[1:])
            branches += filter(None, [scope.branch_of(each)])
        scope.branches[node.name] = max(branches, key=lambda each: each.depth, default=None)

    def _merge(self, scope: _Scope, node: NodeDef, call: Call) -> Value:
        branches = [scope.branch_of(each) for each in node.input if each[:1] != "^"]
        sides = {b.side: v for b, v in zip(branches, call.inputs, strict=True) if b}
        branch = next(filter(None, branches), None)
        if branch is None:
            raise ValueError
        scope.branches[node.name] = branch.outer
        trains = [(branch.condition, side) in self._trains for side in (0, 1)]
        return self._choose(call, branch.condition, sides[0], sides[1], trains)

    def _conditional(self, scope: _Scope, call: Call) -> _Steps:
        sides, trains = [], []
        for name in ("else_branch", "then_branch"):
            before = self._training_ops
            sides.append((yield from self._call(scope, call, call.attrs[name], call.inputs[1:])))
            trains.append(self._training_ops > before)
        pairs = zip(*sides, strict=True)
        return [self._choose(call, call.inputs[0], a, b, trains) for a, b in pairs]

    def _choose(self, call: Call, flag: Value, no: Value, yes: Value, trains: list[bool]) -> Value:
        """A flag of any name is for training if only one side has noise or batch statistics."""
        if no.is_weight != yes.is_weight and (yes if no.is_weight else no).op == "Squeeze":
            trains = [not no.is_weight, not yes.is_weight]  # a batch's mean, or the moving one
        if flag.op == "LogicalNot":
            return self._choose(call, flag.node.inputs[0], yes, no, trains[::-1])
        if flag.op == "Input" and trains[0] != trains[1]:
            flag = self.late_flags.setdefault(flag.node.name, ops.constant(trains[0], "bool"))
        if no is yes or not isinstance(flag.number, int):
            return no if no is yes else ops.node(call.name, "If", [yes, no, flag])
        live, dead = (yes, no) if flag.number else (no, yes)
        if dead.op != "Dropout" or dead.node.inputs[0] is not live:
            return live
        return ops.node(dead.node.name, "Dropout", [live], {**dead.node.attrs, "always": False})

    def _call(self, scope: _Scope, call: Call, name: str, arguments: Sequence[Value]) -> _Steps:
        if name not in self._graph.functions:
            raise self._graph.damaged(f"it lacks its function {name!r}")
        if scope.depth >= limits.MAX_CALL_DEPTH:
            message = f"the graph's functions call each other over {scope.depth} deep"
            raise LimitExceededError(message, file=str(self._graph.file))
        function, place = self._graph.functions[name], call.name.rpartition("/")[0]
        is_a_mere_call = "PartitionedCall" in call.name.rpartition("/")[2]
        prefix = (place and f"{place}/") if is_a_mere_call else f"{call.name}/"
        inner = _Scope(self._body(name), prefix, scope.depth + 1)
        for argument, value in zip(function.signature.input_arg, arguments, strict=True):
            inner.done[argument.name] = [value]
        results = []
        for each in function.signature.output_arg:
            results.append((yield from self._tensor(inner, function.ret.get(each.name, ""))))
        return results

    def _body(self, function: str) -> dict[str, NodeDef]:
        if function not in self._bodies:
            self._bodies[function] = by_name(self._graph.functions[function].node_def)
        return self._bodies[function]

    def _note_assignments(self, name: str, arguments: Sequence[Value]) -> None:
        if function := self._graph.functions.get(name):
            given = dict(
                zip((a.name for a in function.signature.input_arg), arguments, strict=True)
            )
            changed = (node.input[0] for node in function.node_def if node.op.startswith("Assign"))
            self.assigned.update(given[each].node for each in changed if each in given)

    def _while(self, scope: _Scope, call: Call) -> _Steps:
        """An argument that the body only hands back, such as a weight, is not carried."""
        function, values = self._graph.functions[call.attrs["body"]], list(call.inputs)
        nodes, changing = self._body(call.attrs["body"]), []
        pairs = zip(function.signature.input_arg, function.signature.output_arg, strict=True)
        for position, (argument, result) in enumerate(pairs):
            source = split(function.ret.get(result.name, ""))[0]
            for _ in range(limits.MAX_CALL_DEPTH):
                if source in nodes and nodes[source].op == "Identity":
                    source = split(nodes[source].input[0])[0]
            is_for_gradients = (
                values[position].node.kind == "EmptyTensorList"
            )  # and is refused if used
            if source != argument.name and not is_for_gradients:
                changing.append(position)
                values[position] = loops.carry(call.name, values[position])
        (condition,) = yield from self._call(scope, call, call.attrs["cond"], values)
        results = yield from self._call(scope, call, call.attrs["body"], values)
        starts, carried, steps = (
            [each[i] for i in changing] for each in (call.inputs, values, results)
        )
        last = loops.loop(call.name, starts, carried, condition, steps)
        return [last[changing.index(i)] if i in changing else each for i, each in enumerate(values)]

    def _exit(self, scope: _Scope, node: NodeDef) -> _Steps:
        """In TF1, a loop's variable goes through Enter, Merge, Switch, the body, NextIteration."""
        try:
            switch = scope.nodes[split(node.input[0])[0]]
            condition = split(switch.input[1])[0]
            switches = [s for s in scope.switches[condition] if "gradients" not in s.name]
            merges = [scope.nodes[split(each.input[0])[0]] for each in switches]
            ends = [(merge.input[0], merge.input[1]) for merge in merges]
            place = switches.index(switch)
        except ops.MISFIT:
            return []
        if switch.name not in scope.exits:
            name, starts, results = scope.prefix + condition.rpartition("/")[0], [], []
            for enter, _ in ends:
                starts.append((yield from self._tensor(scope, enter)))
            carried = [loops.carry(name, start) for start in starts]
            for each, merge, value in zip(switches, merges, carried, strict=True):
                scope.done[each.name] = scope.done[merge.name] = [value, value]
            goes_on = yield from self._tensor(scope, condition)
            for _, next_round in ends:
                results.append((yield from self._tensor(scope, next_round)))
            last = loops.loop(name, starts, carried, goes_on, results)
            scope.exits |= {each.name: value for each, value in zip(switches, last, strict=True)}
        scope.branches[node.name] = scope.branch_of(ends[place][0])
        return [scope.exits[switch.name]]


_LATER = "only the first output of this op is supported"


def _scope_of(name: str) -> str:
    """The layer that a node would be of. tf.nn.batch_normalization adds a scope of its own."""
    return name.rpartition("/")[0].removesuffix("/batchnorm").rpartition("/")[2]
