"""A network as its layers and the steps that connect them, in a form that any framework can give.

Two flows are compared layer by layer: each call of a layer has to be fed by the same steps, from
the partners of the same layers. Where a step is not understood, only what no such step could
make up for is compared: which layers feed a call, and the activations next to the layers.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from ckptcodec.model.layers import CELLS

_COMMUTATIVE = ("Add", "Mul", "Maximum", "Minimum")
_RISING = ("relu", "leaky_relu", "elu", "selu", "sigmoid", "tanh", "soft", "hard_sigmoid")
_ACTIVATIONS = (*_RISING, "gelu", "swish", "hard_swish", "mish")
_GATED = {"sigmoid": "swish", "hard_sigmoid": "hard_swish"}  # x times such a function of x
_MAXIMUM = re.compile(r"Max(?:Pooling)?\b")
_LAMBDA = "Lambda"
_MAX_SHOWN = 6  # steps in a message


@dataclass(eq=False)
class Layer:
    """A layer that has weights."""

    name: str
    #: Equal for the layers whose weights fit each other.
    shapes: Hashable
    #: Equal for the layers that are more alike than that.
    detail: Hashable = None
    #: The name that its author chose, unlike dense_3.
    own_name: str | None = None
    #: Without steps, what tells its place: its series, and its position in that.
    place: tuple[Hashable, Any] | None = None


@dataclass(eq=False)
class Step:
    #: Equal for the steps that compute the same, but for their ``settings``.
    op: str
    inputs: list[Step]
    layer: Layer | None = None
    is_known: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    #: If it is a * x + b for constants: a and b, which are NaN unless they are single numbers.
    scaling: tuple[float, float] | None = None

    @property
    def is_telling(self) -> bool:
        """Whether its op says where it is. A lone output's does, even if it is a guess."""
        return self.is_known or self.op == "output 0"

    @property
    def commutes(self) -> bool:
        return self.op in _COMMUTATIVE

    @property
    def is_activation(self) -> bool:
        return self.is_known and not self.layer and self.op.startswith(_ACTIVATIONS)


class Feed(NamedTuple):
    """What a step is given: all the steps since the previous layers."""

    digest: int
    steps: tuple[Step, ...]
    #: Whether all those steps are understood, and all those layers have partners.
    is_comparable: bool
    #: The numbers of those layers, and the inputs. None if one of them has no partner.
    origins: frozenset[Hashable] | None

    def scaled_like(self, other: Feed) -> bool:
        """Unless the constants surely differ: (a + b) / 2 is also a / 2 + b / 2."""
        sides = [[s.scaling for s in feed.steps if s.scaling] for feed in (self, other)]
        has_branches = any(step.inputs[1:] and not step.layer for step in self.steps)
        totals = []
        for side in sides:
            factor, offset = 1.0, 0.0
            for a, b in side:
                factor, offset = a * factor, a * offset + b
            totals.append((factor, offset))
        if all(sides) and (has_branches or any(math.isnan(a + b) for a, b in totals)):
            return True
        return all(
            math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-6) for a, b in zip(*totals, strict=True)
        )

    def __str__(self) -> str:
        names = [repr(s.layer.name) if s.layer else s.op for s in self.steps]
        return " -> ".join(["..."] * (len(names) > _MAX_SHOWN) + names[-_MAX_SHOWN:])


class Flow:
    """The steps are in an order in which to compute. Without any, only the layers are known."""

    #: Whether the order of an unknown step's inputs means the same in the flow it is paired with.
    #: Across frameworks it does not, since a product's operands may be swapped and transposed.
    is_literal = False

    def __init__(self, layers: Iterable[Layer] = ()) -> None:
        self.layers = list(layers)
        self.steps: list[Step] = []
        self.outputs: list[Step] = []
        self.named_outputs: dict[str, Step] = {}

    def add(
        self,
        op: str,
        inputs: Iterable[Step | None] = (),
        layer: Layer | None = None,
        *,
        is_known: bool = True,
        settings: Mapping[str, Any] | None = None,
    ) -> Step:
        """The usual spellings of one function all become the same steps."""
        step = Step(op, list(filter(None, inputs)), layer, is_known, dict(settings or {}))
        x = step.inputs[0] if len(step.inputs) == 1 and step.inputs[0].is_known else None
        if x and _MAXIMUM.match(op) and x.op.startswith(_RISING):
            pooled = self.add(op, x.inputs, is_known=is_known, settings=settings)
            return self.add(x.op, [pooled])
        if x and op == "leaky_relu":  # without a slope in its name, the slope is 1
            return x
        if x and op == x.op and op in ("Mean", "Max") and is_known:  # one axis after another
            return x
        for a, b in (
            (step.inputs, step.inputs[::-1]) if op == "Mul" and len(step.inputs) == 2 else ()
        ):
            if b.op in _GATED and b.inputs == [a]:
                return self.add(_GATED[b.op], [a])
        if step.commutes and not layer:  # (a + b) + c is a + b + c
            parts = (s.inputs if s.op == op and not s.layer else [s] for s in step.inputs)
            if len(flat := [each for part in parts for each in part]) <= len(self.steps):
                step.is_known &= all(s.is_known for s in step.inputs if s.op == op)
                step.inputs = flat
        self.steps.append(step)
        return step

    def scale(self, op: str, x: Step, constant: float, *, is_first: bool) -> Step:
        """``op`` is +, -, * or /. The constant is NaN if it is not a single number."""
        scalings = {"+": (1.0, constant), "*": (constant, 0.0)}
        scalings["-"] = (-1.0, constant) if is_first else (1.0, -constant)
        scalings |= {"/": (1 / constant, 0.0)} if constant and not is_first else {}
        operands = ["x", "constants" if math.isnan(constant) else spelt(constant)]
        step = self.add(f" {op} ".join(operands[:: -1 if is_first else 1]), [x], is_known=False)
        step.scaling = scalings.get(op)
        return step

    def pick(self, x: Step | None, index: Sequence[Any]) -> Step | None:
        """Indexing is passed over, unless it chooses among what has been concatenated."""
        if not x or x.op != "Concatenate":
            return x
        if any(isinstance(each, slice) and each != slice(None) for each in index):
            return self.add("a part", [x], is_known=False)
        is_of_cells = all(each.layer and each.op in CELLS for each in x.inputs)
        is_one_step = is_of_cells and int in map(type, index)
        return self.add("one step of both directions", [x]) if is_one_step else x

    def finish(
        self, outputs: Iterable[Step | None], names: Sequence[str], *, are_in_order: bool
    ) -> None:
        """Add the outputs, and forget the steps that lead to none."""
        outputs = list(outputs)
        is_placed = are_in_order or len(outputs) == 1
        self.outputs = [
            self.add(f"output {i}" if is_placed else "output", [each], is_known=are_in_order)
            for i, each in enumerate(outputs)
        ]
        if len(names) == len(outputs):
            self.named_outputs = dict(zip(names, self.outputs, strict=True))
        needed = set(self.outputs)
        for step in reversed(self.steps):
            needed.update(step.inputs if step in needed else ())
        self.steps = [step for step in self.steps if step in needed]

    @cached_property
    def calls(self) -> Mapping[Layer | None, list[Step]]:
        found = defaultdict(list)
        for step in self.steps:
            found[step.layer].append(step)
        return found

    @cached_property
    def users(self) -> Mapping[Step, list[tuple[Step, int]]]:
        """Each with the position of the input, which is 0 if the order does not matter."""
        found = defaultdict(list)
        for step in self.steps:
            for each, position in self.inputs_of(step):
                found[each].append((step, position))
        return found

    def inputs_of(self, step: Step) -> list[tuple[Step, int]]:
        """Each with its position, which is 0 if the order tells nothing."""
        is_ordered = not step.commutes and (step.is_known or self.is_literal)
        return [(each, i if is_ordered else 0) for i, each in enumerate(step.inputs)]

    def activation_after(self, step: Step) -> str | None:
        """If nothing else takes the step's result. A maximum may be between the two."""
        while len(users := self.users[step]) == 1:
            step = users[0][0]
            if not _MAXIMUM.match(step.op):
                return step.op if step.is_activation else None
        return None

    def in_series(self, layers: list[Layer]) -> list[Layer] | None:
        """In order, if each of the layers comes after the one before, and none is beside it."""
        if not self.steps:
            places = {layer.place: layer for layer in layers if layer.place}
            is_series = len(places) == len(layers) and len({each[0] for each in places}) == 1
            return [places[p] for p in sorted(places, key=lambda p: p[1])] if is_series else None
        bits = {layer: 1 << i for i, layer in enumerate(layers)}
        behind: dict[Step, int] = {}
        first: dict[Layer, int] = {}
        for step in self.steps:
            behind[step] = bits.get(step.layer, 0) if step.layer else 0
            for each in step.inputs:
                behind[step] |= behind[each]
            if step.layer and step.layer in bits:
                first.setdefault(step.layer, behind[step].bit_count())
        return list(first) if list(first.values()) == list(range(1, len(layers) + 1)) else None

    def feeds(self, numbers: Mapping[Layer, int]) -> tuple[dict[Step, Feed], dict[Step, Feed]]:
        """What each step is given, and what it gives. A layer and its partner have one number."""
        reached: dict[Step, frozenset[str]] = {}
        for step in self.steps:
            own = [step.op] if step.op.startswith("input") else []
            reached[step] = frozenset(own).union(*(reached[each] for each in step.inputs))
        given: dict[Step, Feed] = {}
        results: dict[Step, Feed] = {}
        for step in self.steps:
            parts = [results[each] for each in step.inputs]
            parts = sorted(parts, key=lambda part: part.digest) if step.commutes else parts
            sources = [part.origins for part in parts if part.origins is not None]
            if not parts and step.op.startswith("input "):
                sources = [frozenset([step.op])]
            is_traceable = len(sources) >= len(parts) and step.op != "input"
            given[step] = feed = Feed(
                hash(tuple(part.digest for part in parts)),
                tuple(dict.fromkeys(each for part in parts for each in part.steps)),
                bool(step.is_known or step.scaling) and all(part.is_comparable for part in parts),
                frozenset[Hashable]().union(*sources) if is_traceable else None,
            )
            if step.layer:
                is_comparable = step.is_known and step.layer in numbers
                digest = number = numbers.get(step.layer, -1)
                origins = frozenset([number]) if is_comparable else None
                # The calls of a shared layer differ in the model's inputs that they are for.
                if any(reached[each] != reached[step] for each in self.calls[step.layer]):
                    digest = hash((number, reached[step]))
                    is_comparable &= "input" not in reached[step]
                results[step] = Feed(digest, (step,), is_comparable, origins)
            else:
                digest = parts[0].digest if step.scaling else hash((step.op, feed.digest))
                results[step] = feed._replace(digest=digest, steps=(*feed.steps, step))
        return given, results


def align_outputs(ours: Flow, theirs: Flow) -> None:
    """If one side's outputs have no order, and both sides have the same names, pair by those."""
    names = sorted(ours.named_outputs)
    is_in_order = all(each.is_known for each in (*ours.outputs, *theirs.outputs))
    if names[1:] and names == sorted(theirs.named_outputs) and not is_in_order:
        for flow in (ours, theirs):
            flow.outputs = [flow.named_outputs[name] for name in names]
            for name, step in flow.named_outputs.items():
                step.op, step.is_known = f"output {name}", True


def differences(
    ours: Flow,
    theirs: Flow,
    pairs: Mapping[Layer, Layer],
    compare: Callable[[Step, Step], Iterable[str]],
) -> dict[str, str]:
    """By the names in ``theirs``, the model's flow: how it computes something else than ours.

    ``compare`` tells how the settings of two steps differ.
    """
    our_feeds, our_results = ours.feeds({layer: i for i, layer in enumerate(pairs)})
    their_feeds, their_results = theirs.feeds({layer: i for i, layer in enumerate(pairs.values())})
    seen: set[Step] = set()

    def are_unlike(old: Step, new: Step) -> bool:
        """Whether the inputs of two steps differ, whatever the unknown steps before them do."""
        if not (old.is_known and new.is_known) or len(old.inputs) != len(new.inputs):
            return False
        for a, b in zip(old.inputs, new.inputs, strict=True) if not old.commutes else ():
            first, second = our_results[a].origins, their_results[b].origins
            if first and second and first.isdisjoint(second):
                return True
            if a.op == b.op and not (a.layer or b.layer) and are_unlike(a, b):
                return True
        feeds = our_feeds[old], their_feeds[new]
        layers = [[step for step in feed.steps if step.layer] for feed in feeds]
        return _lacks_a_step(*feeds) or any(
            _are_two(ours.activation_after(a), theirs.activation_after(b))
            for a, b in product(*layers)
            if a.layer and pairs.get(a.layer) is b.layer and len(ours.calls[a.layer]) == 1
        )

    def of_calls(old: list[Step], new: list[Step]) -> Iterator[str]:
        feeds = [our_feeds[step] for step in old], [their_feeds[step] for step in new]
        # Scalings are part of many ways to spell an activation, as in relu6(x + 3) / 6.
        is_scaled = any(step.scaling for side in feeds for feed in side for step in feed.steps)
        is_respelt = is_scaled and {f.digest for f in feeds[0]} != {f.digest for f in feeds[1]}
        if is_respelt or not all(feed.is_comparable for side in feeds for feed in side):
            yield from compare(old[0], new[0])
            if len(old) == len(new) == 1 and are_unlike(old[0], new[0]):
                yield f"it is given {differ(our_feeds[old[0]], their_feeds[new[0]])}"
            return
        old, new = _distinct(old, our_feeds), _distinct(new, their_feeds)
        if len(old) != len(new):
            yield from compare(old[0], new[0])
            yield f"it has {differ(f'{len(old)} different inputs', len(new))}"
            return
        for a, b in zip(old, new, strict=True):
            yield from compare(a, b)
            first, second = our_feeds[a], their_feeds[b]
            steps = [[step for step in feed.steps if not step.scaling] for feed in (first, second)]
            if first.digest != second.digest or not first.scaled_like(second):
                ops = [[step.op for step in feed.steps] for feed in (first, second)]
                is_shared = any(len(ours.calls[s.layer]) > 1 for s in first.steps if s.layer)
                note = ", for other inputs of the model" * (is_shared and ops[0] == ops[1])
                yield f"it is given {differ(first, second)}{note}"
            elif len(steps[0]) == len(steps[1]):
                for x, y in zip(*steps, strict=True):
                    if not x.layer and x not in seen:
                        seen.add(x)
                        yield from (f"the {x.op} before it has {each}" for each in compare(x, y))

    calls = {b.name: (ours.calls[a], theirs.calls[b]) for a, b in pairs.items()}
    if len(ours.outputs) == len(theirs.outputs):
        calls |= {b.op: ([a], [b]) for a, b in zip(ours.outputs, theirs.outputs, strict=True)}
    found = {name: dict.fromkeys(of_calls(*both)) for name, both in calls.items() if all(both)}
    return {name: "; ".join(reasons) for name, reasons in found.items() if reasons}


def _are_two(a: str | None, b: str | None) -> bool:
    """Of activations. An unknown step may turn relu into relu6, so those two do not count."""
    return bool(a and b and not a.startswith(b) and not b.startswith(a))


def _lacks_a_step(ours: Feed, theirs: Feed) -> bool:
    """Of a stored feed with a Lambda: whether that or an activation is only on one side.

    Nothing tells what a Lambda computes, so any step that the other side has to spare may be it.
    """
    sides = [Counter(step.op for step in feed.steps if not step.layer) for feed in (ours, theirs)]
    if not sides[0][_LAMBDA]:
        return False
    activations = {step.op for step in (*ours.steps, *theirs.steps) if step.is_activation}
    scalings = {step.op for step in theirs.steps if step.scaling}
    lacking, spare = sides[0] - sides[1], sides[1] - sides[0]
    if not spare or not lacking:
        return _LAMBDA in lacking or not activations.isdisjoint(lacking + spare)
    return spare.keys() <= scalings and not activations.isdisjoint(lacking)


def _distinct(calls: list[Step], feeds: Mapping[Step, Feed]) -> list[Step]:
    """One for each different input, in an order that is the same on both sides."""
    firsts = {feeds[step].digest: step for step in reversed(calls)}
    return [firsts[digest] for digest in sorted(firsts)]


def differ(stored: object, live: object) -> str:
    return f"{stored} in the checkpoint but {live} in the model"


def spelt(value: Any) -> str:
    """A setting as text, which is the same for a number that has been through float32."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelt, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
