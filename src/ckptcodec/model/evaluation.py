"""Running a forward pass in NumPy, as at inference, to see what a port has to compute."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from ckptcodec.core import dtypes
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model import numpy_layers, numpy_ops, ops
from ckptcodec.model.nodes import LIST, Dim, Node, Value, upstream

#: The elements that one tensor may have, and all of them together, so that no run takes minutes.
MAX_ELEMENTS, _MAX_TOTAL = 1 << 27, 1 << 31
_MAX_ROUNDS = 10_000  # of all loops together
_OF_SIZES: dict[str, Callable[..., int]] = {"+": operator.add, "-": operator.sub, "min": min}
_OF_SIZES |= {"//": operator.floordiv, "%": operator.mod, "max": max}
_OF_SIZES |= {"*": lambda *sizes: math.prod(sizes)}


class NotComputableError(Exception):
    """Its text says what keeps a forward pass from being run."""


def evaluate(
    wanted: Collection[Value], inputs: Mapping[Value, Array], *, is_precise: bool = False
) -> Iterator[tuple[Value, Array]]:
    """Each wanted value with its array, as soon as that is known. No array is kept needlessly.

    ``inputs`` may also have values from the middle of the pass, which are then not computed.
    Floats are float32, whatever their stored type, or float64 if it ``is_precise``.
    """
    given, run = {each.node for each in inputs}, _Run(inputs, is_precise=is_precise)
    nodes = upstream(wanted, stop=given.__contains__)
    last_users = {value: node for node in nodes if node not in given for value in node.needs()}
    for node in nodes:
        run.compute(node)
        yield from ((each, run.arrays[each]) for each in node.outputs if each in wanted)
        for value in (*node.needs(), *node.outputs):
            if last_users.get(value, node) is node:
                run.arrays.pop(value, None)


def is_computable(node: Node) -> bool:
    """Not if it draws random numbers, or is known only by its name, as a Lambda is."""
    tables = numpy_layers.RULES, numpy_ops.RULES, ("Const", "Input", "Weight", "While")
    return not node.fault and any(node.op in each for each in tables)


class _Run:
    def __init__(self, inputs: Mapping[Value, Array], *, is_precise: bool) -> None:
        self._inputs, self._is_precise = inputs, is_precise
        #: A list of tensors is a tuple.
        self.arrays: dict[Value, Any] = {}
        self._elements = self._rounds = 0

    def compute(self, node: Node) -> None:
        if not is_computable(node):
            raise NotComputableError(f"its {node.kind} at {node.name!r} cannot be computed")
        try:
            self._count(node)
            with np.errstate(all="ignore"):
                found = self._results(node)
                for value, result in zip(node.outputs, found, strict=True):
                    self.arrays[value] = self._typed(result, value.dtype)
        except (*ops.MISFIT, MemoryError):
            message = f"its {node.kind} at {node.name!r} cannot be computed for a random input"
            raise NotComputableError(message) from None

    def _count(self, node: Node) -> None:
        """Before anything is allocated. A size that the result itself will tell counts as 1."""
        if node.outputs[0].is_weight:
            return
        sizes = self._plain(node.attrs.get("shape") or node.outputs[0].known_shape or ())
        elements = math.prod(abs(n or 1) for n in sizes)
        self._elements += elements
        if elements > MAX_ELEMENTS or self._elements > _MAX_TOTAL:
            raise NotComputableError("its tensors are too large")

    def _results(self, node: Node) -> Sequence[Any]:
        if (const := node.outputs[0].const) is not None:
            has_sizes = const.dtype == object
            return [np.reshape(self._plain([*const.flat]), const.shape) if has_sizes else const]
        if node.op == "Input" or node.outputs[0] in self._inputs:
            return [self._inputs[node.outputs[0]]]
        if node.op == "Weight":
            return [node.attrs["load"]()]
        given = [self.arrays[each] for each in node.inputs]
        if node.op == "While":
            return self._loop(node, given)
        settings = {key: self._plain(each) for key, each in node.attrs.items() if key != "dtype"}
        if layer := numpy_layers.RULES.get(node.op):
            weights = {role: self.arrays[each] for role, each in node.weights.items()}
            found = layer(Node(node.name, node.op, (), settings, node.weights), given, weights)
        else:
            found = numpy_ops.RULES[node.op](*given, **settings)
        return found if isinstance(found, list) else [found]

    def _loop(self, node: Node, given: list[Any]) -> list[Any]:
        attrs = node.attrs
        for_test = set(attrs["body"]).intersection(upstream([attrs["condition"]]))
        states = given[: len(attrs["carried"])]
        while self._rounds < _MAX_ROUNDS:
            self._rounds += 1
            self.arrays |= zip(attrs["carried"], states, strict=True)
            for each in (each for each in attrs["body"] if each in for_test):
                self.compute(each)
            if not self.arrays[attrs["condition"]]:
                return states
            for each in (each for each in attrs["body"] if each not in for_test):
                self.compute(each)
            states = [self.arrays[each] for each in attrs["results"]]
        raise NotComputableError(f"its loop at {node.name!r} does not end")

    def _plain(self, thing: Any) -> Any:
        """A setting, with a number for each size that only this run tells."""
        if isinstance(thing, slice):
            return slice(*self._plain((thing.start, thing.stop, thing.step)))
        if isinstance(thing, list | tuple):
            return tuple(map(self._plain, thing))
        if not isinstance(thing, Dim):
            return thing
        if thing.op not in ("axis", "item"):
            return _OF_SIZES[thing.op](*self._plain(thing.args))
        array, position = self.arrays[thing.args[0]], thing.args[1]
        if thing.op == "item":
            return int(array[position])
        if isinstance(array, tuple):
            items = [each for each in array if each is not None]
            return items[0].shape[position - 1] if position else len(array)
        return array.shape[position]

    def _typed(self, result: Any, dtype: str) -> Any:
        if dtype == LIST:
            return result
        if "float" in dtype:
            result = np.real(result)
            return np.asarray(result, np.float64 if self._is_precise else np.float32)
        return np.asarray(result).astype(dtypes.BY_NAME[dtype].numpy, copy=False)
