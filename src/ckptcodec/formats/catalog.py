"""The list of a file's tensors, kept as columns. A tensor's objects are made when it is wanted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Self

from ckptcodec.core import columns
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.tensors.batch import MAX_BYTES, Batch, batches_of, small_sizes
from ckptcodec.tensors.layout import Layout, layout_of
from ckptcodec.tensors.stored import StoredTensor

_ENDS_IN_A_PARTS_SLOT = re.compile(r"(.*[0-9])/[^/].*", re.DOTALL)
_IN_ORDER = 32  # fewer tensors cost less one by one than as a batch
_BYTES_OF_ARRAYS = 32 << 20  # at a time, so that an interrupt does not have to wait long
_MAX_AHEAD, _BYTES_AHEAD = 1024, 512 << 10


class SmallReader:
    """A format's short cuts to its small tensors, which go by the format's own row numbers.

    Either may pass over any tensor, and has to pass over a damaged one. That is then read in the
    usual way, which says what is wrong. The defaults pass over all.
    """

    def gather(self, rows: Array, sizes: Array, out: memoryview, starts: Array) -> Array:
        """Copy checked memory images to their ``starts``. Returns whether each was copied."""
        return np.zeros(len(rows), bool)

    def makes_arrays(self) -> bool:
        """Whether it has ``arrays``, which is faster than a batch for the tensors that it takes."""
        return False

    def arrays(
        self, rows: Array, layouts: list[Layout], sizes: Array, threads: int
    ) -> tuple[list[Array], Array]:
        """The checked arrays, and whether each has been read. ``rows`` are in their ``order``."""
        raise NotImplementedError

    def read(self, row: int, size: int) -> bytes | None:
        """One checked memory image."""
        return None

    def order(self, rows: Array) -> Array:
        """The positions in ``rows``, in the order in which the values are stored."""
        return np.arange(len(rows))


class Catalog(Mapping[str, StoredTensor]):
    """Its names are sorted, and a tensor's position is that of its name."""

    def __init__(
        self,
        names: list[str],
        layouts: list[Layout],
        make: Callable[[str, int], StoredTensor],
        small: SmallReader | None = None,
        rows: Sequence[int] | None = None,
        *,
        are_whole: bool = False,
    ) -> None:
        """``make`` takes a name and its row. By default, the rows are counted from 0."""
        rows = range(len(names)) if rows is None else rows
        if not isinstance(order := columns.sort_order(names), range):
            names, layouts = columns.pick(names, order), columns.pick(layouts, order)
            rows = [rows[position] for position in order]
        self.names, self.layouts = names, layouts
        self._rows = rows if isinstance(rows, range) else columns.column(rows)
        #: Whether each tensor is known to be one slice, without making it.
        self.are_whole = are_whole
        self._make, self._small = make, small or SmallReader()
        self._partitioned: dict[int, StoredTensor] = {}
        # For read_small: the arrays that nobody has been given yet, and the names in order so far.
        self._ahead: dict[str, Array] = {}
        self._next = self._streak = 0

    @classmethod
    def of(cls, tensors: Mapping[str, StoredTensor]) -> Self:
        if isinstance(tensors, cls):
            return tensors
        layouts = [layout_of(tensor.dtype, tensor.shape) for tensor in tensors.values()]
        return cls(list(tensors), layouts, lambda name, row: tensors[name])

    def __getitem__(self, name: str) -> StoredTensor:
        if (position := self._find(name)) < 0:
            raise KeyError(name)
        return self.at(position)

    def __contains__(self, name: object) -> bool:
        return self._find(name) >= 0

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def at(self, position: int) -> StoredTensor:
        if tensor := self._partitioned.get(position):
            return tensor
        tensor = self._make(self.names[position], self._rows[position])
        if tensor.slices and tensor.slices[0].region.shape != tensor.shape:
            tensor.is_partial = self._is_slot_of_a_part(tensor)
        if len(tensor.slices) > 1:  # it remembers how they lie
            self._partitioned[position] = tensor
        return tensor

    def layout(self, name: str) -> Layout:
        if (position := self._find(name)) < 0:
            raise KeyError(name)
        return self.layouts[position]

    def positions(self, names: list[str]) -> Sequence[int]:
        return columns.find_every(self.names, names)

    @cached_property
    def small_sizes(self) -> Array:
        return small_sizes(self.layouts)

    def read_batch(self, positions: Array) -> tuple[Batch, Array]:
        """Small tensors, and whether each has been read. See ``SmallReader``."""
        layouts = columns.pick(self.layouts, columns.from_array(positions))
        batch = Batch(layouts, sizes=self.small_sizes[positions])
        return batch, self.gather(positions, batch.sizes, batch.data, batch.starts)

    def read_arrays(self, positions: Array, threads: int = 1) -> tuple[list[Array], Array]:
        """The same as arrays, each of which owns its memory."""
        if not self._small.makes_arrays():
            batch, is_read = self.read_batch(positions)
            return batch.arrays(), is_read
        layouts = columns.pick(self.layouts, columns.from_array(positions))
        rows, sizes = self._rows_at(positions), self.small_sizes[positions]
        arrays, is_read = self._small.arrays(rows, layouts, sizes, threads)
        left = np.flatnonzero(~is_read)
        for some in (left[each] for each in self.batches(positions[left], MAX_BYTES)):
            batch, is_read[some] = self.read_batch(positions[some])
            columns.put(arrays, columns.from_array(some), batch.arrays())
        return arrays, is_read

    def batches(
        self, positions: Array, max_bytes: int, *, of_arrays: bool = False
    ) -> Iterator[Array]:
        """The indexes in ``positions`` of the small tensors, neighbours in the files together."""
        if of_arrays and self._small.makes_arrays():
            max_bytes = _BYTES_OF_ARRAYS
        indexes = np.flatnonzero(self.small_sizes[positions])
        indexes = indexes[self.order(positions[indexes])]
        runs = (
            each.positions for each in batches_of(self.small_sizes[positions[indexes]], max_bytes)
        )
        return (indexes[run[0] : run[-1] + 1] for run in runs)

    def read_small(self, name: str) -> Array | None:
        """One tensor, if there is a short cut to it.

        While the names come in order, the next tensors are read too, ever more of them at a time.
        """
        if (array := self._ahead.pop(name, None)) is not None:
            return array
        position = columns.find(self.names, name)
        if position < 0 or not (layout := self.layouts[position]).is_small:
            self._next += position == self._next
            return None
        count = self._streak = self._streak + 1 if position == self._next else 0
        self._next = position + 1
        if count >= _IN_ORDER and (ahead := self._read_ahead(position, count)):
            self._ahead = ahead
            return ahead.pop(name, None)
        image = self._small.read(self._rows[position], layout.nbytes)
        return np.ndarray(layout.shape, layout.dtype.numpy, image).copy() if image else None

    def _read_ahead(self, first: int, count: int) -> dict[str, Array]:
        """The small ones of up to ``count`` tensors, unless those are too few or unreadable."""
        sizes = self.small_sizes[first : first + min(count, _MAX_AHEAD)]
        positions = first + np.flatnonzero((sizes > 0) & (np.cumsum(sizes) <= _BYTES_AHEAD))
        self._streak = 0
        if len(positions) < _IN_ORDER // 2:
            return {}
        try:
            arrays, is_read = self.read_arrays(positions)
        except OSError:  # which may be a neighbour's
            return {}
        self._next, self._streak = int(positions[-1]) + 1, count + len(positions)
        found = zip(columns.pick(self.names, positions.tolist()), arrays, strict=True)
        return dict(compress(found, is_read.tolist()))

    # The methods of a SmallReader, by position.

    def gather(self, positions: Array, sizes: Array, out: memoryview, starts: Array) -> Array:
        return self._small.gather(self._rows_at(positions), sizes, out, starts)

    def read(self, position: int, size: int) -> bytes | None:
        return self._small.read(self._rows[position], size)

    def order(self, positions: Array) -> Array:
        return self._small.order(self._rows_at(positions))

    def _is_slot_of_a_part(self, slot: StoredTensor) -> bool:
        """An optimizer in a scope gives each part of a partitioned variable a slot of its own.

        TensorFlow names it VARIABLE/, then the end of "part_3/Adagrad" or more. It has the
        variable's whole shape, and only that part's slice.
        """
        if not (match := _ENDS_IN_A_PARTS_SLOT.fullmatch(slot.name)) or not slot.dtype.itemsize:
            return False
        own, rank = [part.region for part in slot.slices], len(slot.shape)
        for slash in re.finditer("/", match[1]):
            if (position := self._find(slot.name[: slash.start()])) >= 0:
                variable = self.at(position)
                regions = (part.region for part in variable.slices)
                parts = {Region(each.start[:rank], each.shape[:rank]) for each in regions}
                is_of_it = variable.shape[:rank] == slot.shape and variable.is_covered
                if is_of_it and len(set(own)) == len(own) and set(own) < parts:
                    return True
        return False

    def _find(self, name: object) -> int:
        return columns.find(self.names, name) if isinstance(name, str) else -1

    def _rows_at(self, positions: Array) -> Array:
        rows = self._rows
        found: Array = (
            positions + rows.start if isinstance(rows, range) else columns.as_array(rows)[positions]
        )
        return found
