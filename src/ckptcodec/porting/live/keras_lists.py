"""Pairing a live model's layers with those of a file that lists its layers, and no connections.

Keras lists a chain of layers in its order. It lists parallel branches in an order that changes with
the operations that join them, so for those the order in which they were made has to agree.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from ckptcodec.core import folding
from ckptcodec.core.regions import Shape
from ckptcodec.porting.layers.partners import is_default_name, renumbered
from ckptcodec.porting.live.keras_flow import variables_of

Handle = TypeVar("Handle")

_NUMBER = re.compile(r"_([0-9]{1,9})$")
_ADVICE = "give the layers the names that they have in the checkpoint, or load it with rules"


class Listed(NamedTuple, Generic[Handle]):
    handle: Handle
    #: Of which one is its layer's name, as far as the file has names.
    names: set[str]
    shapes: list[Shape]
    #: Those of the layers inside it.
    inner_names: frozenset[str] = frozenset()


class Lists:
    """``is_series`` tells whether each of some live layers comes after the one before."""

    def __init__(self, is_series: Callable[[list[Any]], bool], *, by_position: bool) -> None:
        self._is_series, self._by_position = is_series, by_position
        #: By the ``id`` of a live layer: why it has no partner.
        self.unsettled: dict[int, str] = {}
        #: The live layers that only their position pairs, as their shapes differ.
        self.doubtful: list[Any] = []
        #: The ids of a subclassed model's layers, if the file lists its own in the order of use.
        self.unordered: set[int] = set()

    def pair(
        self,
        layers: Sequence[Any],
        stored: Sequence[Listed[Handle] | None],
        *,
        in_order: bool = True,
    ) -> list[tuple[Any, Handle]]:
        """A gap in ``stored`` is left by rules, which have then settled every position."""
        if self._by_position or None in stored:
            return [(a, b.handle) for a, b in zip(layers, stored, strict=False) if b]
        listed = [each for each in stored if each]
        chosen = self._by_own_names(layers, listed)
        groups: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for i in sorted(set(range(len(layers))) - chosen.keys()):
            groups[_signature(tuple(v.shape) for v in variables_of(layers[i]))][0].append(i)
        for i in sorted(set(range(len(listed))) - set(chosen.values())):
            groups[_signature(listed[i].shapes)][1].append(i)
        lone = {i for ours, theirs in groups.values() if not ours for i in theirs}
        by_order: list[int] = []
        for ours, theirs in groups.values():
            live = [layers[i] for i in ours]
            if not theirs and (len(live) == 1 or (in_order and self._is_series(live))):
                chosen |= {i: i for i in ours if i in lone}
                self.doubtful += [layers[i] for i in ours if i in lone]
            elif (
                why := ours and theirs and self._doubt(live, [listed[i] for i in theirs], in_order)
            ):
                self.unsettled |= dict.fromkeys(map(id, live), f"{why}; {_ADVICE}")
            else:
                chosen |= dict(zip(ours, theirs, strict=False))
                by_order += ours if ours[1:] and theirs else []
        positions = [chosen[i] for i in sorted(chosen)]
        if by_order and in_order and positions != sorted(positions) and self._is_series([*layers]):
            for i in by_order:
                del chosen[i]
                why = "the checkpoint has its layers in another order"
                self.unsettled[id(layers[i])] = f"{why}; {_ADVICE}"
        return [(layers[i], listed[j].handle) for i, j in sorted(chosen.items())]

    @staticmethod
    def _by_own_names(layers: Sequence[Any], listed: Sequence[Listed[Any]]) -> dict[int, int]:
        holders = defaultdict(list)
        for position, each in enumerate(listed):
            for name in each.names:
                holders[name].append(position)
        shifted = renumbered((layer.name for layer in layers), holders)
        return {
            position: holders[layer.name][0]
            for position, layer in enumerate(layers)
            if len(holders[layer.name]) == 1
            and not _has_default_name(layer)
            and layer.name not in shifted
        }

    def _doubt(self, live: list[Any], listed: list[Listed[Any]], in_order: bool) -> str | None:
        """Why layers whose weights fit each other cannot be paired in the order of their lists."""
        names = folding.listed(layer.name for layer in live)
        if len(live) != len(listed):
            return f"the checkpoint has {len(listed)} layers with the shapes of {names}"
        if len(live) > 1 and id(live[0]) in self.unordered:
            return f"the model is subclassed, so nothing tells in which order it calls {names}"
        if len(live) == 1 or (in_order and self._is_series(live)):
            return None
        ours, theirs = defaultdict(list), defaultdict(list)
        for layer, each in zip(live, listed, strict=True):
            first = _first_inside(layer)
            kind = _stem(first.name)
            found = [_number(n) for n in each.names | each.inner_names if _stem(n) == kind]
            if not found or not _has_default_name(first):
                return f"only the order of a list would tell apart the branches {names}"
            ours[kind].append(_number(first.name))
            theirs[kind].append(min(found))
        if any(_ranks(ours[kind]) != _ranks(theirs[kind]) for kind in ours):
            return f"the branches {names} were made in one order and are listed in another"
        return None


def _signature(shapes: Iterable[Shape]) -> Hashable:
    """The kernels' shapes, or else the vectors', and the number of weights."""
    shapes = list(shapes)
    kernels = sorted(shape for shape in shapes if len(shape) > 1)
    # A metric's vectors fit no kernel. cuDNN's bias is twice as long as its kernel is wide.
    lengths = {n * times for shape in kernels for n in shape for times in (1, 2)}
    count = sum(shape[-1] in lengths or not kernels for shape in shapes if shape)
    if len(kernels) % 3 == 0:  # a GRU's bias has two rows, unless it is cuDNN's
        for bias in [s for s in kernels if s[0] == 2 and (s[1] // 3, s[1]) in kernels]:
            if sum(shape[1] == bias[1] for shape in kernels) > 2:
                kernels.remove(bias)
    return tuple(kernels) or frozenset(filter(None, shapes)), count


def _has_default_name(layer: Any) -> bool:
    return is_default_name(layer.name, type(layer).__name__)


def _first_inside(layer: Any) -> Any:
    """A nested model's own name is seldom in its weights' names."""
    inner = [each for each in getattr(layer, "layers", ()) if each.weights]
    return _first_inside(inner[0]) if inner else layer


def _stem(name: str) -> str:
    return _NUMBER.sub("", name).replace("_", "")


def _number(name: str) -> int:
    return int(found[1]) if (found := _NUMBER.search(name)) else 0


def _ranks(numbers: list[int]) -> list[int]:
    return sorted(range(len(numbers)), key=numbers.__getitem__)
