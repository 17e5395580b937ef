"""The ways in which one shape's axes can become another's, leaving aside those of length 1."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TypeAlias

from ckptcodec.core.regions import Shape

#: For each of the target's long axes, which of the source's it is.
Order: TypeAlias = tuple[int, ...]

_MAX_ORDERS = 720  # all those of six equal axes
#: From a kernel of TensorFlow's to a weight of PyTorch's, by rank.
_KERNEL_TO_WEIGHT = {2: (1, 0), 3: (2, 1, 0), 4: (3, 2, 0, 1), 5: (4, 3, 0, 1, 2)}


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
    if not full or tuple(kernel[axis] for axis in full) != weight:
        return None
    long = [axis for axis, length in enumerate(kernel) if length != 1]
    return tuple(long.index(axis) for axis in full if axis in long)


def inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def pattern(source: Shape, target: Shape, order: Order) -> str | None:
    """For einops. None if nothing changes."""

    def side(shape: Shape, axes: Iterator[int]) -> str:
        return " ".join("1" if length == 1 else _letter(next(axes)) for length in shape)

    before, after = side(source, itertools.count()), side(target, iter(order))
    return None if before == after else f"{before} -> {after}".strip()


def _letter(axis: int) -> str:
    return chr(ord("a") + axis) if axis < 26 else f"a{axis}"
