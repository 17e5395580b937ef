"""Where the records of a stream are. It has no index of its own, so it is walked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice

from ckptcodec.containers import stream
from ckptcodec.containers.record import Record
from ckptcodec.core import limits
from ckptcodec.core.columns import as_array, column
from ckptcodec.core.lazy_numpy import np
from ckptcodec.core.regions import show_extents
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, ErrorHandler, add_location
from ckptcodec.formats.common.raw_reader import RawReader
from ckptcodec.formats.common.table_file import RecordFile
from ckptcodec.formats.v3 import data
from ckptcodec.formats.v3.batch import Records
from ckptcodec.formats.v3.contents import Listing
from ckptcodec.storage.cursor import Checksum
from ckptcodec.storage.source import SMALL
from ckptcodec.wire import pieces, slice_keys, varint

_MAX_SMALL_RECORD = varint.MAX_SIZE * SMALL


class StreamIndex:
    """Each record is under the key that it would have in a table."""

    def __init__(
        self,
        file: RecordFile,
        listings: Mapping[str, Listing],
        verify: bool,
        on_error: ErrorHandler,
    ) -> None:
        self._source, self._verify = file.source, verify
        self._rows: dict[bytes, int] = {}
        self._offsets, self._sizes, self._checksums = column(), column(), column()
        self.truncation_error: CheckpointError | None = None
        try:
            self._walk(file, listings, on_error)
        except CorruptCheckpointError as error:
            if error.kind != "truncated":
                raise
            self.truncation_error = error

    def keys(self) -> list[bytes]:
        """In the order of the stream."""
        return list(self._rows)

    def find(self, key: bytes) -> Record | None:
        if (row := self._rows.get(key)) is None:
            return None
        start, size = self._offsets[row], self._sizes[row]
        checksum = Checksum(start, start + size, self._checksums[row]) if self._verify else None
        return Record(self._source, start, size, checksum)

    def find_small(self, keys: list[bytes]) -> Records:
        rows = np.array([self._rows.get(key, -1) for key in keys], np.int64)
        sizes = np.zeros_like(rows)
        sizes[rows >= 0] = as_array(self._sizes)[rows[rows >= 0]]
        sizes[sizes > _MAX_SMALL_RECORD] = 0
        starts, out, is_small = pieces.starts_of(sizes), bytearray(sizes.sum()), sizes > 0

        checksums = self._checksums if self._verify else None
        reader = RawReader({0: self._source}, self._offsets, self._sizes, checksums=checksums)
        wanted = rows[is_small], sizes[is_small], memoryview(out), starts[is_small]
        sizes[is_small] *= reader.gather(*wanted)
        return Records(out, column(starts.tobytes()), column(sizes.tobytes()))

    def _walk(
        self, file: RecordFile, listings: Mapping[str, Listing], on_error: ErrorHandler
    ) -> None:
        found: Iterator[Record] = stream.walk(
            file.source, after=file.first, verify=self._verify, on_error=on_error
        )
        listed = sum(len(listing.slices) for listing in listings.values())
        for record in islice(found, listed + limits.SPARE_RECORDS):
            try:
                self._add(record, listings)
            except CheckpointError as error:
                on_error(add_location(error, file=file.source.name, offset=record.offset))
        if next(found, None):
            on_error(stream.too_many_records(file.source.name))

    def _add(self, record: Record, listings: Mapping[str, Listing]) -> None:
        name, extents = data.identify(record)
        listed = listings.get(name, Listing.NONE).as_listed(extents)
        if listed is None:
            record.check()  # it may be the name that is damaged
        key = slice_keys.encode(name.encode(), extents if listed is None else listed)
        if rival := self.find(key):
            record.check()
        self._rows[key] = len(self._offsets)
        self._offsets.append(record.offset)
        self._sizes.append(record.size)
        self._checksums.append(record.checksum.expected if record.checksum else 0)
        if rival:
            rival.check()
            raise CorruptCheckpointError(
                f"two records overlap: both hold slice {show_extents(extents)}",
                tensor=name,
                kind="coverage",
            )
