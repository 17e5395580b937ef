"""Listing and decoding the data sets of an HDF5 file.

h5py finds them. Keras stores each as it lies in memory, so nearly all are then read without it.
"""

from __future__ import annotations

import itertools
import json
import math
import posixpath
import re
import threading
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ckptcodec.core import dtypes, limits
from ckptcodec.core.dtypes import DType
from ckptcodec.core.folding import natural_key
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Region
from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    CorruptCheckpointError,
    DamageLog,
    ErrorHandler,
    UnsupportedError,
    add_location,
)
from ckptcodec.formats import foreign
from ckptcodec.formats.common import messages
from ckptcodec.formats.common.weight_map import WeightMap, mismatch
from ckptcodec.formats.contents import Contents, merge
from ckptcodec.formats.keras import HDF5_SIGNATURE, WEIGHTS, hdf5
from ckptcodec.storage import members, text
from ckptcodec.storage.as_file import SourceFile
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import CHUNK, Source
from ckptcodec.storage.store import StorePath
from ckptcodec.storage.zip_directory import require_whole_directory
from ckptcodec.tensors.decoders import Decoder
from ckptcodec.tensors.sets import KerasFacts
from ckptcodec.tensors.stored import DecodedSlice, RawSlice, StoredSlice, StoredTensor

_MAX_CONFIG = 64 << 20
_SHARD = re.compile(r"(.*)_([0-9]{5})\.weights\.h5")
_AFTER_A_SHARDS_NAME = (".weights.json", "_00001.weights.h5")
_EXTERNAL = {
    "link": "it is an external link, to another file, and is never followed",
    "storage": "its values are in external storage, which is never read",
}


@dataclass
class _Listing:
    """What one HDF5 file holds, or several shards together."""

    tensors: dict[str, StoredTensor] = field(default_factory=dict)
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Why some of the attributes are not known. The values can be read without them.
    faults: list[CheckpointError] = field(default_factory=list)

    def contents(self, config: Any = None, version: str | None = None) -> Contents:
        version = version or self.attributes.get("", {}).get("keras_version")
        facts = KerasFacts(self.attributes, self.listed_weights(), config, self.faults, version)
        return Contents(self.tensors, audit=self.audit, keras=facts)

    def listed_weights(self) -> dict[str, tuple[str, str]]:
        """By key and in the model's order: the group that lists a weight, and its name there."""
        top = "model_weights/" if "model_weights/" in self.attributes else ""
        layers = (f"{top}{name}/" for name in self._list_in(top, "layer_names"))
        return {
            posixpath.normpath(f"/{group}{name}").lstrip("/"): (group, name)
            for group in dict.fromkeys([*layers, *self.attributes])
            for name in self._list_in(group, "weight_names")
        }

    def _list_in(self, group: str, attribute: str) -> list[str]:
        """A long list is cut into weight_names0, weight_names1 and so on."""
        found = self.attributes.get(group, {})
        parts = sorted((key for key in found if key.startswith(attribute)), key=natural_key)
        return [str(name) for key in parts if isinstance(found[key], list) for name in found[key]]

    def audit(self, on_error: ErrorHandler) -> None:
        for fault in self.faults:
            on_error(fault)
        for key in sorted(self.listed_weights().keys() - self.tensors.keys()):
            on_error(CorruptCheckpointError("its layer lists it, but it is not there", tensor=key))


def read(path: StorePath, files: OpenFiles, on_error: ErrorHandler) -> Contents:
    listing = _list(files.open(path), on_error)
    contents = listing.contents()
    if (shard := _SHARD.fullmatch(path.name)) and listing.tensors:
        weight_map, second = (path.with_name(shard[1] + end) for end in _AFTER_A_SHARDS_NAME)
        if not int(shard[2]) and second.is_file():
            with second.open() as source:
                listing = _list(source, DamageLog())
        # Each epoch's weights may be named so too, but of shards only the first has this group.
        if "vars/" not in listing.attributes and not listing.faults and not _is_json(weight_map):
            message = f"{path.name} is one shard of a model, whose index is missing or damaged"
            contents.unreadable_files = [
                CheckpointNotFoundError(message, file=str(weight_map), kind="missing")
            ]
    return contents


def _is_json(path: StorePath) -> bool:
    with suppress(CheckpointError, OSError, ValueError, RecursionError):
        return bool(json.loads(text.read_bytes(path)))
    return False


def read_shards(
    weight_map: WeightMap, path: StorePath, files: OpenFiles, on_error: ErrorHandler
) -> Contents:
    whole = _Listing()

    def read_shard(source: Source, groups: set[str]) -> Contents:
        if source.read(0, min(len(HDF5_SIGNATURE), source.size)) != HDF5_SIGNATURE:
            raise foreign.not_a_checkpoint(source)
        shard = _list(source, on_error)
        for group in sorted(groups) if not shard.faults else ():
            if f"{group.strip('/')}/" not in shard.attributes:
                message = f"the index lists {group!r} in this shard, which does not have it"
                on_error(mismatch(message, source.name))
        for group, attributes in shard.attributes.items():
            whole.attributes[group] = {**whole.attributes.get(group, {}), **attributes}
        whole.faults += shard.faults
        return Contents(shard.tensors)

    shards = weight_map.open_shards(path, files, read_shard, on_error)
    whole.tensors = dict(merge(shards, on_error).tensors)
    return whole.contents()


def read_archive(source: Source, files: OpenFiles, on_error: ErrorHandler) -> Contents:
    lock = threading.Lock()

    @contextmanager
    def unpacking() -> Iterator[None]:
        with lock, members.zip_faults():
            yield

    def member(name: str) -> Source:
        with unpacking():
            return members.open_zip_member(source, archive, unpacking, listed[name], source.name)

    def checked(name: str, size: int) -> bytes:
        (found := member(name)).check_later_reads()
        return found.read(0, min(size, found.size))

    def parsed(name: str) -> dict[str, Any]:
        """The values can be read without it."""
        with suppress(CorruptCheckpointError, KeyError, ValueError, RecursionError, TypeError):
            return dict(json.loads(checked(name, _MAX_CONFIG)))
        return {}

    def audit(on_error: ErrorHandler) -> None:
        listing.audit(on_error)
        require_whole_directory(archive, source)
        for name in listed.keys() - {WEIGHTS}:  # Keras needs its configuration and assets too
            checked(name, 0)

    with members.zip_faults():
        archive = zipfile.ZipFile(SourceFile(source))
    listed = {info.filename: info for info in archive.infolist()}
    if WEIGHTS not in listed:
        raise foreign.not_a_checkpoint(source)
    files.members.append(weights := member(WEIGHTS))
    listing = _list(weights, on_error)
    version = parsed("metadata.json").get("keras_version")
    contents = listing.contents(parsed("config.json") or None, version and str(version))
    contents.audit = audit
    return contents


def tensors_in(source: Source, on_error: ErrorHandler) -> dict[str, StoredTensor]:
    return _list(source, on_error).tensors


def _list(source: Source, on_error: ErrorHandler) -> _Listing:
    listing, lister = _Listing(), _Lister(source)
    is_listed = False
    faults: list[CheckpointError] = []
    try:
        with closing(hdf5.ask(source, "list")) as replies:
            for reply, _ in replies:
                path = reply.get("dataset") or reply.get("path")
                try:
                    if "fault" in reply:
                        raise hdf5.fault(reply["fault"])
                    if "dataset" in reply:
                        listing.tensors[reply["dataset"]] = lister.list(reply)
                except CheckpointError as error:
                    add_location(error, file=source.name, tensor=path)
                    (listing.faults if is_listed else faults).append(error)
                if "group" in reply:
                    listing.attributes[reply["group"]] = reply["attributes"]
                is_listed |= "listed" in reply
    except CorruptCheckpointError as error:
        (listing.faults if is_listed else faults).append(error)
    for fault in faults:
        on_error(fault)
    return listing


class _Lister:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._implied = limits.ImpliedBytes(source.size)
        self._seen: set[int] = set()

    def list(self, data: dict[str, Any]) -> StoredTensor:
        """``data`` is the helper's description of a data set."""
        if "external" in data:
            raise UnsupportedError(_EXTERNAL[data["external"]])
        dtype = dtypes.BY_NAME.get(data["type"]) or dtypes.unknown(data["type"])
        region = Region.whole(messages.checked_shape(tuple(data["shape"])))
        nbytes, stored, offset = region.size * dtype.itemsize, data["stored"], data["offset"]
        refusal = self._excess(data, region.size)
        for number in data["missing_filters"]:
            refusal = UnsupportedError(f"it is packed by HDF5's filter {number}, which h5py lacks")
        part: StoredSlice
        if dtype.itemsize and not nbytes:
            part = RawSlice(self._source, dtype, region, 0, 0)
        elif dtype.itemsize and offset is not None and stored == nbytes and not refusal:
            part = RawSlice(self._source, dtype, region, offset, nbytes)
        else:
            start = partial(_Decoder, self._source, data, dtype)
            part = DecodedSlice(self._source.name, region, stored, start, refusal=refusal)
        return StoredTensor(data["dataset"], dtype, region.shape, [part])

    def _excess(self, data: dict[str, Any], count: int) -> CheckpointError | None:
        """What is stored accounts for a data set's first name, but not for any further ones."""
        accounted = limits.BEST_DEFLATE_RATIO * min(data["stored"], self._source.size)
        if data["address"] in self._seen:
            accounted = 0
        self._seen.add(data["address"])
        return self._implied.excess(count * data["itemsize"] - accounted)


class _Decoder(Decoder):
    """Reads through h5py, some rows at a time."""

    def __init__(self, source: Source, data: dict[str, Any], dtype: DType) -> None:
        dtype.require_known()
        self._source, self._data, self._dtype = source, data, dtype
        self._position = self._start = 0
        self._rows: Array = np.empty(0)  # the values from _start on

    def read_into(self, out: Array, threads: int = 1) -> None:
        while out.size:
            if self._position >= self._start + self._rows.size:
                self._read_rows()
            values = self._rows[self._position - self._start :][: out.size]
            out[: values.size] = values
            out, self._position = out[values.size :], self._position + values.size

    def skip(self, count: int) -> None:
        self._position += count

    def check(self, count: int, threads: int) -> None:
        end = self._position + count
        while (unread := max(self._position, self._start + self._rows.size)) < end:
            self._position = unread
            self._read_rows()
        self._position = end

    def finish(self) -> None:
        """HDF5 has made what checks there are."""

    def _read_rows(self) -> None:
        data, width = self._data, math.prod(self._data["shape"][1:])
        first, row_bytes = self._position // width, width * data["itemsize"]
        count = max(CHUNK // row_bytes, data["chunk_rows"])
        count = min(count, (data["shape"] or [1])[0] - first)
        request = {"path": data["dataset"], "first": first, "count": count}
        (reply, payload), *_ = hdf5.ask(self._source, "rows", nbytes=count * row_bytes, **request)
        if "fault" in reply:
            raise hdf5.fault(reply["fault"])
        if self._dtype.itemsize:
            rows = np.frombuffer(payload, self._dtype.numpy, len(payload) // self._dtype.itemsize)
        else:
            bounds = itertools.pairwise(itertools.accumulate(reply["rows"], initial=0))
            rows = np.fromiter((payload[start:stop] for start, stop in bounds), object)
        if rows.size != count * width:
            raise hdf5.fault("a data set has another size than it lists")
        self._start, self._rows = first * width, rows
