"""Opening the files at a location with the reader that their content calls for."""

from __future__ import annotations

from ckptcodec.discovery.find import Location
from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    CorruptCheckpointError,
    ErrorHandler,
    LimitExceededError,
    is_bad_medium,
    raise_error,
    unreadable,
)
from ckptcodec.formats import naming, safetensors
from ckptcodec.formats.bundle import reader as bundle_reader
from ckptcodec.formats.common.table_file import open_file
from ckptcodec.formats.detect import format_of_export
from ckptcodec.formats.v3 import reader as v3_reader
from ckptcodec.storage.source import OpenFiles
from ckptcodec.tensors.stored import Contents


def read_contents(
    location: Location, owner: OpenFiles, *, verify: bool, on_error: ErrorHandler = raise_error
) -> Contents:
    """List what the files hold. Unless ``on_error`` raises, that is whatever is left of it."""
    parts: list[Contents] = []
    for path in location.files:
        try:
            part = _read_file(path, location, owner, verify, on_error)
            if parts and part.format != parts[0].format:
                raise CorruptCheckpointError(
                    f"this is {part.format}, but {parts[0].files[0]} is {parts[0].format}, so "
                    "they are not shards of one checkpoint",
                    file=path,
                    kind="mismatched",
                    advice="to open one alone, give it a name that is not a shard's",
                )
            parts.append(part)
        except CheckpointError as error:
            on_error(error)
        except MemoryError:  # only lists are read here, so it is what the file claims that is large
            on_error(LimitExceededError("there is not enough memory to read it", file=path))
        except OSError as error:
            if on_error is raise_error or not is_bad_medium(error):
                raise
            on_error(unreadable(error, path))
    has_several = len(location.files) > 1 or any(part.format == "bundle" for part in parts)
    if has_several and not owner.are_of_one_save():
        raise CheckpointNotFoundError(
            "the checkpoint was replaced while it was being opened; try again",
            file=location.path,
            kind="unfinished",
        )
    return Contents.merge(parts, on_error)


def _read_file(
    path: str, location: Location, owner: OpenFiles, verify: bool, on_error: ErrorHandler
) -> Contents:
    source = owner.open(path)
    export = format_of_export(source)
    if export == "safetensors":
        return safetensors.read(source)
    if export == "npz":
        from ckptcodec.formats import npz  # zipfile is slow to import

        return npz.read(source, verify=verify, on_error=on_error)
    file = open_file(source, owner, verify=verify, on_error=on_error)
    if file.format != "bundle":
        return v3_reader.read(file, verify=verify, on_error=on_error)
    if len(location.files) > 1 and not path.endswith(naming.INDEX):
        raise CorruptCheckpointError("this is a bundle's index, in a set of v3 shards", file=path)
    return bundle_reader.read(file, owner, verify=verify, on_error=on_error)
