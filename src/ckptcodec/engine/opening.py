"""Opening a checkpoint, allowing for unfinished saves, and opening it again on a worker."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ckptcodec.core import parallel
from ckptcodec.discovery import unfinished
from ckptcodec.discovery.contents import read_contents
from ckptcodec.discovery.names import Location
from ckptcodec.discovery.resolve import locate, state_file_target
from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    DamageLog,
    ErrorHandler,
    FileChangedError,
    UnknownFormatError,
    raise_error,
)
from ckptcodec.formats.base import Format
from ckptcodec.formats.contents import Contents
from ckptcodec.metrics import hooks
from ckptcodec.storage.open_files import MAX_HELD, OpenFiles, Stamp
from ckptcodec.storage.pipe import Readable
from ckptcodec.storage.store import StorePath

_ATTEMPTS = 20

Found = TypeVar("Found")


class Opened(NamedTuple):
    location: Location
    format: Format
    contents: Contents
    files: OpenFiles

    @property
    def has_checksums(self) -> bool:
        return self.format.has_checksums or self.files.have_checksums


def open_checkpoint(
    path: StorePath, *, verify: bool, read_size: int | None = None, max_held: int = MAX_HELD
) -> Opened:
    """Open a checkpoint, or say why not."""
    read_size = parallel.read_size(read_size)

    def attempt() -> Opened:
        return _open(locate(path), OpenFiles(max_held, read_size), verify, raise_error)

    with hooks.operation("open", path=str(path)):
        try:
            return _retry_during_commit(path, attempt)
        except CheckpointError as error:
            found = _unfinished(path, error)
            raise found.error if found else explainer(path)(error) from None


def open_damaged(path: StorePath, on_error: ErrorHandler) -> Opened:
    """Open whatever is left of a checkpoint. Raises only if the path leads to no trace of one."""
    try:
        location = _locate_damaged(state_file_target(path), on_error)
    except CheckpointError as error:
        raise explainer(path)(error) from None
    with hooks.operation("open", path=str(location.path)):
        return _open(location, OpenFiles(read_size=parallel.read_size(None)), True, on_error)


def explainer(path: StorePath) -> Callable[[CheckpointError], CheckpointError]:
    """What adds to an error the cause and the cure that a local folder may show."""
    if not path.store.is_local:
        return lambda error: error
    from ckptcodec.discovery.diagnosis import Diagnosis  # only a mistake pays for the import

    return Diagnosis(path).explain


def files_with_records(source: StorePath | Readable) -> Sequence[StorePath | Readable]:
    return locate(source).files if isinstance(source, StorePath) else [source]


def _locate_damaged(path: StorePath, on_error: ErrorHandler) -> Location:
    try:
        return _retry_during_commit(path, lambda: locate(path))
    except UnknownFormatError as error:  # an archive that is damaged, or has something else in it
        on_error(error)
        return Location(path, ())
    except CheckpointNotFoundError as error:
        if found := _unfinished(path, error):
            on_error(found.error)
            return found.remains or _locate_partial(path)
        if error.kind != "missing":
            raise
        location = _locate_partial(path)
        if not location.files:  # else each missing file will be reported in its turn
            on_error(error)
        return location


def _locate_partial(path: StorePath) -> Location:
    try:
        return locate(path, whole=False)
    except CheckpointNotFoundError:
        return Location(path, ())


def _open(location: Location, files: OpenFiles, verify: bool, on_error: ErrorHandler) -> Opened:
    try:
        format, contents = read_contents(location, files, verify=verify, on_error=on_error)
    except BaseException:
        files.close()
        raise
    return Opened(location, format, contents, files)


def _retry_during_commit(path: StorePath, attempt: Callable[[], Found]) -> Found:
    """While a save renames several files the checkpoint is incomplete, but not for long."""
    for number in range(_ATTEMPTS):
        try:
            return attempt()
        except CheckpointNotFoundError as error:
            folder = path if path.is_folder() else path.parent
            has_waited = path.store.wait_for_commits(folder.key)
            may_have_missed_it = number == 0  # the save may have ended before we looked for it
            if not (has_waited or may_have_missed_it or error.kind == "unfinished"):
                raise
    return attempt()


def _unfinished(path: StorePath, error: CheckpointError) -> unfinished.Unfinished | None:
    if not isinstance(error, CheckpointNotFoundError) or error.kind == "ambiguous":
        return None
    return unfinished.near(path, is_partly_there=error.kind == "missing")


class _Reference(NamedTuple):
    location: Location
    stamps: list[Stamp]
    verify: bool
    read_size: int | None

    def open(self) -> Opened:
        """Whatever is wrong with these very files was dealt with when they were first opened."""
        name, files = str(self.location.path), OpenFiles(read_size=self.read_size)
        with hooks.operation("open", path=name):
            found = read_contents(self.location, files, verify=self.verify, on_error=DamageLog())
        if files.stamps != self.stamps:
            files.close()
            message = "the checkpoint was replaced or removed after it was opened; open it again"
            raise FileChangedError(message, file=name)
        return Opened(self.location, *found, files)


class Handle:
    """An open checkpoint that pickles as a reference to its files, and to no later ones."""

    def __init__(self, reference: _Reference, opened: Opened | None = None) -> None:
        self._reference = reference
        self._opened = opened
        self._lock = threading.Lock()

    @classmethod
    def of(cls, opened: Opened, *, verify: bool = True) -> Handle:
        path, files = opened.location
        location = Location(path.absolute(), tuple(file.absolute() for file in files))
        return cls(
            _Reference(location, opened.files.stamps, verify, opened.files.read_size), opened
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self._reference,)

    @property
    def is_remote(self) -> bool:
        return not self._reference.location.path.store.is_local

    def get(self) -> Opened:
        """A copy opens the files when it is first asked, and closes them when it is dropped."""
        with self._lock:
            if self._opened is None:
                self._opened = self._reference.open()
            return self._opened
