"""Trying other bytes in the place of a checkpoint's file, before we suggest them to anybody."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ckptcodec.discovery import names
from ckptcodec.discovery.contents import read_contents
from ckptcodec.discovery.names import Location
from ckptcodec.errors import CheckpointError
from ckptcodec.formats import shard_names
from ckptcodec.formats.contents import Contents
from ckptcodec.storage.local.store import LocalStore, local_path
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import Stat, StorePath


class Outcome(NamedTuple):
    #: The other files that the checkpoint still lacks, whole or in part.
    lacking: list[StorePath]
    #: Whether the checksums in one file vouched for the bytes of another.
    is_cross_checked: bool


class _Overlay(LocalStore):
    """The disk as it would be with some files replaced."""

    def __init__(self, stand_ins: Mapping[StorePath, Source]) -> None:
        self._stand_ins = {path.key: source for path, source in stand_ins.items()}

    def stat(self, key: str) -> Stat | None:
        if source := self._stand_ins.get(key):
            return Stat("file", source.size)
        return super().stat(key)

    def open(self, key: str, *, hold: bool = True) -> Source:
        return self._stand_ins.get(key) or super().open(key, hold=hold)


def attempt(file: StorePath, stand_ins: Mapping[StorePath, Source]) -> Outcome | None:
    """None unless ``file`` would have the right size, and pass every checksum that bears on it.

    A sample would not do: two steps of a fine-tuning may differ in one tensor.
    """
    owner = names.owner_of(file.name)
    first = StorePath(_Overlay(stand_ins), file.with_name(owner.index).key if owner else file.key)
    try:
        with OpenFiles(max_held=0) as files:
            format, contents = read_contents(_with_its_set(first), files, verify=True)
            if bool(owner) != format.has_index or _has_overlaps(contents):
                return None
            errors = list(contents.unreadable_files)
            contents.audit(errors.append)
            lacking = [error.file for error in errors if error.file]
            if file.key in lacking:
                return None
            opened = {path.key for path in files.sources}
            is_index = format.has_index and file.key == first.key
            wanted = opened.difference(lacking) if is_index else {file.key}
            checked = _check_slices(contents, wanted)
    except CheckpointError:
        return None
    return Outcome(list(map(local_path, lacking)), format.has_index and checked > 0)


def _with_its_set(file: StorePath) -> Location:
    """A shard has to agree with the others that are there."""
    shard = shard_names.split_shard(file.name)
    shards = map(file.with_name, shard_names.shards(*shard)) if shard else [file]
    return Location(file, tuple(each for each in shards if each == file or each.is_file()))


def _has_overlaps(contents: Contents) -> bool:
    for tensor in contents.tensors.values():
        regions = [part.region for part in tensor.slices if part.region.size]
        if len(set(regions)) < len(regions):
            return True
    return False


def _check_slices(contents: Contents, files: set[str]) -> int:
    """The smallest first, so that a wrong file fails soon. Returns how many there were."""
    tensors = (tensor for tensor in contents.tensors.values() if tensor.dtype.kind != "unknown")
    slices = [p for tensor in tensors for p in tensor.slices if p.region.size and p.file in files]
    for part in sorted(slices, key=lambda part: part.region.size):
        decoder = part.decoder()
        decoder.check(part.region.size, 1)
        decoder.finish()
    return len(slices)
