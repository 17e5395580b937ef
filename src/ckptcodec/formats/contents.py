"""What a format's reader supplies: a list of tensors, and a way into each of their slices."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler
from ckptcodec.formats.catalog import Catalog, SmallReader
from ckptcodec.tensors.sets import KerasFacts
from ckptcodec.tensors.stored import HasDtypeAndShape, StoredTensor


class Contents:
    def __init__(
        self,
        tensors: Mapping[str, StoredTensor],
        *,
        audit: Callable[[ErrorHandler], None] = lambda on_error: None,
        unreadable_files: Sequence[CheckpointError] = (),
        metadata: Mapping[str, str] = MappingProxyType({}),
        keras: KerasFacts | None = None,
    ) -> None:
        """``tensors`` may be a ``dict``. A format that can have very many makes a ``Catalog``."""
        self.tensors = Catalog.of(tensors)
        #: Makes the checks of the files that reading their tensors does not.
        self.audit = audit
        #: Why some of the tensors can be listed but not read.
        self.unreadable_files = unreadable_files
        #: Text that goes with the tensors.
        self.metadata = metadata
        self.keras = keras


def merge(shards: Mapping[str, Contents], on_error: ErrorHandler) -> Contents:
    """The contents of shards, given by file. One tensor's slices may be spread among them."""
    if len(shards) == 1:
        return next(iter(shards.values()))

    def audit(on_error: ErrorHandler) -> None:
        for shard in shards.values():
            try:
                shard.audit(on_error)
            except CheckpointError as error:
                on_error(error)

    return Contents(
        _Shards({file: shard.tensors for file, shard in shards.items()}, on_error).catalog(),
        audit=audit,
        unreadable_files=[error for shard in shards.values() for error in shard.unreadable_files],
        metadata={key: text for shard in shards.values() for key, text in shard.metadata.items()},
    )


def agree(
    name: str,
    old: HasDtypeAndShape,
    new: HasDtypeAndShape,
    on_error: ErrorHandler,
    file: str | None = None,
) -> bool:
    """Whether two listings of one name can be slices of one tensor."""
    if (old.dtype.name, old.shape) == (new.dtype.name, new.shape):
        return True
    before, now = (f"{t.dtype.name} {list(t.shape)}" for t in (old, new))
    on_error(
        CorruptCheckpointError(f"listed as {before}, and here as {now}", file=file, tensor=name)
    )
    return False


class _Shards(SmallReader):
    """Its rows are the positions in each shard's catalog, one catalog after another."""

    def __init__(self, catalogs: Mapping[str, Catalog], on_error: ErrorHandler) -> None:
        self._files, self._catalogs = list(catalogs), list(catalogs.values())
        self._firsts = list(itertools.accumulate(map(len, self._catalogs), initial=0))
        self._on_error = on_error
        self._spread: dict[int, StoredTensor] = {}  # by the first of their rows

    def catalog(self) -> Catalog:
        rows: dict[str, int] = {}
        for row, name in enumerate(itertools.chain.from_iterable(self._catalogs)):
            if (first := rows.setdefault(name, row)) != row:
                self._join(name, first, row)
        layouts = [layout for catalog in self._catalogs for layout in catalog.layouts]
        kept = list(rows.values())
        return Catalog(list(rows), [layouts[row] for row in kept], self._tensor, self, kept)

    def gather(self, rows: Array, sizes: Array, out: memoryview, starts: Array) -> Array:
        is_done = np.zeros(len(rows), bool)
        for catalog, here, positions in self._by_shard(rows):
            is_done[here] = catalog.gather(positions, sizes[here], out, starts[here])
        if self._spread:
            is_done &= [row not in self._spread for row in rows.tolist()]
        return is_done

    def order(self, rows: Array) -> Array:
        parts = [
            here[catalog.order(positions)] for catalog, here, positions in self._by_shard(rows)
        ]
        return np.concatenate(parts) if parts else rows

    def read(self, row: int, size: int) -> bytes | None:
        shard, position = self._place(row)
        return None if row in self._spread else self._catalogs[shard].read(position, size)

    def _by_shard(self, rows: Array) -> Iterator[tuple[Catalog, Array, Array]]:
        """Each catalog, which of ``rows`` are in it, and their positions there."""
        shards = np.searchsorted(self._firsts, rows, side="right") - 1
        for shard in np.unique(shards).tolist():
            here = np.flatnonzero(shards == shard)
            yield self._catalogs[shard], here, rows[here] - self._firsts[shard]

    def _place(self, row: int) -> tuple[int, int]:
        shard = bisect_right(self._firsts, row) - 1
        return shard, row - self._firsts[shard]

    def _tensor(self, name: str, row: int) -> StoredTensor:
        shard, position = self._place(row)
        return self._spread.get(row) or self._catalogs[shard].at(position)

    def _join(self, name: str, first: int, row: int) -> None:
        old, new = self._tensor(name, first), self._tensor(name, row)
        if agree(name, old, new, self._on_error, self._files[self._place(row)[0]]):
            old.slices.extend(new.slices)
            self._spread[first] = old
