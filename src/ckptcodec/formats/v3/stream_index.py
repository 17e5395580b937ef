"""Opening a stream of records, perhaps compressed. It has no index of its own, so it is walked."""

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
from ckptcodec.formats.common.table_file import MIN_RECORD, RecordFile
from ckptcodec.formats.v3 import contents, data
from ckptcodec.formats.v3.batch import Records
from ckptcodec.formats.v3.contents import Listing
from ckptcodec.storage.cursor import Checksum
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.pipe import Pipe
from ckptcodec.storage.source import SMALL, Source, spooled
from ckptcodec.wire import pieces, slice_keys, varint
from ckptcodec.wire.crc import Bytes

_MAX_SMALL_RECORD = varint.MAX_SIZE * SMALL


def open_stream(
    source: Source, files: OpenFiles, *, verify: bool, on_error: ErrorHandler
) -> RecordFile:
    pipe = Pipe.from_source(source)
    if stream.unwrap(pipe) in (pipe, None):  # the latter if its first header is damaged
        return _open_plain(source, verify, on_error)

    truncation_error = None

    def hold_back_truncation(error: CheckpointError) -> None:
        nonlocal truncation_error
        if error.kind == "truncated":
            truncation_error = error
        else:
            on_error(error)

    with source as compressed:
        plain = files.enter_context(spooled(source.name, _unpack(compressed, hold_back_truncation)))
    return _open_plain(plain, verify, on_error)._replace(truncation_error=truncation_error)


def _open_plain(source: Source, verify: bool, on_error: ErrorHandler) -> RecordFile:
    first = next(stream.walk(source, verify=verify, on_error=on_error))
    try:
        first.check()
        return RecordFile(source, None, contents.require_contents(first))
    except CorruptCheckpointError as error:
        return RecordFile(source, None, first._replace(checksum=None), header_error=error)


def _unpack(source: Source, on_error: ErrorHandler) -> Iterator[Bytes]:
    """As much of a compressed stream as makes sense, and as its contents account for."""
    first = contents.require_contents(next(stream.receive(Pipe.from_source(source).inflated())))
    pipe = Pipe.from_source(source).inflated()
    pipe.limit, max_records = contents.bounds(first, capacity=source.size // MIN_RECORD)
    try:
        yield from stream.relay(pipe, max_records)
    except CheckpointError as error:
        on_error(error)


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
