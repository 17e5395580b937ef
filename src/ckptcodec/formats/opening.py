"""Opening the files at a location with the reader that their content calls for."""

from __future__ import annotations

from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    CorruptCheckpointError,
    Report,
    refuse,
    unreadable,
    within_memory,
)
from ckptcodec.formats import naming, safetensors
from ckptcodec.formats.bundle import reader as bundle_reader
from ckptcodec.formats.location import Location
from ckptcodec.formats.open_file import open_file
from ckptcodec.formats.recognise import format_of_export
from ckptcodec.formats.stored import Contents
from ckptcodec.formats.v3 import reader as v3_reader
from ckptcodec.storage.source import OpenFiles


def read_contents(
    location: Location, owner: OpenFiles, *, verify: bool, report: Report = refuse
) -> Contents:
    """List what the files hold. Unless ``report`` raises, that is whatever is left of it."""
    parts = []
    for path in location.files:
        try:
            with within_memory(path):
                parts.append(_read_file(path, location, owner, verify, report))
        except CheckpointError as error:
            report(error)
        except OSError as error:
            if report is refuse or (
                isinstance(error, PermissionError) and len(location.files) == 1
            ):
                raise
            report(unreadable(error, path))
    has_several = len(location.files) > 1 or any(part.format == "bundle" for part in parts)
    if has_several and not owner.are_of_one_save():
        raise CheckpointNotFoundError(
            "the checkpoint was replaced while it was being opened; try again",
            file=location.path,
            kind="unfinished",
        )
    return Contents.merge(parts, report)


def _read_file(
    path: str, location: Location, owner: OpenFiles, verify: bool, report: Report
) -> Contents:
    source = owner.open(path)
    export = format_of_export(source)
    if export == "safetensors":
        return safetensors.read(source)
    if export == "npz":
        from ckptcodec.formats import npz  # zipfile is slow to import

        return npz.read(source, verify=verify, report=report)
    file = open_file(source, owner, verify=verify, report=report)
    if file.format != "bundle":
        return v3_reader.read(file, verify=verify, report=report)
    if len(location.files) > 1 and not path.endswith(naming.INDEX):
        raise CorruptCheckpointError("this is a bundle's index, in a set of v3 shards", file=path)
    return bundle_reader.read(file, owner, verify=verify, report=report)
