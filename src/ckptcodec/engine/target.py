"""Where a checkpoint is to be written and how: checked first, then carried out."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

from ckptcodec.core import dtypes, limits
from ckptcodec.discovery.find import list_checkpoints, shard_sets
from ckptcodec.engine import foreign_names, replacing
from ckptcodec.engine.shards import ShardJob, Workers
from ckptcodec.errors import InvalidArgumentError, warn
from ckptcodec.formats import capacity, naming, safetensors
from ckptcodec.formats.bundle import writer as bundle_writer
from ckptcodec.formats.detect import format_of
from ckptcodec.formats.v3 import writer as v3_writer
from ckptcodec.metrics import hooks
from ckptcodec.storage.address import Address, parse
from ckptcodec.storage.files import (
    exists,
    is_folder,
    is_taken,
    visited,
    visiting,
)
from ckptcodec.storage.local.atomic import Transaction, create_file, require_replaceable
from ckptcodec.storage.local.file_set import FileSetTransaction
from ckptcodec.storage.paths import AnyPath, absolute, display_name, folder_of
from ckptcodec.storage.remote import upload
from ckptcodec.storage.sink import Sink
from ckptcodec.tensors.planned import PlannedSlice, into_shards, joined
from ckptcodec.tensors.stored import Format

_COMPRESSION: dict[Format, str | None] = {
    "v3": "snappy",
    "v3-stream": "gzip",
    "bundle": "snappy",
    "safetensors": None,
    "npz": None,
}
_STREAM_SUFFIXES = (".tfrecord", ".tfrecords", ".tfrecord.gz", ".tfrecords.gz")
_EXPORTS = ("safetensors", "npz")


def format_by_suffix(path: str) -> str | None:
    if path.lower().endswith(_STREAM_SUFFIXES):
        return "v3-stream"
    return next((other for other in _EXPORTS if path.lower().endswith(f".{other}")), None)


def choose_format(
    path: str, format: str | None, compression: str | None
) -> tuple[Format, str | None]:
    """The format and the compression, from the arguments or else from the suffix."""
    name = path.lower()
    if format is None:
        format = format_by_suffix(path) or "v3"
    chosen = next((known for known in _COMPRESSION if known == format), None)
    if chosen is None:
        known = ", ".join(f'"{known}"' for known in _COMPRESSION)
        raise InvalidArgumentError(f"cannot write format {format!r}; choose from {known}")
    if compression is None and chosen == "v3-stream" and name.endswith(".gz"):
        compression = "gzip"
    if compression not in (None, _COMPRESSION[chosen]):
        raise InvalidArgumentError(
            f'format "{chosen}" has no compression {compression!r}; "snappy" is for "v3" and '
            '"bundle", and "gzip" for "v3-stream"'
        )
    return chosen, compression


@dataclass(frozen=True)
class Target:
    path: str  # of the file, or the prefix of several
    format: Format
    compression: str | None
    shards: int
    durable: bool
    metadata: Mapping[str, str] = field(default_factory=dict)
    address: Address | None = None  # if it is remote

    @classmethod
    def choose(
        cls,
        given: AnyPath,
        format: str | None,
        compression: str | None,
        shards: int,
        durable: bool,
        overwrite: bool = True,
    ) -> Target:
        with visiting(given) as store:
            if store:
                upload.writable(store)
            return cls._choose(given, format, compression, shards, durable, overwrite)

    @classmethod
    def _choose(
        cls,
        given: AnyPath,
        format: str | None,
        compression: str | None,
        shards: int,
        durable: bool,
        overwrite: bool,
    ) -> Target:
        path, shards = display_name(given), operator.index(shards)
        if pattern := naming.split_pattern(path):  # as an earlier save returned it
            path, shards = pattern[0], (pattern[1] or 1) if shards == 1 else shards
        if not 1 <= shards <= naming.MAX_SHARDS:
            raise InvalidArgumentError(f"shards must be 1 to {naming.MAX_SHARDS}, not {shards}")
        if format == "bundle":
            path = replacing.bundle_with_member(path) or path
        else:
            replacing.refuse_companion(path)
        if not os.path.basename(path):
            raise InvalidArgumentError(f"give the checkpoint a name, not just a folder: {path!r}")
        shard = naming.split_shard(path)
        if shard and shard[1] > 1 and format != "bundle" and exists(path):
            warn(f"{path} is one shard, and the others stay; to replace all, save to {shard[0]}")
        target = cls(
            path, *choose_format(path, format, compression), shards, durable, {}, parse(given)
        )
        if shards > 1 and target.format in _EXPORTS:
            raise InvalidArgumentError(f'format "{target.format}" is one file, and has no shards')
        for file in () if target.address else target.files:
            require_replaceable(file)
        if not overwrite and (old := [*filter(is_taken, target.files), *target._superseded()]):
            raise InvalidArgumentError(
                "this exists already; to replace it, pass --force (overwrite=True)", file=old[0]
            )
        if expected := foreign_names.expected_of(path):
            warn(
                f'{path} will be a checkpoint in format "{target.format}", and not {expected}, '
                "whatever its name says; most other programs read .safetensors"
            )
        elif (by_suffix := format_by_suffix(path)) in _EXPORTS and by_suffix != target.format:
            warn(f'{path} will be in format "{target.format}", and not "{by_suffix}"')
        return target

    @property
    def files(self) -> tuple[str, ...]:
        if self.format == "bundle":
            return (*naming.data_files(self.path, self.shards), self.path + naming.INDEX)
        return naming.shards(self.path, self.shards) if self.shards > 1 else (self.path,)

    @property
    def scratch(self) -> str | None:
        """The folder for temporary data; None for the system's."""
        return None if self.address else folder_of(self.path)

    def check(self, name: str, dtype: dtypes.DType) -> None:
        capacity.require_room(self.format, name, dtype)

    def with_metadata(self, metadata: Mapping[str, str]) -> Target:
        if metadata and self.format != "safetensors":
            warn(f"only safetensors holds metadata, so this is left out: {dict(metadata)!r:.200}")
        return replace(self, metadata=dict(metadata))

    def write(self, slices: Iterable[PlannedSlice], workers: Workers | None = None) -> str:
        """Write the checkpoint, or have ``workers`` write its shards; return the path to it."""
        slices = list(slices)
        limits.require_slices(len(slices))
        capacity.require_room_for_all(self.format, slices)
        with hooks.operation("write", path=self.path) as span, self.transaction() as transaction:
            if span:
                span.tensor_sizes += (planned.nbytes() for planned in slices)
            if self.format in ("v3", "v3-stream"):
                slices = list(itertools.chain.from_iterable(map(v3_writer.fit_in_records, slices)))
            shards = into_shards(joined(slices) if self.format in _EXPORTS else slices, self.shards)
            entries: list[bytes] = []
            if workers:
                prefix = transaction.temporary if self.address else absolute(transaction.temporary)
                jobs = [ShardJob(self, number, prefix) for number in range(self.shards)]
                for file, written in zip(self.files, workers(jobs, shards), strict=False):
                    transaction.adopt(file, written.file)
                    entries += written.entries
            for number, file in enumerate(() if workers else self.files[: self.shards]):
                with transaction.create(file) as sink:
                    entries += self.write_shard(sink, number, shards[number])
            if self.format == "bundle":  # the index is made last, and so is put in place last
                with transaction.create(self.files[-1]) as sink:
                    bundle_writer.write_index(
                        sink, shards, entries, compress=bool(self.compression)
                    )
        return self.warn_if_shadowed()

    def write_shard(self, sink: Sink, number: int, slices: Sequence[PlannedSlice]) -> list[bytes]:
        """Returns the entries for a bundle's index."""
        if self.format == "bundle":
            return list(bundle_writer.write_data(sink, number, slices))
        if self.format == "safetensors":
            safetensors.write(sink, slices, self.metadata)
        elif self.format == "npz":
            from ckptcodec.formats import npz  # zipfile is slow to import

            npz.write(sink, slices)
        else:
            v3_writer.write(sink, slices, self.format, self.compression)
        return []

    def create(self, file: str) -> AbstractContextManager[Sink]:
        """A new file outside any transaction, for one to adopt."""
        return (
            upload.put(visited(), file) if self.address else create_file(file, durable=self.durable)
        )

    @contextmanager
    def transaction(self) -> Iterator[Transaction | upload.Upload]:
        is_single = len(self.files) == 1
        with visiting(self.address):
            if self.address:
                with upload.Upload(
                    self.path, is_single=is_single, superseded=self._superseded
                ) as up:
                    yield up
            else:
                kind = Transaction if is_single else FileSetTransaction
                with kind(self.path, durable=self.durable, superseded=self._superseded) as local:
                    yield local

    def _superseded(self) -> list[str]:
        return replacing.superseded(self.path, set(self.files), is_bundle=self.format == "bundle")

    def warn_if_shadowed(self) -> str:
        """Warn of a rival for this name, and return the path that opens the new files."""
        with visiting(self.address):
            return self._warn_if_shadowed()

    def _warn_if_shadowed(self) -> str:
        is_bundle, index = self.format == "bundle", self.path + naming.INDEX
        if is_bundle:
            if format_of(self.path):
                warn(f"the older checkpoint {self.path} was kept; for the new one, open {index}")
                return index
            return index if is_folder(self.path) and list_checkpoints(self.path) else self.path
        if format_of(index):
            warn(
                f"the older checkpoint {index} was kept, and TensorFlow and state files will go on "
                'choosing it; pass format="bundle" to replace it'
            )
        if self.shards > 1 and len(shard_sets(self.path, None)) > 1:
            warn(f"other shards called {self.path} were kept; open the new ones by their pattern")
        return naming.shard_pattern(self.path, self.shards) if self.shards > 1 else self.path
