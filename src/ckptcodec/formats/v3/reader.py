"""Listing the tensors of a v3 file or shard set."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ckptcodec.containers import stream
from ckptcodec.containers.record import Record
from ckptcodec.dtypes import DType
from ckptcodec.errors import CheckpointError, CorruptCheckpointError, located
from ckptcodec.formats import messages
from ckptcodec.formats.decoders import Decoder
from ckptcodec.formats.recognise import OpenFile
from ckptcodec.formats.stored import Contents, StoredTensor
from ckptcodec.formats.v3 import contents, data
from ckptcodec.proto import SavedTensorSliceMeta, SavedTensorSlices
from ckptcodec.slices import Extents, Region, show_extents
from ckptcodec.wire import slice_keys


class _Slice(NamedTuple):
    name: str
    dtype: DType
    region: Region
    extents: Extents
    file: str
    find: Callable[[bytes], Record | None]

    def decoder(self) -> Decoder:
        return data.decoder(self.record(), self.dtype, self.region.size)

    def where(self) -> tuple[str, int | None]:
        try:
            return self.file, self.record().file_offset
        except CheckpointError:
            return self.file, None

    def stored_size(self) -> int:
        return self.record().size

    def record(self) -> Record:
        record = self.find(slice_keys.encode(self.name.encode(), self.extents))
        if record is None:
            raise CorruptCheckpointError(
                f"slice {self.region} is listed, but its record is missing",
                file=self.file,
                tensor=self.name,
            )
        return record


def read(files: Sequence[OpenFile], *, verify: bool) -> Contents:
    tensors: dict[str, StoredTensor] = {}
    slices: dict[str, list[_Slice]] = {}
    for file in files:
        try:
            for listed, found in _list_file(file, verify):
                name = listed.name
                if name not in tensors:
                    slices[name] = []
                    tensors[name] = StoredTensor(name, listed.dtype, listed.shape, slices[name])
                else:
                    _require_same(tensors[name], listed)
                slices[name] += found
        except CheckpointError as error:
            located(error, file=file.source.name, offset=file.first.file_offset)
            raise
    return Contents.of(files[0].format, [file.source for file in files], tensors)


def _list_file(file: OpenFile, verify: bool) -> Iterator[tuple[contents.Listed, list[_Slice]]]:
    if file.format == "bundle":
        raise CorruptCheckpointError("this is a bundle's index, in a set of v3 shards")
    meta = messages.parse(SavedTensorSlices, file.first.read()).meta
    find = file.table.find if file.table else _index_stream(file, meta, verify).get
    for listed in contents.decode(meta):
        found = [
            _Slice(listed.name, listed.dtype, region, extents, file.source.name, find)
            for extents, region in listed.slices
        ]
        if file.table is None:  # nothing else shows that a stream was cut between two records
            for part in found:
                if part.region.size:
                    part.record()
        yield listed, found


def _index_stream(file: OpenFile, meta: SavedTensorSliceMeta, verify: bool) -> dict[bytes, Record]:
    keys = contents.Keys(meta)
    records: dict[bytes, Record] = {}
    for record in islice(stream.walk(file.source, verify=verify), 1, None):
        try:
            name, extents = data.identify(record)
            if records.setdefault(keys.of(name, extents), record) is not record:
                raise CorruptCheckpointError(
                    f"two records overlap: both hold slice {show_extents(extents)}", tensor=name
                )
        except CheckpointError as error:
            located(error, offset=record.offset)
            raise
    return records


def _require_same(tensor: StoredTensor, listed: contents.Listed) -> None:
    if (tensor.dtype.name, tensor.shape) != (listed.dtype.name, listed.shape):
        before, now = (f"{t.dtype.name} {list(t.shape)}" for t in (tensor, listed))
        raise CorruptCheckpointError(f"listed as {before}, and here as {now}", tensor=tensor.name)
