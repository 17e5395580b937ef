"""Replacing several files so that old and new ones never stand side by side.

No file system renames several files at once, and nothing in a v3 shard says which save it is
from. So all the old files are moved out before the first new one is moved in. Meanwhile the
checkpoint is incomplete, which any reader notices, and a whole one lies in the temporary folder.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from ckptcodec.storage.atomic import Transaction
from ckptcodec.storage.leftovers import NEW, OLD
from ckptcodec.storage.paths import folder_of


class FileSetTransaction(Transaction):
    """Takes files that lie beside ``name``. The last made is the first out and the last in."""

    def __init__(
        self, name: str, *, durable: bool, superseded: Callable[[], Sequence[str]] = tuple
    ) -> None:
        super().__init__(name, durable=durable, superseded=superseded)
        self._paths: list[str] = []
        self._has_the_only_copy = False

    def _place_for(self, path: str) -> str:
        if not self._paths:
            os.mkdir(self._temporary)
        self._paths.append(path)
        return self._inside(path)

    def _commit(self) -> None:
        folder = folder_of(self._name)
        old = [*filter(os.path.lexists, reversed(self._paths)), *self._superseded()]
        new_folder, old_folder = (os.path.join(self._temporary, part) for part in (NEW, OLD))
        os.mkdir(new_folder)
        os.mkdir(old_folder)
        with suppress(OSError):  # without links, the old files are whole once these are not
            for path in self._paths:
                os.link(self._inside(path), self._inside(path, NEW))
        if old:
            self._sync(new_folder, self._temporary, folder)

        self._has_the_only_copy = True
        try:
            for path in old:
                os.replace(path, self._inside(path, OLD))
            if old:
                self._sync(old_folder, folder)
            for path in self._paths:
                os.replace(self._inside(path), path)
            self._sync(folder)
        except BaseException:
            with suppress(OSError):
                self._roll_back(old)
                self._has_the_only_copy = False
            raise
        self._has_the_only_copy = False

    def _roll_back(self, old: list[str]) -> None:
        for path in reversed(self._paths):
            if not os.path.lexists(self._inside(path)):
                os.rename(path, self._inside(path))
        for path in reversed(old):
            if os.path.lexists(self._inside(path, OLD)):
                os.rename(self._inside(path, OLD), path)

    def _clean_up(self) -> None:
        if not self._has_the_only_copy:
            super()._clean_up()

    def _inside(self, path: str, part: str = "") -> str:
        return os.path.join(self._temporary, part, os.path.basename(path))
