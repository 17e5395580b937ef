"""A v3 checkpoint as its protobuf messages: ``iter_records`` and ``write_records``."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import cast

from ckptcodec.engine import guard, saving
from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.opening import files_with_records
from ckptcodec.engine.target import FormatName, choose_format, choose_target
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.formats.records import messages
from ckptcodec.formats.records.listing import ListedRecord, list_file
from ckptcodec.metrics import hooks
from ckptcodec.proto import SavedTensorSlices
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, is_path, resolve
from ckptcodec.storage.pipe import Readable
from ckptcodec.storage.sink import Sink, Writable


def iter_records(
    source: AnyPath | Readable, *, storage_options: StorageOptions = None
) -> Iterator[SavedTensorSlices]:
    """Yield the records of a v3 checkpoint, the table of contents first, checksums verified.

    ``source`` is a path or a binary file. From a pipe, a stream's records are yielded as they
    arrive. The contents of a shard set are merged into one record.
    """
    given = resolve(source, storage_options) if is_path(source) else cast(Readable, source)
    yield from messages.read(files_with_records(given))


def write_records(
    target: AnyPath | Writable,
    records: Iterable[SavedTensorSlices],
    format: FormatName | None = None,
    *,
    storage_options: StorageOptions = None,
    overwrite: Overwrite = None,
) -> None:
    """Write a table of contents and then data records, as they are, to a path or a binary file.

    Records that do not match the table of contents are refused. A path is written atomically.
    ``format`` is "v3" or "v3-stream", and it and ``overwrite`` have the defaults of ``save``.
    """
    if not is_path(target):
        writer = messages.require_records(choose_format("", format)[0])
        messages.write(Sink(cast(Writable, target)), messages.Records(records), writer)
        return

    chosen = choose_target(resolve(target, storage_options), format, overwrite=overwrite)
    writer, checked = messages.require_records(chosen.format), messages.Records(records)
    if chosen.shards > 1:
        raise InvalidArgumentError(f"records go into one file, not shards; name it {chosen.path}")
    guard.require_set_kept_whole(chosen.path, chosen.format, checked.regions)
    with (
        hooks.operation("write", path=str(chosen.path)),
        saving.transaction(chosen) as transaction,
        transaction.create(chosen.path.key) as sink,
    ):
        messages.write(sink, checked, writer, chosen.compression, chosen.scratch_folder)
    saving.warn_if_shadowed(chosen)


def list_records(source: AnyPath | Readable, *, verify: bool) -> Iterator[ListedRecord]:
    """Internal: what each raw record of a checkpoint's files is, and where."""
    for file in files_with_records(resolve(source) if is_path(source) else cast(Readable, source)):
        yield from list_file(file, verify=verify)
