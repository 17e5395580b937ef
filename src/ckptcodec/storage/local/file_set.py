"""Replacing several files so that old and new ones never stand side by side.

No file system renames several files at once, and nothing in a v3 shard says which save it is
from. So all the old files are moved out before the first new one is moved in. Meanwhile the
checkpoint is incomplete, which any reader notices, and a whole one has a temporary name.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from ckptcodec.storage.local.atomic import FileTransaction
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
