"""What a graph says of its variables: their keys, which are trained, and whose slot each is.

A variable's key need not be its node's name. The graph's own Saver tells it: the key is whatever
that Saver restores into the variable.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ckptcodec.core import limits
from ckptcodec.core.regions import Shape
from ckptcodec.engine.object_graph import graph_of
from ckptcodec.errors import CheckpointError, CorruptCheckpointError
from ckptcodec.model.graph import CALLS, VARIABLES, Graph, attributes, by_name, split, strings_in
from ckptcodec.tensors.sets import TensorSet

if TYPE_CHECKING:
    from ckptcodec.proto.graph_pb2 import NodeDef

_READS = ("Identity", "ReadVariableOp", "RefSwitch", "Switch", "Cast", "Reshape")
_ASSIGNS = ("Assign", "AssignVariableOp")
_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")
_MAX_READS = 8  # in a row, on the way to a variable


class Restored(NamedTuple):
    key: str
    #: Of a part of a partitioned variable: the whole shape, and where the part lies in it.
    whole: Shape | None = None
    part: tuple[slice, ...] = ()


class GraphVariables:
    def __init__(self, graph: Graph, tensors: TensorSet) -> None:
        self._graph, self._tensors = graph, tensors
        #: Each restoring node, with its keys and its slices.
        self._lists: dict[int, tuple[NodeDef, list[list[str]]]] = {}
        self._of_tables: set[Restored] = set()  # is filled along with ``restored``

    @cached_property
    def restored(self) -> dict[str, Restored]:
        """By the name of each variable's node."""
        graph = self._graph
        if not (start := split(graph.message.saver_def.restore_op_name)[0]):
            stored = (name for name in self._tensors if name in graph.nodes)
            return {name: Restored(name) for name in stored if graph.nodes[name].op in VARIABLES}
        if start not in graph.nodes:
            raise graph.damaged(f"it lacks its node {start!r}")
        found: dict[str, Restored] = {}
        waiting, seen = [start], {start}
        while waiting:
            node = graph.nodes[waiting.pop()]
            found.update(self._restored_by(node, graph.nodes, {}, set()))
            after = (split(each)[0] for each in node.input if each.startswith("^"))
            waiting += (new := [name for name in after if name in graph.nodes and name not in seen])
            seen.update(new)
        return found

    @cached_property
    def trainable(self) -> set[str] | None:
        """Their keys. None if the graph does not say."""
        saved = self._graph.message.object_graph_def.nodes
        if saved and (objects := graph_of(self._tensors)):
            pairs = zip(saved, objects.nodes, strict=False)
            trained = (node for each, node in pairs if each.variable.trainable)
            return {attribute.checkpoint_key for node in trained for attribute in node.attributes}
        listed = self._graph.collection("trainable_variables")
        return {self.restored[n].key for n in listed if n in self.restored} if listed else None

    def optimizer_state(self) -> dict[str, str | None]:
        """By key: the weight that each slot is of, and None for an optimizer's own scalar."""
        found: dict[str, str | None] = {}
        for node in self._of_op["Apply"]:
            weight, *others = map(self._key_behind, node.input)
            shape = self._tensors[weight].shape if weight and weight in self._tensors else None
            for key in (key for key in others if key and key in self._tensors and key != weight):
                # The slots are the inputs that the op changes, and so takes without a read.
                is_slot = self._tensors[key].shape == shape and self._is_changed_by(node, key)
                if is_slot or not self._tensors[key].shape:
                    found[key] = weight if is_slot else None
        return {key: owner for key, owner in found.items() if key not in (self.trainable or ())}

    def averages(self) -> dict[str, str]:
        """By key, the variable that each follows, as in: average -= (average - weight) * rate."""
        found = {}
        for node in self._of_op["AssignSub"]:
            product = self._input(node, 1)
            for position in (0, 1) if product and product.op == "Mul" else ():
                difference = self._input(product, position)
                if difference and difference.op == "Sub" and len(difference.input) > 1:
                    average, weight = map(self._key_behind, difference.input[:2])
                    if average and weight and average == self._key_behind(node.input[0]) != weight:
                        found[average] = weight
        return found

    def faults(self) -> Iterator[CheckpointError]:
        """Why TensorFlow could not restore the graph's variables from these tensors."""
        file = str(self._graph.file)
        for name, (key, whole, _) in self.restored.items():
            stated, tensor = attributes(self._graph.nodes[name]), self._tensors.get(key)
            dtype, shape = stated.get("dtype"), whole or stated.get("shape")
            if tensor is None:
                message = "the graph needs this variable, which the checkpoint does not have"
            elif tensor.dtype.name != dtype or not self._fits(tensor.shape, shape):
                message = (
                    f"the graph needs {dtype} {list(shape or ())}, and the checkpoint has "
                    f"{tensor.dtype.name} {list(tensor.shape)}"
                )
            else:
                continue
            advice = "the graph and the weights are of different models, or one was edited"
            yield CorruptCheckpointError(
                message, file=file, tensor=key, kind="mismatched", advice=advice
            )
        for key in sorted({each.key for each in self._of_tables} - self._tensors.keys()):
            message = "the graph needs this part of a lookup table, which the checkpoint lacks"
            yield CorruptCheckpointError(message, file=file, tensor=key, kind="mismatched")

    def _fits(self, stored: Shape, stated: object) -> bool:
        """An old graph has the shape [] for a variable that was made with validate_shape=False."""
        is_old = self._graph.message.graph_def.versions.producer < 22
        if not isinstance(stated, tuple) or (is_old and not stated):
            return True
        sizes = zip(stored, stated, strict=False)
        return len(stored) == len(stated) and all(b in (a, None) for a, b in sizes)

    @cached_property
    def _of_op(self) -> dict[str, list[NodeDef]]:
        """The nodes that update variables."""
        ops = [(node.op, node) for node in self._graph.nodes.values()]
        kinds = {op for op, _ in ops}
        return {
            word: [node for op, node in ops if op in wanted and node.input]
            for word in ("Apply", "AssignSub")
            for wanted in [{op for op in kinds if word in op}]
        }

    def _is_changed_by(self, node: NodeDef, key: str) -> bool:
        direct = (self.restored.get(split(each)[0]) for each in node.input)
        return bool(self._tensors[key].shape) or any(each and each.key == key for each in direct)

    def _input(self, node: NodeDef | None, position: int) -> NodeDef | None:
        if node is None or position >= len(node.input):
            return None
        return self._graph.nodes.get(split(node.input[position])[0])

    def _key_behind(self, tensor: str) -> str | None:
        node = _behind(self._graph.nodes, tensor)[0]
        return found.key if (found := self.restored.get(node)) else None

    def _restored_by(
        self,
        node: NodeDef,
        nodes: Mapping[str, NodeDef],
        arguments: Mapping[str, str],
        called: set[str],
    ) -> Iterator[tuple[str, Restored]]:
        """``arguments`` has the variable's node for each argument of the function ``nodes``."""
        inputs = [arguments.get(name, name) for name, _ in map(split, node.input)]
        if node.op in CALLS and (name := attributes(node).get("f")) in self._graph.functions:
            if name not in called and len(called) < limits.MAX_CALL_DEPTH:
                called.add(name)
                function = self._graph.functions[name]
                names = (each.name for each in function.signature.input_arg)
                inner, given = by_name(function.node_def), dict(zip(names, inputs, strict=False))
                for each in function.node_def:
                    yield from self._restored_by(each, inner, given, called)
        elif node.op.startswith("LookupTableImport"):
            self._of_tables.update(filter(None, (self._source(nodes, t) for t in node.input[1:3])))
        elif node.op in _ASSIGNS and len(inputs) > 1:
            variable, found = self._graph.nodes.get(inputs[0]), self._source(nodes, node.input[1])
            if variable and variable.op in VARIABLES and found:
                yield variable.name, found

    def _source(self, nodes: Mapping[str, NodeDef], tensor: str) -> Restored | None:
        """What a tensor is in the checkpoint, if it is read from there."""
        source, port = _behind(nodes, tensor)
        if (restore := nodes.get(source)) is None or restore.op not in _RESTORES:
            return None
        if id(restore) not in self._lists:
            lists = [strings_in(nodes, each) for each in restore.input[1:3]]
            self._lists[id(restore)] = restore, [*lists, [], []]
        keys, slices, *_ = self._lists[id(restore)][1]
        return _restored(keys[port], "".join(slices[port : port + 1])) if keys[port:] else None


def _behind(nodes: Mapping[str, NodeDef], tensor: str) -> tuple[str, int]:
    """The output that a tensor is only a reading of."""
    name, port = split(tensor)
    for _ in range(_MAX_READS):
        if (node := nodes.get(name)) is None or node.op not in _READS or not node.input:
            break
        name, port = split(node.input[0])
    return name, port


def _restored(key: str, spelling: str) -> Restored:
    """A slice is spelt as in "10 4 0,5:-": the whole shape, and then each side's start and size."""
    *sizes, sides = spelling.split() or [""]
    try:
        extents = [[*map(int, side.split(","))] for side in sides.replace("-", "0,-1").split(":")]
        part = tuple(slice(start, None if n < 0 else start + n) for start, n in extents)
        return Restored(key, tuple(map(int, sizes)), part)
    except ValueError:
        return Restored(key)
