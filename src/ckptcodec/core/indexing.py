"""NumPy's basic indexing, worked out without the array."""

from __future__ import annotations

import operator
from types import EllipsisType
from typing import NamedTuple, SupportsIndex, TypeAlias

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.core.regions import Region, Shape, window

_Item: TypeAlias = SupportsIndex | slice | EllipsisType | None
Index: TypeAlias = _Item | tuple[_Item, ...]


class Selection(NamedTuple):
    """The elements that an index picks from a tensor."""

    axes: tuple[range, ...]  # the positions along each of the tensor's dimensions, ascending
    backwards: tuple[bool, ...]  # whether the result has them in reverse
    shape: Shape  # of the result

    @classmethod
    def parse(cls, index: Index, shape: Shape) -> Selection:
        """Raises IndexError where NumPy would, and for fancy indexing."""
        axes: list[range] = []
        result: list[int] = []
        for item in _expand(index, len(shape)):
            if item is None:
                result.append(1)
                continue
            positions = range(shape[len(axes)])
            if isinstance(item, slice):
                axes.append(positions[item])
                result.append(len(axes[-1]))
            elif -len(positions) <= item < len(positions):
                axes.append(range(positions[item], positions[item] + 1))
            else:
                raise IndexError(
                    f"index {item} is out of bounds for axis {len(axes)} of shape {list(shape)}"
                )
        ascending = tuple(axis if axis.step > 0 else axis[::-1] for axis in axes)
        return cls(ascending, tuple(axis.step < 0 for axis in axes), tuple(result))

    @classmethod
    def of(cls, region: Region) -> Selection:
        axes = tuple(range(start, stop) for start, stop in region.bounds)
        return cls(axes, (False,) * len(axes), region.shape)

    @property
    def bounds(self) -> Region:
        """The smallest region around the selected elements, of which there must be some."""
        return Region.between((axis[0], axis[-1] + 1) for axis in self.axes)

    def in_tensor_order(self, result: Array) -> Array:
        """A view of ``result`` with one ascending axis for each of the tensor's."""
        return self._flip(result.reshape([len(axis) for axis in self.axes]))

    def view(self, values: Array, region: Region) -> Array:
        """The result as a view of the ``values`` of a ``region`` that has all of it."""
        match = self.match(region)
        assert match is not None
        return self._flip(window(values, match[0])).reshape(self.shape)

    def match(self, region: Region) -> tuple[tuple[slice, ...], tuple[slice, ...]] | None:
        """Where the selected elements are in ``region``, and where in ``in_tensor_order``."""
        source, target = [], []
        for axis, (start, stop) in zip(self.axes, region.bounds, strict=True):
            first = len(range(axis.start, start, axis.step))
            inside = range(axis.start, min(stop, axis.stop), axis.step)[first:]
            if not inside:
                return None
            source.append(slice(inside[0] - start, inside[-1] - start + 1, axis.step))
            target.append(slice(first, first + len(inside)))
        return tuple(source), tuple(target)

    def _flip(self, array: Array) -> Array:
        return window(array, (slice(None, None, -1 if flip else 1) for flip in self.backwards))


def _expand(index: Index, rank: int) -> list[int | slice | None]:
    """Spell out the ellipsis, so that every dimension has an integer or a slice."""
    given = list(index) if isinstance(index, tuple) else [index]
    ellipses = sum(item is ... for item in given)
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    used = sum(item is not None for item in given) - ellipses
    if used > rank:
        raise IndexError(f"too many indices: {used} for a tensor with {rank} dimensions")

    items: list[int | slice | None] = []
    for item in given if ellipses else [*given, ...]:
        if isinstance(item, EllipsisType):
            items += [slice(None)] * (rank - used)
        elif item is None or isinstance(item, slice):
            items.append(item)
        else:
            items.append(_integer(item))
    return items


def _integer(item: SupportsIndex) -> int:
    # To NumPy a boolean is a mask, though Python would take it for an integer.
    if not isinstance(item, bool) and getattr(item, "dtype", None) != "bool":
        try:
            return operator.index(item)
        except TypeError:
            pass
    raise IndexError(
        f"only integers, slices, None and ... can index a stored tensor, not {type(item).__name__}"
    )
