"""The raw records of a checkpoint's files: what each is, and where."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from ckptcodec.engine.opening import files_with_records
from ckptcodec.formats.records.listing import ListedRecord, list_file
from ckptcodec.storage.paths import AnyPath, is_path, resolve
from ckptcodec.storage.pipe import Readable


def list_records(source: AnyPath | Readable, *, verify: bool) -> Iterator[ListedRecord]:
    given = resolve(source) if is_path(source) else cast(Readable, source)
    for file in files_with_records(given):
        yield from list_file(file, verify=verify)
