"""Opening the files at a location, each with the format that its content calls for."""

from __future__ import annotations

from ckptcodec.discovery.names import Location
from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    CorruptCheckpointError,
    ErrorHandler,
    LimitExceededError,
    add_location,
    is_bad_medium,
    raise_error,
    unreadable,
)
from ckptcodec.formats import foreign, registry
from ckptcodec.formats.base import Format
from ckptcodec.formats.contents import Contents, merge
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.store import StorePath


def read_contents(
    location: Location, files: OpenFiles, *, verify: bool, on_error: ErrorHandler = raise_error
) -> tuple[Format, Contents]:
    """List what the files hold. Unless ``on_error`` raises, that is whatever is left of it."""
    format: Format | None = None
    shards: dict[str, Contents] = {}
    for path in location.files:
        try:
            detected = _detect(path, files)
            if len(location.files) > 1:
                _require_shard(path, detected, format)
            with registry.needing_extra(detected):
                shards[str(path)] = detected.open(path, files, verify=verify, on_error=on_error)
            format = detected
        except CheckpointError as error:
            on_error(add_location(error, file=str(path)))
        except MemoryError:  # only lists are read here, so it is what the file claims that is large
            on_error(LimitExceededError("there is not enough memory to read it", file=str(path)))
        except OSError as error:
            if not is_bad_medium(error):
                raise
            on_error(unreadable(error, str(path)))

    # A save never has old and new files in place at once, so see that all these still are.
    has_several = len(location.files) > 1 or (format is not None and format.has_index)
    if has_several and not files.are_unchanged():
        raise CheckpointNotFoundError(
            "the checkpoint was replaced while it was being opened; try again",
            file=str(location.path),
            kind="unfinished",
        )
    if verify and format and not format.has_checksums:  # listing them took no whole file
        files.check_later_reads()
    return format or registry.default(), merge(shards, on_error)


def is_complete(location: Location) -> bool:
    """Whether all the files are there, at their full length. No values are read."""
    try:
        with OpenFiles(max_held=0) as files:
            _, contents = read_contents(location, files, verify=True)
            return not contents.unreadable_files
    except (CheckpointError, OSError):
        return False


def _detect(path: StorePath, files: OpenFiles) -> Format:
    source = files.open(path)
    if format := registry.detect(source):
        return format
    raise foreign.not_a_checkpoint(source)


def _require_shard(path: StorePath, format: Format, others: Format | None) -> None:
    if format.has_index and all(indexed.index != path.name for indexed in format.locate(path.name)):
        raise CorruptCheckpointError(f"this is a {format.name}'s index, in a set of shards")
    if others and format is not others:
        raise CorruptCheckpointError(
            f"this is {format.name}, but the file before it is {others.name}, so they are not "
            "shards of one checkpoint",
            kind="mismatched",
            advice="to open one alone, give it a name that is not a shard's",
        )
