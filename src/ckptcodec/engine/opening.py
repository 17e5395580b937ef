"""From a path to an open checkpoint, allowing for saves that are under way or came to grief."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from ckptcodec.core import tuning
from ckptcodec.discovery import state_file, unfinished
from ckptcodec.discovery.contents import read_contents
from ckptcodec.discovery.find import Location, find_by_prefix
from ckptcodec.discovery.resolve import locate
from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, ErrorHandler, raise_error
from ckptcodec.formats import naming
from ckptcodec.metrics import hooks
from ckptcodec.storage import leftovers
from ckptcodec.storage.address import parse
from ckptcodec.storage.files import (
    is_file,
    is_folder,
    visited,
    visiting,
)
from ckptcodec.storage.paths import AnyPath, display_name, folder_of
from ckptcodec.storage.source import OpenFiles
from ckptcodec.tensors.stored import Contents

MAX_HELD = 64  # descriptors; some systems allow a process only 256
_ATTEMPTS = 20

Found = TypeVar("Found")


class Opened(NamedTuple):
    location: Location
    contents: Contents
    files: OpenFiles


def open_whole(
    path: AnyPath, *, verify: bool, max_held: int = MAX_HELD, read_size: int | None = None
) -> Opened:
    """Open a checkpoint, or say why not."""
    files = partial(OpenFiles, max_held, tuning.read_size(read_size))
    with hooks.operation("open", path=display_name(path)), visiting(path):
        try:
            return _retry_during_commit(
                path, lambda: _open(locate(path), files(), verify, raise_error)
            )
        except CheckpointNotFoundError as error:
            found = _unfinished(path, error)
            raise found.error if found else explainer(path)(error) from None
        except CheckpointError as error:
            raise explainer(path)(error) from None


def explainer(path: AnyPath) -> Callable[[CheckpointError], CheckpointError]:
    """What adds to an error the cause and the cure that a local folder may show."""
    if parse(path):
        return lambda error: error
    from ckptcodec.discovery.diagnosis import Diagnosis

    return Diagnosis(display_name(path)).explain


def open_remains(path: AnyPath, on_error: ErrorHandler) -> Opened:
    """Open whatever is left of a checkpoint. Raises only if the path leads to no trace of one."""
    with visiting(path):
        try:
            return _open_remains(_state_file_target(display_name(path)), on_error)
        except CheckpointError as error:
            raise explainer(path)(error) from None


def _open_remains(path: str, on_error: ErrorHandler) -> Opened:
    try:
        location = _retry_during_commit(path, lambda: locate(path))
    except CheckpointNotFoundError as error:
        found = _unfinished(path, error)
        if not found and error.kind != "missing":
            raise
        location = (found and found.remains) or _incomplete(path)
        if found or not location.files:  # else each missing file will be reported in its turn
            on_error(found.error if found else error)
    with hooks.operation("open", path=location.path):
        return _open(location, OpenFiles(MAX_HELD, tuning.read_size(None)), True, on_error)


def is_complete_at(location: Location) -> bool:
    """Whether all the files are there, at their full length. No values are read."""
    try:
        with OpenFiles(max_held=0) as files:
            return not read_contents(location, files, verify=True).unreadable_files
    except (CheckpointError, OSError):
        return False


def _open(location: Location, files: OpenFiles, verify: bool, on_error: ErrorHandler) -> Opened:
    try:
        return Opened(
            location, read_contents(location, files, verify=verify, on_error=on_error), files
        )
    except BaseException:
        files.close()
        raise


def _retry_during_commit(given: AnyPath, attempt: Callable[[], Found]) -> Found:
    """While a save renames several files the checkpoint is incomplete, but not for long."""
    for number in range(_ATTEMPTS):
        try:
            return attempt()
        except CheckpointNotFoundError as error:
            if visited():
                raise
            path = display_name(given)
            has_waited = leftovers.wait_for_saves(path if is_folder(path) else folder_of(path))
            # The first time, the save may have ended before we looked for it.
            if number and not has_waited and error.kind != "unfinished":
                raise
    return attempt()


def _unfinished(path: AnyPath, error: CheckpointNotFoundError) -> unfinished.Unfinished | None:
    if error.kind == "ambiguous":
        return None
    return unfinished.near(display_name(path), error.kind == "missing", is_complete_at)


def _state_file_target(path: str) -> str:
    """A read passes over a state file's checkpoint that is in pieces, but a check must not."""
    state = os.path.join(path, state_file.NAME) if is_folder(path) else path
    if os.path.basename(state) != state_file.NAME or not is_file(state) or find_by_prefix(state):
        return path
    folder = os.path.dirname(state)
    for reading in state_file.latest(state)[:1]:
        named = os.path.join(folder, naming.prefix_of(re.split(r"[/\\]", reading)[-1]))
        saves = leftovers.in_folder(folder, committing=True)
        has_remains = any(leftovers.belongs_to(save, named) for save in saves)
        if not find_by_prefix(named) and (
            has_remains or naming.existing_shards(named + naming.DATA)
        ):
            return named
    return path


def _incomplete(path: AnyPath) -> Location:
    try:
        return locate(path, whole=False)
    except CheckpointNotFoundError:
        return Location(display_name(path), ())
