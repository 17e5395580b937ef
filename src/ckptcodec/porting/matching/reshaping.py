"""Proving that some tensors hold another's values, though they were reordered, split or joined.

A fingerprint is a sum over the elements. So it survives any reordering, and the fingerprints of a
tensor's parts add up to its own. It only finds candidates, which are then compared in full.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Shape
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.porting.layers.equality import are_equal
from ckptcodec.porting.layers.ports import Port
from ckptcodec.porting.matching import values
from ckptcodec.porting.matching.links import Links
from ckptcodec.porting.matching.values import Rounding, Side, Values

_BLOCKS = (2, 3, 4, 6, 8)
_MAX_ORDERS = 120
_MAX_WITHOUT_EQUALS = 32  # tensors
_Steps = dict[str, Any]


class Reshaper:
    def __init__(self, links: Links, found: Values) -> None:
        self._links, self._values = links, found

    def run(self, reserved: set[str], *, has_equals: bool) -> None:
        """``reserved`` are the sources that have their equals as they are.

        ``has_equals`` is whether any weight that is not constant has one.
        """
        links, sides = self._links, (self._values.source, self._values.target)
        for rounding in self._values.likely_roundings():
            if not (links.free_sources and links.free_targets):
                return
            ours = sides[0].by_total(sorted(links.free_sources.keys() - reserved), rounding.source)
            theirs = sides[1].by_total(list(links.free_targets), rounding.target)
            for shared in sorted(ours.keys() & theirs.keys()):
                if shared[1] > 2 and len(ours[shared]) == len(theirs[shared]) == 1:
                    self._add_whole(ours[shared][0], theirs[shared][0], rounding)
            # Looking for parts reads every tensor again, which a fresh model is not worth.
            if not has_equals and len(links.free_sources) > _MAX_WITHOUT_EQUALS:
                continue
            for is_split, parts in ((True, theirs), (False, ours)):
                for name in list(links.free_sources if is_split else links.free_targets):
                    self._add_parts(name, parts, rounding, is_split=is_split)

    def _add_whole(self, source: str, target: str, rounding: Rounding) -> None:
        old, new = self._arrays(source, target, rounding)
        for steps in _rearrangements(old, new):
            if self._add(Port((source,), (target,), steps), rounding):
                return

    def _arrays(self, source: str, target: str, rounding: Rounding) -> tuple[Array, Array]:
        old = self._values.source.values(source, rounding.source)
        new = self._values.target.values(target, rounding.target)
        shapes = self._links.sources[source].shape, self._links.targets[target].shape
        return old.reshape(shapes[0]), new.reshape(shapes[1])

    def _add_parts(
        self,
        name: str,
        parts: Mapping[tuple[int, int], list[str]],
        rounding: Rounding,
        *,
        is_split: bool,
    ) -> None:
        """``name`` is a source that may have been split, or a target that may have been joined."""
        sides = self._values.source, self._values.target
        whole, other = sides if is_split else sides[::-1]
        shape = whole.tensors[name].shape
        if not any(1 < size < math.prod(shape) for _, size in parts):
            return
        array = whole.values(name, rounding[not is_split]).reshape(shape)
        for axis, names in _tilings(array, parts):
            tensors = [other.tensors[each] for each in names]
            lengths = [math.prod(t.shape) * shape[axis] // array.size for t in tensors]
            piece = (*shape[:axis], lengths[0], *shape[axis + 1 :])
            for steps in _of_parts(axis, piece, tensors[0].shape, is_split=is_split):
                steps |= {"parts": lengths} if len(set(lengths)) > 1 else {}
                ends = ((name,), names) if is_split else (names, (name,))
                if self._add(Port(ends[0], ends[1], steps), rounding):
                    return

    def _add(self, port: Port, rounding: Rounding) -> bool:
        """If it makes its targets."""
        links, target = self._links, self._values.target
        with suppress(InvalidArgumentError):
            made = Side(port.made_of(links.sources))
            if links.is_free(port) and all(
                made.tensors[name].shape == links.targets[name].shape
                and are_equal(
                    made.values(name, rounding.source), target.values(name, rounding.target)
                )
                for name in port.targets
            ):
                links.add(port, "value", rounding.notes())
                return True
        return False


def _tilings(
    array: Array, parts: Mapping[tuple[int, int], list[str]]
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """An axis, and the tensors that have the values of one stretch of it after another."""
    hashes, sizes = values.hashes(array).reshape(array.shape), {size for _, size in parts}
    for axis, length in enumerate(array.shape):
        others = tuple(i for i in range(array.ndim) if i != axis)
        sums = [0, *np.cumsum(hashes.sum(others, np.uint64), dtype=np.uint64).tolist()]
        each, start, names = array.size // length, 0, list[str]()
        while start < length:
            stops = (start + size // each for size in sizes if size > 1 and not size % each)
            found = (
                (stop, name)
                for stop in sorted(stops)
                if stop <= length
                for name in parts.get(
                    ((sums[stop] - sums[start]) % 2**64, (stop - start) * each), ()
                )
                if name not in names
            )
            start, name = next(found, (length + 1, ""))
            names.append(name)
        if start == length and names[1:]:
            yield axis, tuple(names)


def _of_parts(axis: int, piece: Shape, part: Shape, *, is_split: bool) -> Iterator[_Steps]:
    """``piece`` is the first stretch of the whole, and ``part`` the tensor that has its values."""
    if piece[axis] == 1 or values.lengths(piece) != values.lengths(part):
        return
    long = [i for i, n in enumerate(piece) if n != 1].index(axis)
    in_part = [i for i, n in enumerate(part) if n != 1]
    for order in values.orders(piece, part):
        at = in_part[order.index(long)]
        if is_split:
            pattern, steps = values.pattern(piece, part, order), {"split": at}
        else:
            pattern, steps = values.pattern(part, piece, values.inverse(order)), {"concat": at}
        yield ({"rearrange": pattern} if pattern else {}) | steps


def _rearrangements(old: Array, new: Array) -> Iterator[_Steps]:
    """The steps that may make one array of the other, as far as some of their elements tell."""
    probe = np.arange(64) * 2654435761 % new.size
    wanted = new[np.unravel_index(probe, new.shape)]

    def fits(view: Array) -> bool:
        return are_equal(view[np.unravel_index(probe, view.shape)], wanted)

    for factors in _factorings(old.shape):
        lengths = [n for group in factors for n in group]
        for order in itertools.islice(itertools.permutations(range(len(lengths))), _MAX_ORDERS):
            steps = _as_steps(factors, order, new.shape)
            if steps is not None and fits(old.reshape(lengths).transpose(order)):
                yield steps
    if values.lengths(old.shape) == values.lengths(new.shape):
        yield from _by_blocks(old, new)


def _by_blocks(old: Array, new: Array) -> Iterator[_Steps]:
    """As the gates of a recurrent layer are reordered."""
    for order in values.orders(old.shape, new.shape):
        moved = old.squeeze().transpose(order).reshape(new.shape)
        pattern = values.pattern(old.shape, new.shape, order)
        for axis, count in itertools.product(range(new.ndim), _BLOCKS):
            if new.shape[axis] > count and not new.shape[axis] % count:
                places = defaultdict(list)
                for i, block in enumerate(np.split(moved, count, axis)):
                    places[int(values.hashes(block).sum())].append(i)
                totals = (int(values.hashes(each).sum()) for each in np.split(new, count, axis))
                blocks = [places[total].pop(0) for total in totals if places[total]]
                if len(blocks) == count and blocks != sorted(blocks):
                    reorder = {"reorder": {"axis": axis, "blocks": blocks}}
                    yield ({"rearrange": pattern} if pattern else {}) | reorder


def _factorings(old: Shape) -> Iterator[list[list[int]]]:
    """The lengths of each axis's parts: with no axis cut in two, and then with one."""
    whole = [[n] if n != 1 else [] for n in old]
    yield whole
    for axis, length in enumerate(old):
        for inner in (n for n in range(2, length // 2 + 1) if not length % n):
            yield [*whole[:axis], [length // inner, inner], *whole[axis + 1 :]]


def _as_steps(factors: list[list[int]], order: tuple[int, ...], shape: Shape) -> _Steps | None:
    """None unless the parts, in that order, make up the shape.

    A part may move to another axis only if the number of axes changes. Else it is the usual slip
    of a reshape where a transpose was needed.
    """
    lengths, names = [n for group in factors for n in group], iter(range(sum(map(len, factors))))
    before, left, after = [[next(names) for _ in group] for group in factors], list(order), []
    for length in shape:
        group: list[int] = []
        while left and math.prod(lengths[i] for i in group) < length:
            group.append(left.pop(0))
        if math.prod(lengths[i] for i in group) != length:
            return None
        after.append(group)

    old, new = ({frozenset(group) for group in each if group} for each in (before, after))
    if len(old) == len(new) and old != new:
        return None

    def side(groups: list[list[int]]) -> str:
        words = (" ".join(map(values.letter, group)) for group in groups)
        return " ".join(f"({each})" if " " in each else each or "1" for each in words)

    sizes = {values.letter(group[1]): lengths[group[1]] for group in before if group[1:]}
    if before == after:
        return {}
    return {"rearrange": f"{side(before)} -> {side(after)}"} | ({"sizes": sizes} if sizes else {})
