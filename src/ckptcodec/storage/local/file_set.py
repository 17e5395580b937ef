"""Replacing several files so that old and new ones never stand side by side.

No file system renames several files at once, and nothing in a v3 shard says which save it is
from. So all the old files are moved out before the first new one is moved in. Meanwhile the
checkpoint is incomplete, which any reader notices, and a whole one has a temporary name.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ckptcodec.errors import CheckpointNotFoundError, InvalidArgumentError
from ckptcodec.storage import temporary
from ckptcodec.storage.local.atomic import FileTransaction, sync_folder
from ckptcodec.storage.temporary import NEW, OLD


class FileSetTransaction(FileTransaction):
    """Takes paths that start with ``name``. The last made is the first out and the last in."""

    def __init__(
        self, name: str, *, durable: bool, superseded: Callable[[], Sequence[str]] = tuple
    ) -> None:
        super().__init__(name, durable=durable, superseded=superseded)
        self._paths: list[str] = []
        self._old: list[str] = []

    def _place_for(self, path: str) -> str:
        self._paths.append(path)
        return self._aside(path)

    def _commit(self) -> None:
        old = self._old = [*filter(os.path.lexists, reversed(self._paths)), *self._superseded()]
        with suppress(OSError):  # without links, the old files are whole once these are not
            for path in self._paths:
                os.link(self._aside(path), self._aside(path, NEW))
        if old:
            self._sync()

        self._has_the_only_copy = True
        try:
            for path in old:
                os.replace(path, self._aside(path, OLD))
            if old:
                self._sync()
            for path in self._paths:
                os.replace(self._aside(path), path)
            self._sync()
        except BaseException:
            with suppress(OSError):
                self._roll_back()
                self._has_the_only_copy = False
            raise
        self._has_the_only_copy = False

    def _roll_back(self) -> None:
        for path in reversed(self._paths):
            if not os.path.lexists(self._aside(path)):
                os.rename(path, self._aside(path))
        for path in reversed(self._old):
            if os.path.lexists(self._aside(path, OLD)):
                os.rename(self._aside(path, OLD), path)

    def _aside(self, path: str, part: str = "") -> str:
        return self.temporary + part + path.removeprefix(self._name)


def require_can_fill(folder: str) -> None:
    parent = os.path.dirname(real := os.path.realpath(folder))
    if not os.path.isdir(parent):
        message = f"the folder {parent} does not exist; create it first"
        raise CheckpointNotFoundError(message, file=folder)
    if os.path.lexists(real) and not os.path.isdir(real):
        message = "this is not a folder; give the name of one to make"
        raise InvalidArgumentError(message, file=folder)


@contextmanager
def staged(folder: str) -> Iterator[str]:
    """Gives an empty folder. On a clean exit its files move to ``folder``, which may be new.

    They replace the files of the same names there, and leave all the others.
    """
    real = os.path.realpath(folder)
    exists = os.path.isdir(real)
    new = temporary.new_name(os.path.join(real, "export") if exists else real)
    os.mkdir(new)
    try:
        yield new
        if exists:
            with FileSetTransaction(os.path.join(real, ""), durable=True) as transaction:
                for name in sorted(os.listdir(new)):
                    transaction.adopt(os.path.join(real, name), os.path.join(new, name))
        else:
            os.rename(new, real)
            sync_folder(os.path.dirname(real))
    finally:
        import shutil  # which is slow to import, and only a save needs

        shutil.rmtree(new, ignore_errors=True)
