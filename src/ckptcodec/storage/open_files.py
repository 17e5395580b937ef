"""The files of one checkpoint, which close together."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import TypeAlias

from ckptcodec.storage.source import FileSource, Source
from ckptcodec.storage.store import StorePath

MAX_HELD = 64  # descriptors for one checkpoint; some systems allow a process only 256

_WINDOWS_DESCRIPTORS = 8192  # its limit, which cannot be asked for

#: A file's size and time, which every machine that sees the file agrees on.
Stamp: TypeAlias = tuple[int, int]


class OpenFiles(ExitStack):
    def __init__(self, max_held: int = MAX_HELD, read_size: int | None = None) -> None:
        super().__init__()
        self.read_size = read_size
        self._max_held = min(max_held, _spare_descriptors())
        self._versions: dict[StorePath, object] = {}
        #: In the order in which they were opened.
        self.sources: dict[StorePath, Source] = {}
        self.stamps: list[Stamp] = []
        #: What a format has opened inside its files, such as the weights in a .keras archive.
        self.members: list[Source] = []

    def open(self, path: StorePath) -> Source:
        """The same source, however often it is asked for."""
        if path not in self.sources:
            if (found := path.stat()) and found.kind == "file":
                self.stamps.append((found.size, found.modified))
                if found.version is not None:
                    self._versions[path.absolute()] = found.version
            source = self.enter_context(path.open(hold=len(self.sources) < self._max_held))
            source.read_size = self.read_size or source.read_size
            self.sources[path] = source
        return self.sources[path]

    @property
    def have_checksums(self) -> bool:
        """Whether an archive has checksums for the files, or for the members that are read."""
        return any(source.has_checksum for source in (*self.sources.values(), *self.members))

    def check_later_reads(self) -> None:
        for source in (*self.sources.values(), *self.members):
            source.check_later_reads()

    def are_unchanged(self) -> bool:
        """Whether each file is still in its place, as it was when it was opened."""
        now = ((path.stat(), version) for path, version in self._versions.items())
        return all(found and found.version == version for found, version in now)


def _spare_descriptors() -> int:
    """How many more files may be held open. All our checkpoints share half of the limit."""
    limit = _WINDOWS_DESCRIPTORS
    if sys.platform != "win32":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) == resource.RLIM_INFINITY:
            return sys.maxsize
    return limit // 2 - len(FileSource.held)
