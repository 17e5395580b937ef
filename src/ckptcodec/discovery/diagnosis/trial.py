"""Trying other bytes in the place of a checkpoint's file, before we suggest them to anybody."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ckptcodec.discovery.contents import read_contents
from ckptcodec.discovery.find import Location
from ckptcodec.errors import CheckpointError
from ckptcodec.formats import naming
from ckptcodec.storage.source import OpenFiles, Source
from ckptcodec.tensors.stored import Contents, StoredSlice

_SAMPLE = 16  # slices
_CHEAP = 16 << 20  # bytes of one


class Outcome(NamedTuple):
    #: The other files that the checkpoint still lacks, whole or in part.
    lacking: list[str]
    #: Whether the checksums of one file vouched for the bytes of another.
    is_cross_checked: bool


def attempt(file: str, stand_ins: Mapping[str, Source]) -> Outcome | None:
    """None unless ``file``'s stand-in has the right size, and passes a sample of checksums."""
    prefix = naming.bundle_of_data_file(file)
    first = file if prefix is None else prefix + naming.INDEX
    try:
        with OpenFiles(max_held=0, stand_ins=stand_ins) as files:
            contents = read_contents(Location(first, (first,)), files, verify=True)
            if first.endswith(naming.INDEX) != (contents.format == "bundle"):
                return None
            errors = list(contents.unreadable_files)
            for audit in contents.audits:
                audit(errors.append)
            lacking = [fault.file for fault in errors if fault.file]
            if file in lacking:
                return None
            wanted = {file} if prefix is not None else set(contents.files).difference(lacking)
            sample = _sample(contents, wanted)
            for part in sample:
                decoder = part.decoder()
                decoder.check(part.region.size, 1)
                decoder.finish()
    except CheckpointError:
        return None
    return Outcome(lacking, bool(sample) and len(contents.files) > 1)


def _sample(contents: Contents, files: set[str]) -> list[StoredSlice]:
    """Spread over the files, since a part of one may be out of place."""
    slices = [
        (part.region.size * tensor.dtype.itemsize, part)
        for tensor in contents.tensors.values()
        for part in tensor.slices
        if part.region.size and part.file in files and tensor.dtype.kind != "unknown"
    ]
    cheap = [part for size, part in slices if size <= _CHEAP]
    sample = cheap[:: len(cheap) // _SAMPLE + 1]
    # Scalars are often the same at every step, and so prove little.
    costly = [each for each in slices if each[0] > _CHEAP]
    if costly and not any(part.region.shape for part in sample):
        sample.append(min(costly, key=lambda each: each[0])[1])
    return sample
