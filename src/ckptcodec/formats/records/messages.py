"""The records of a v3 checkpoint as protobuf messages."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

from google.protobuf.message import EncodeError

from ckptcodec.core.dtypes import DType, from_number
from ckptcodec.core.regions import Region, show_extents
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    InvalidArgumentError,
    LimitExceededError,
    UnsupportedError,
    add_location,
)
from ckptcodec.formats.base import Format
from ckptcodec.formats.common import messages
from ckptcodec.formats.records.listing import scan
from ckptcodec.formats.v3 import contents, writer
from ckptcodec.proto import SavedTensorSlices, TensorProto
from ckptcodec.storage.pipe import Readable
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.spool import Spool
from ckptcodec.storage.store import StorePath


def read(files: Sequence[StorePath | Readable]) -> Iterator[SavedTensorSlices]:
    """The contents of several shards are merged into one record."""
    if len(files) == 1:
        yield from _read_file(files[0])
        return

    metas = []
    for file in files:
        with closing(_read_file(file)) as records:
            metas.append(next(records).meta)
    yield contents.merge(metas)
    for file in files:
        yield from islice(_read_file(file), 1, None)


def require_records(format: Format) -> writer.V3Writer:
    if not isinstance(format.writer, writer.V3Writer):
        raise UnsupportedError(
            f'format "{format.name}" has no SavedTensorSlices records; use save()'
        )
    return format.writer


class Records:
    """A caller's records, each checked against the table of contents as it is serialized.

    TensorFlow's own messages will do as well as ours.
    """

    def __init__(self, records: Iterable[SavedTensorSlices]) -> None:
        self._rest = iter(records)
        first = next(self._rest, None)
        if first is None or not first.HasField("meta"):
            message = "the first record must be the table of contents, with `meta`"
            raise InvalidArgumentError(message)
        self._first, self._keys = first, contents.Keys(first.meta)
        self._listed: dict[bytes, tuple[str, DType, Region]] = {}
        for tensor in first.meta.tensor:
            try:
                dtype, shape = from_number(tensor.type), messages.read_shape(tensor.shape)
                for extents in map(messages.read_extents, tensor.slice):
                    region = messages.read_region(extents, shape)
                    self._listed[self._keys.of(tensor.name, extents)] = tensor.name, dtype, region
            except CorruptCheckpointError as error:
                raise InvalidArgumentError(error.args[0], tensor=tensor.name) from None

    def regions(self) -> dict[str, list[Region]]:
        """Where the listed slices lie, by tensor."""
        found: dict[str, list[Region]] = {}
        for name, _, region in self._listed.values():
            found.setdefault(name, []).append(region)
        return found

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        """Each record's key and bytes."""
        yield b"", self._first.SerializeToString()
        awaited = dict(self._listed)
        for number, record in enumerate(self._rest, 1):
            if not record.HasField("data"):
                message = f"record {number} has no `data`, as all but the first must"
                raise InvalidArgumentError(message)
            name, extents = record.data.name, messages.read_extents(record.data.slice)
            if (key := self._keys.of(name, extents)) not in awaited:
                fault = "comes twice" if key in self._listed else "is not in the table of contents"
                raise InvalidArgumentError(f"slice {show_extents(extents)} {fault}", tensor=name)
            _require_values(record.data.data, *awaited.pop(key))
            yield key, _bytes_of(record, name)
        for name, _, region in awaited.values():
            message = f"the table of contents lists slice {region}, but no record has it"
            raise InvalidArgumentError(message, tensor=name)


def write(
    sink: Sink,
    records: Records,
    container: writer.V3Writer,
    compression: str | None = None,
    spool_in: str | None = None,
) -> None:
    if not isinstance(container, writer.V3TableWriter):
        container.write_records(sink, records, compression)
        return
    with closing(Spool(spool_in)) as spool:  # a table needs them sorted
        places = sorted((key, spool.append([data]), len(data)) for key, data in records)
        values = ((key, spool.read(at, size)) for key, at, size in places)
        container.write_records(sink, values, compression)


def _read_file(file: StorePath | Readable) -> Generator[SavedTensorSlices, None, None]:
    with scan(file) as found:
        if not found.is_v3:
            raise UnsupportedError(
                "a bundle is not made of SavedTensorSlices records; use open()", file=found.name
            )
        awaited, is_stream = 0, False
        for key, record in found.records:
            is_stream = key is None
            try:
                message = messages.parse(SavedTensorSlices, record.read())
                messages.check_versions(message.meta.versions)
            except CheckpointError as error:
                add_location(error, file=found.name, offset=record.file_offset)
                raise
            awaited += sum(len(t.slice) for t in message.meta.tensor) - message.HasField("data")
            yield message
        # Nothing else shows that a stream was cut between two records.
        if is_stream and awaited > 0:
            raise CorruptCheckpointError(
                f"the stream ends with {awaited} of its listed slices still to come",
                file=found.name,
            )


def _require_values(values: TensorProto, name: str, dtype: DType, region: Region) -> None:
    if dtype.kind == "unknown":
        return
    count, wanted = len(getattr(values, dtype.field)), region.size * (1 + (dtype.kind == "complex"))
    raw = len(values.tensor_content)
    is_raw = raw == region.size * dtype.itemsize if dtype.itemsize else raw > 0
    if count != wanted and not is_raw:
        message = f"slice {region} needs {wanted} values in `{dtype.field}`, but has {count}"
        raise InvalidArgumentError(message, tensor=name)


def _bytes_of(record: SavedTensorSlices, name: str) -> bytes:
    with suppress(EncodeError):  # how some runtimes say that it is too large
        if len(data := record.SerializeToString()) <= writer.MAX_RECORD:
            return data
    raise LimitExceededError("its record passes 2 GiB; cut it into slices", tensor=name)
