"""Replacing a file so that it is always the old or the new one, and removing what saves left."""

from __future__ import annotations

import errno
import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from ckptcodec.errors import CheckpointNotFoundError, InvalidArgumentError
from ckptcodec.metrics import hooks
from ckptcodec.storage import temporary
from ckptcodec.storage.local import lock
from ckptcodec.storage.sink import FileSink, Sink
from ckptcodec.storage.temporary import OLD, Leftover, lock_of, new_name

_BUFFER = 256 << 10


class _MeasuredFile(io.FileIO):
    def write(self, data: Any) -> int:
        with hooks.transfer(len(data)):
            return super().write(data)


class FileTransaction:
    """Writes the file ``name`` under a temporary name, and renames it on a clean exit.

    ``superseded`` lists the files that are to go with the old one. It is asked at the last moment,
    when other writers to ``name`` have been shut out.
    """

    def __init__(
        self, name: str, *, durable: bool, superseded: Callable[[], Sequence[str]] = tuple
    ) -> None:
        self._name = name
        self._durable = durable
        self._superseded = superseded
        self.temporary = new_name(name)
        self._has_the_only_copy = False  # under its temporary names, which then have to stay

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            if failure is None:
                with lock.exclusive(lock_of(self._name)) as is_alone:
                    self._commit()
                    self._clean_up()
                    if is_alone:
                        remove_interrupted(self._name)
        finally:
            self._clean_up()

    @contextmanager
    def create(self, path: str) -> Iterator[Sink]:
        require_replaceable(path)
        try:
            temporary = self._place_for(path)
            with create_file(temporary, durable=self._durable) as sink:
                _keep_mode(path, temporary)
                yield sink
        except OSError as error:
            if error.errno and str(error.filename or self.temporary).startswith(self.temporary):
                error.filename = path
            raise

    def adopt(self, path: str, written: str) -> None:
        """Take a finished file for ``path``. Its name starts with ``temporary``."""
        _keep_mode(path, written)
        os.replace(written, self._place_for(path))

    def _place_for(self, path: str) -> str:
        assert path == self._name
        return self.temporary

    def _commit(self) -> None:
        superseded = self._superseded()
        is_new, backup = not os.path.lexists(self._name), new_name(self._name)
        try:
            with suppress(OSError):  # without hard links there is no way back, but we can go on
                os.link(self._name, backup)
            self._replace()
            self._sync()
        except BaseException:
            if not os.path.lexists(self.temporary):
                with suppress(OSError):
                    if is_new:
                        os.unlink(self._name)
                    else:
                        os.replace(backup, self._name)
            raise
        finally:
            remove(backup)
        for number, path in enumerate(superseded):
            if sys.platform == "win32":  # where a deleted file may keep its name while it is open
                with suppress(OSError):
                    os.rename(path, f"{self.temporary}.gone{number}")
            remove(path)

    def _replace(self) -> None:
        """Windows will not rename a file over an open one, but it will rename that aside."""
        try:
            os.replace(self.temporary, self._name)
        except PermissionError:
            if sys.platform != "win32" or not os.path.isfile(self._name):
                raise
            os.rename(self._name, aside := self.temporary + OLD)
            self._has_the_only_copy = True
            try:
                os.rename(self.temporary, self._name)
            finally:
                if not os.path.lexists(self._name):
                    os.rename(aside, self._name)
                self._has_the_only_copy = False

    def _clean_up(self) -> None:
        if self._has_the_only_copy:
            return
        remove(self.temporary)
        remove_save(self.temporary)  # the rest of a set, and what was not adopted

    def _sync(self) -> None:
        if self._durable:
            sync_folder(folder_of(self._name))


@contextmanager
def create_file(path: str, *, durable: bool) -> Iterator[Sink]:
    with io.BufferedWriter(_MeasuredFile(path, "x"), _BUFFER) as file:
        yield FileSink(file)
        file.flush()
        if durable:
            _sync(file.fileno())


def _sync(descriptor: int) -> None:
    with hooks.transfer(0):
        if sys.platform == "darwin":  # whose fsync leaves the bytes in the drive's own cache
            import fcntl

            with suppress(OSError):  # not every file system has it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)


def _keep_mode(old: str, new: str) -> None:
    """A private file stays private, and writable by its owner."""
    with suppress(OSError):
        os.chmod(new, stat.S_IMODE(os.stat(old).st_mode) | stat.S_IWUSR)


def require_replaceable(path: str) -> None:
    """Refuse a path in no folder, and one where a rename would destroy a device or a pipe."""
    if not os.path.isdir(folder_of(path)):
        raise CheckpointNotFoundError(
            f"the folder {folder_of(path)} does not exist; create it first", file=path
        )
    try:
        mode = os.stat(path).st_mode  # once, since another writer may be at work
    except (OSError, ValueError):
        return
    if not stat.S_ISREG(mode):
        what = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
        raise InvalidArgumentError(f"this is {what}; give the name of a file to write", file=path)


def sync_folder(folder: str) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # Windows, or a folder that we may write to but not read
        return
    try:
        _sync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # the file system has no such thing
            raise
    finally:
        os.close(descriptor)


def folder_of(path: str) -> str:
    return os.path.dirname(path) or os.curdir


def remove_interrupted(target: str) -> None:
    """Having saved, and still holding the lock, remove what those who died holding it left.

    A save that has not begun to commit may still be running.
    """
    folder, name = os.path.split(target)
    found = _leftovers(folder)
    committing = {each.save for each in found.values() if each.is_of_a_commit}
    dead = {save for save in committing if temporary.belongs_to(save, name)}
    remove(*(path for path, each in found.items() if each.save in dead))


def remove_save(save: str) -> None:
    folder, name = os.path.split(save)
    remove(*(path for path, each in _leftovers(folder).items() if each.save == name))


def remove_all(folder: str, targets: Iterable[str]) -> None:
    """Remove the leftovers of every save to these names, none of which may still be running."""
    stems = set(map(temporary.stem, targets))
    remove(*(os.path.join(folder, stem + temporary.LOCK) for stem in stems))
    for path, each in _leftovers(folder).items():
        if each.save.rpartition(temporary.MARK)[0] in stems:
            remove(path)


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder or os.curdir)
    except (OSError, ValueError):  # the latter for a NUL in the path
        return []


def _leftovers(folder: str) -> dict[str, Leftover]:
    parsed = ((name, temporary.parse(name)) for name in names_in(folder))
    return {os.path.join(folder, name): leftover for name, leftover in parsed if leftover}
