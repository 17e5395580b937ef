"""Reading many small tensors of a v3 file, by taking their records apart as columns."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

from ckptcodec.containers.block import MAX_KEY_GROWTH
from ckptcodec.containers.table import Table
from ckptcodec.core import columns, parallel
from ckptcodec.core.columns import Column, as_array
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import CheckpointError
from ckptcodec.formats.catalog import SmallReader
from ckptcodec.formats.v3 import data, envelope
from ckptcodec.formats.v3.contents import Listing
from ckptcodec.metrics import hooks
from ckptcodec.storage.source import FileSource
from ckptcodec.tensors.batch import kinds_of
from ckptcodec.tensors.layout import Layout
from ckptcodec.wire import fields, lists, packed, pieces, small_arrays
from ckptcodec.wire.crc import Bytes
from ckptcodec.wire.fields import Field
from ckptcodec.wire.lists import Frame

#: The native reader is used only if it would read at most one block in this many a second time.
BLOCKS_FOR_EACH_READ_TWICE = 4

#: What is around a name in its record's key, and what is around it in the record itself.
Frames: TypeAlias = tuple[bytes, bytes, bytes, bytes]


class Records(NamedTuple):
    """Checked records in one buffer. One that is missing has the size 0."""

    data: Bytes
    offsets: Column
    sizes: Column


class FindRecords(Protocol):
    def __call__(self, keys: list[bytes]) -> Iterator[tuple[slice, Records]]:
        """Given ascending keys, the records of some runs of them."""


class RecordReader(SmallReader):
    """It takes only the record of a whole tensor, laid out as TensorFlow does it."""

    def __init__(
        self, names: list[str], listings: list[Listing], find: FindRecords, table: Table | None
    ) -> None:
        self._names, self._listings, self._find, self._table = names, listings, find, table

    def makes_arrays(self) -> bool:
        table = self._table
        is_local = table and isinstance(table.source, FileSource)
        return bool(table and is_local and small_arrays.can_read() and table.is_plain())

    def arrays(
        self, rows: Array, layouts: list[Layout], sizes: Array, threads: int
    ) -> tuple[list[Array], Array]:
        """Only of the tensors whose values are stored as their memory images.

        It leaves them all to ``gather``, which keeps blocks, if many blocks would be read twice:
        by the next call, or for the sake of a tensor that is stored in another way.
        """
        table, wanted = self._table, columns.from_array(rows)
        assert table is not None
        assert isinstance(table.source, FileSource)
        names, listings = columns.pick(self._names, wanted), columns.pick(self._listings, wanted)
        frames = lists.map_alike(_frames, lists.encoded_sizes(names), listings)
        order = columns.sort_order(names)
        order = order if all(frames) else [row for row in order if frames[row]]
        names, known = columns.pick(names, order), cast("list[Frames]", columns.pick(frames, order))
        blocks = table.places_for(_Keys(names, known))
        found: list[Any] = [None] * len(rows)
        is_done = np.zeros(len(rows), bool)
        read_twice = 2 + len(rows) - len(order)  # both end blocks, and one for each tensor left out
        if len(blocks) < BLOCKS_FOR_EACH_READ_TWICE * read_twice:
            return found, is_done
        kinds, size = kinds_of(columns.pick(layouts, order)), sum(each.size for each in blocks)
        options = MAX_KEY_GROWTH, table.verify, threads if size >= parallel.WORTH_A_THREAD else 1
        with suppress(CheckpointError):
            with table.source.descriptor(size) as file:
                read = small_arrays.read_records(kinds, file, known, names, blocks, *options)
            hooks.looked_up(False, times=len(blocks))
            hooks.looked_up(True, times=len(order) - len(blocks))
            columns.put(found, order, read[0])
            is_done[columns.to_array(order)] = read[1]
        return found, is_done

    def gather(self, rows: Array, sizes: Array, out: memoryview, starts: Array) -> Array:
        is_done, wanted = np.zeros(len(rows), bool), columns.from_array(rows)
        names, listings = columns.pick(self._names, wanted), columns.pick(self._listings, wanted)
        keys = keys_of(names, listings)
        order = columns.sort_order(keys)
        names, listings = columns.pick(names, order), columns.pick(listings, order)
        frames = lists.map_alike(_envelope, lists.encoded_sizes(names), listings)
        for run, records in self._find(columns.pick(keys, order)):
            chosen = columns.to_array(order[run])
            # Comparing a record with the usual bytes costs less than taking it apart.
            tails = out, starts[chosen], sizes[chosen]
            is_done[chosen] = are_usual = lists.unframe(frames[run], names[run], records, tails)
            if are_usual.all():
                continue
            listed = listings[run]
            tensors, is_match = _open(records, list(map(str.encode, names[run])), listed)
            for dtype, is_of_type in _by_type(listed).items():
                offsets, stored = _values(records.data, tensors, dtype)
                is_wanted = is_match & is_of_type & (stored > 0)
                some, place = (
                    chosen[is_wanted],
                    (records.data, offsets[is_wanted], stored[is_wanted]),
                )
                is_done[some] = _copy(*place, dtype, sizes[some], out, starts[some])
        return is_done


class _Keys(Sequence[bytes]):
    """Each is made only if a search looks at it."""

    def __init__(self, names: list[str], frames: list[Frames]) -> None:
        self._names, self._frames = names, frames

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, row: Any) -> Any:
        return self._names[row].encode().join(self._frames[row][:2])


def _frames(name_size: int, listing: Listing) -> Frames | None:
    around = _envelope(name_size, listing)
    return around and (*listing.key_frame, *around)


def _envelope(name_size: int, listing: Listing) -> Frame | None:
    """What TensorFlow puts before a whole tensor's values, if those are its memory image."""
    layout = listing.layout
    if listing.whole is None or not data.is_raw(layout.dtype):
        return None
    return envelope.encode(name_size, listing.slices[0][0], layout.dtype.field, layout.nbytes)


def keys_of(names: list[str], listings: list[Listing]) -> list[bytes]:
    """Right for whole tensors without a NUL in their names. Any other fails to match its record."""
    return lists.framed(lists.map_alike(operator.attrgetter("key_frame"), listings), names)


def are_plainly_listed(
    keys: list[bytes], records: Records, listings: Mapping[str, Listing]
) -> Array:
    """Whether each record is plainly that of a listed, whole tensor, and is under its key."""
    names = [key[1 : key.find(b"\0", 1)] for key in keys]
    texts = [name.decode(errors="replace") for name in names]
    found = [listings.get(name, Listing.NONE) for name in texts]
    is_plain = [
        name.isascii() and each.layout.is_small for name, each in zip(names, found, strict=True)
    ]
    is_listed: Array = _open(records, names, found)[1] & _equal(keys, keys_of(texts, found))
    return is_listed & is_plain


def _open(records: Records, names: list[bytes], listings: list[Listing]) -> tuple[Field, Array]:
    """Where each TensorProto is, and whether the record has the name and the slice expected."""
    (saved,), _ = fields.split(*records, envelope.RECORD_TAGS)
    (name, extents, tensor), _ = fields.split(records.data, *saved, envelope.SLICE_TAGS)
    is_match = _equal(pieces.cut(records.data, *name), names)
    wholes = lists.map_alike(operator.attrgetter("whole"), listings)
    is_match &= _equal(pieces.cut(records.data, *extents), wholes)
    return tensor, is_match & (as_array(tensor.sizes) > 0)


def _equal(found: list[bytes], wanted: list[bytes] | list[bytes | None]) -> Array:
    if found == wanted:
        return np.ones(len(found), bool)
    return np.fromiter(map(operator.eq, found, wanted), bool)


def _by_type(listings: list[Listing]) -> dict[DType, Array | bool]:
    dtypes = {each.layout.dtype for each in set(listings)}
    if len(dtypes) == 1:
        return {dtypes.pop(): True}
    return {dtype: np.array([each.layout.dtype is dtype for each in listings]) for dtype in dtypes}


def _values(buffer: Bytes, tensors: Field, dtype: DType) -> tuple[Array, Array]:
    (values,), _ = fields.split(buffer, *tensors, [envelope.tag_numbers()[dtype.field]])
    return as_array(values.values), as_array(values.sizes)


def _copy(
    buffer: Bytes,
    offsets: Array,
    lengths: Array,
    dtype: DType,
    sizes: Array,
    out: memoryview,
    starts: Array,
) -> Array | bool:
    """Stored values of ``lengths`` become memory images of ``sizes``. Returns whether each did."""
    if data.is_raw(dtype):
        is_copied: Array = pieces.gather(buffer, offsets, sizes, out, starts) & (lengths == sizes)
        return is_copied
    encoded = b"".join(pieces.cut(buffer, offsets, lengths))
    try:
        values = _decode(encoded, lengths, sizes // dtype.itemsize, dtype)
    except CheckpointError:
        return False
    return values is not None and pieces.gather(values, pieces.starts_of(sizes), sizes, out, starts)


def _decode(encoded: bytes, lengths: Array, counts: Array, dtype: DType) -> memoryview | None:
    """The varints of several tensors at once; None unless each has just as many as it should."""
    if not encoded or (counts > lengths).any():
        return None
    is_end, starts = np.frombuffer(encoded, np.uint8) < 0x80, pieces.starts_of(lengths)
    found = np.add.reduceat(is_end, starts, dtype=np.int64)
    if not (is_end[starts + lengths - 1].all() and np.array_equal(found, counts)):
        return None
    values = np.empty(counts.sum(), bool if dtype.kind == "bool" else f"u{dtype.itemsize}")
    packed.decode_into(encoded, values)
    if dtype.bits < 8:  # ml_dtypes keeps the unused bits clear, even of negative values
        values &= (1 << dtype.bits) - 1
    return values.view(np.uint8).data
