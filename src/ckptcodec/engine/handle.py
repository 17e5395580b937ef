"""Opening a checkpoint again, on a worker or after it was closed."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

from ckptcodec.discovery.contents import read_contents
from ckptcodec.discovery.names import Location
from ckptcodec.engine.opening import Opened
from ckptcodec.errors import DamageLog, FileChangedError
from ckptcodec.metrics import hooks
from ckptcodec.storage.open_files import OpenFiles, Stamp


@dataclass(frozen=True)
class _Reference:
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
