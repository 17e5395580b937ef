"""Finding the tensors that hold the same values, in any order of axes and at any precision."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Shape
from ckptcodec.engine import jobs
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import Meter
from ckptcodec.numerics import numbers
from ckptcodec.porting.layers.equality import HALVES, are_equal, rounded
from ckptcodec.tensors.lazy import LazyTensor

#: For each of the target's long axes, which of the source's it is.
Order: TypeAlias = tuple[int, ...]

_MAX_ORDERS = 720  # all those of six equal axes
#: From a kernel of TensorFlow's to a weight of PyTorch's, by rank.
_KERNEL_TO_WEIGHT = {2: (1, 0), 3: (2, 1, 0), 4: (3, 2, 0, 1), 5: (4, 3, 0, 1, 2)}
_PROBES = 64  # elements that are compared first, to rule out an order cheaply


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def lengths(shape: Shape) -> Shape:
    """Equal for the shapes that can be rearranged into each other."""
    return tuple(sorted(squeezed(shape)))


def orders(source: Shape, target: Shape) -> Iterator[Order]:
    """The one that moves the least comes first."""
    source, target = squeezed(source), squeezed(target)

    def completions(start: Order) -> Iterator[Order]:
        if len(start) == len(target):
            yield start
            return
        for axis, length in enumerate(source):
            if length == target[len(start)] and axis not in start:
                yield from completions((*start, axis))

    return itertools.islice(completions(()), _MAX_ORDERS)


def conventional(kernel: Shape, weight: Shape) -> Order | None:
    """The order that PyTorch's dense layers and convolutions have, if it fits."""
    full = _KERNEL_TO_WEIGHT.get(len(kernel), ())
    if len(full) > 2 and kernel[-1] == 1 and weight[1:2] == (1,):  # a depthwise convolution
        full = (full[1], full[0], *full[2:])
    if not full or tuple(kernel[axis] for axis in full) != weight:
        return None
    long = [axis for axis, length in enumerate(kernel) if length != 1]
    return tuple(long.index(axis) for axis in full if axis in long)


def inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def pattern(source: Shape, target: Shape, order: Order) -> str | None:
    """For einops. None if nothing changes."""

    def side(shape: Shape, axes: Iterator[int]) -> str:
        return " ".join("1" if length == 1 else letter(next(axes)) for length in shape)

    before, after = side(source, itertools.count()), side(target, iter(order))
    return None if before == after else f"{before} -> {after}".strip()


def letter(axis: int) -> str:
    return chr(ord("a") + axis) if axis < 26 else f"a{axis}"


class Rounding(NamedTuple):
    """The type that one side's values are rounded to before they are compared, if any."""

    source: DType | None = None
    target: DType | None = None

    def notes(self) -> list[str]:
        return [f"the {side} rounded to {to.name}" for side, to in self._asdict().items() if to]


class Fingerprint(NamedTuple):
    is_float: bool
    lengths: tuple[int, ...]
    #: The sum of a hash of each value, which no order changes.
    total: int
    is_constant: bool


class Candidates(NamedTuple):
    """Tensors that seem to be all equal."""

    sources: list[str]
    targets: list[str]
    rounding: Rounding
    is_constant: bool


class Side:
    def __init__(
        self, tensors: Mapping[str, LazyTensor], options: RunOptions | None = None
    ) -> None:
        self.tensors, self._options = tensors, options or RunOptions()
        self._prints: dict[tuple[str, DType | None], Fingerprint] = {}

    def take_prints(self, names: list[str], to: DType | None) -> None:
        sizes = [self.tensors[name].nbytes for name in names]
        found = jobs.run(partial(self._fingerprint, to), names, sizes, self._options)
        self._prints |= {(name, to): each for name, each in zip(names, found, strict=True)}

    def by_print(self, names: list[str], to: DType | None) -> dict[Fingerprint, list[str]]:
        """Less those that only the rounding makes constant, as then nothing is left to compare."""
        groups = defaultdict(list)
        for name in names:
            if self._prints[name, to].is_constant == self._prints[name, None].is_constant:
                groups[self._prints[name, to]].append(name)
        return groups

    def by_total(self, names: list[str], to: DType | None) -> dict[tuple[int, int], list[str]]:
        """By the sum of their hashes and their size. Those that are constant are left out."""
        if to:
            names = [name for name in names if self.tensors[name].dtype.kind == "float"]
        self.take_prints([n for n in names if (n, to) not in self._prints], to)
        groups = defaultdict(list)
        for name in names:
            if not (found := self._prints[name, to]).is_constant:
                groups[found.total, math.prod(found.lengths)].append(name)
        return dict(groups)

    def values(self, name: str, to: DType | None) -> Array:
        """Without the axes of length 1."""
        tensor = self.tensors[name]
        return rounded(tensor.read_all(), tensor.dtype, to).reshape(squeezed(tensor.shape))

    def _fingerprint(self, to: DType | None, name: str, threads: int, meter: Meter) -> Fingerprint:
        tensor = self.tensors[name]
        total, first, is_constant = 0, None, True
        for chunk in tensor.chunks(numbers.CHUNK_ELEMENTS):
            bits = _bits(rounded(chunk, tensor.dtype, to))
            first = bits[:1].copy() if first is None else first
            is_constant = is_constant and bool((bits == first).all())
            total += int(_mixed(bits).sum())
        is_float = tensor.dtype.kind in ("float", "complex")
        return Fingerprint(is_float, lengths(tensor.shape), total % 2**64, is_constant)


class Values:
    def __init__(self, source: Side, target: Side) -> None:
        self.source, self.target = source, target
        self._fruitful = {Rounding(): None}

    def candidates(self) -> list[Candidates]:
        """Each tensor is among one lot at most. Those that are equal as they are come first."""
        sources, targets = list(self.source.tensors), list(self.target.tensors)
        found: list[Candidates] = []
        for rounding in self._roundings():
            found += self._candidates(sources, targets, rounding)
            sources = sorted(set(sources).difference(*(lot.sources for lot in found)))
            targets = sorted(set(targets).difference(*(lot.targets for lot in found)))
        self._fruitful |= dict.fromkeys(lot.rounding for lot in found)
        return found

    def likely_roundings(self) -> list[Rounding]:
        """Those that have found candidates, and those that the two sides' types call for."""
        ours, theirs = (
            {tensor.dtype for tensor in side.tensors.values()}
            for side in (self.source, self.target)
        )
        called_for = (
            r for r in self._roundings() if r.source in theirs - ours or r.target in ours - theirs
        )
        return list(self._fruitful | dict.fromkeys(called_for))

    def order_of(self, source: str, target: str, rounding: Rounding) -> Order | None:
        """Compares the two in full. None if they differ after all."""
        old = self.source.values(source, rounding.source)
        new = self.target.values(target, rounding.target)
        if not new.size:
            return next(orders(old.shape, new.shape))
        probe = np.unravel_index(np.arange(_PROBES) * 2654435761 % new.size, new.shape or (1,))
        for order in orders(old.shape, new.shape):
            moved = old.transpose(order)
            is_hopeful = new.ndim < 2 or are_equal(moved[probe], new[probe])
            if is_hopeful and are_equal(moved, new):
                return order
        return None

    def _roundings(self) -> Iterator[Rounding]:
        yield Rounding()
        for field, other in (("source", self.target), ("target", self.source)):
            present = {tensor.dtype for tensor in other.tensors.values()}
            floats = (dtype for dtype in {*present, *HALVES} if dtype.kind == "float")
            for dtype in sorted(floats, key=lambda dtype: (-dtype.bits, dtype.name)):
                yield Rounding(**{field: dtype})

    def _candidates(
        self, sources: list[str], targets: list[str], rounding: Rounding
    ) -> Iterator[Candidates]:
        source, target = self.source, self.target
        sources = _worth_trying(source, sources, rounding.source, target, targets)
        targets = _worth_trying(target, targets, rounding.target, source, sources)
        for side, names, to in (
            (source, sources, rounding.source),
            (target, targets, rounding.target),
        ):
            if to or rounding == Rounding():
                side.take_prints(names, to)
        theirs = target.by_print(targets, rounding.target)
        for fingerprint, ours in source.by_print(sources, rounding.source).items():
            if fingerprint in theirs:
                lot = Candidates(ours, theirs[fingerprint], rounding, fingerprint.is_constant)
                is_plain = lot.is_constant or len(lot.sources) == len(lot.targets) == 1
                yield from [lot] if is_plain else self._told_apart(lot)

    def _told_apart(self, lot: Candidates) -> Iterator[Candidates]:
        """Masks and the like have the same values, but in other places."""
        groups: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for name in lot.sources:
            groups[_digest(self.source.values(name, lot.rounding.source))][0].append(name)
        for name in lot.targets:
            groups[_digest(self.target.values(name, lot.rounding.target))][1].append(name)
        for sources, targets in groups.values():
            if sources and targets:
                yield lot._replace(sources=sources, targets=targets)


def _worth_trying(
    side: Side, names: list[str], to: DType | None, other: Side, others: list[str]
) -> list[str]:
    """Those that have a shape's counterpart, and that the rounding could change."""
    present = {lengths(other.tensors[name].shape) for name in others}

    def is_worth_it(tensor: LazyTensor) -> bool:
        is_narrowed = to is None or (
            tensor.dtype.kind == "float" and tensor.dtype is not to and tensor.dtype.bits >= to.bits
        )
        return is_narrowed and lengths(tensor.shape) in present

    return [name for name in names if is_worth_it(side.tensors[name])]


def hashes(values: Array) -> Array:
    """Flat, with one for each element."""
    return _mixed(_bits(values))


def _mixed(bits: Array) -> Array:
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(29)
    return bits


def _bits(values: Array) -> Array:
    """Flat, and the same for equal numbers of any type: every zero and every NaN included."""
    with np.errstate(invalid="ignore"):
        wide = np.ascontiguousarray(numbers.widened(values)).reshape(-1).view(np.float64)
        wide += 0.0
    wide[np.isnan(wide)] = np.nan
    return wide.view(np.uint64)


def _digest(values: Array) -> bytes:
    """The same for any order of the axes, and otherwise as good as unique."""
    each = orders(values.shape, lengths(values.shape))
    return min(hashlib.blake2b(_bits(values.transpose(order)).data).digest() for order in each)
