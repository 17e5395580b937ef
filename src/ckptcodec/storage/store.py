"""Where files are: a store, and a key in it.

Finding a checkpoint takes many questions about names that are made from the given one. All are
put to the same store, so a remote state file can't lead to a local file.
"""

from __future__ import annotations

import fnmatch
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol, Self

from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, UnsupportedError
from ckptcodec.storage.address import Address
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import Source

Kind = Literal["file", "folder", "pipe", "other"]


class Stat(NamedTuple):
    kind: Kind
    size: int = 0
    #: In nanoseconds since the epoch; 0 if that is not known.
    modified: int = 0
    #: Changes when the file is replaced or written to. None where each read checks that instead.
    version: object = None


class Transaction(Protocol):
    """New files, which take their places together on a clean exit, and else vanish."""

    #: What the keys of files that are to be adopted start with.
    temporary: str

    def __enter__(self) -> Self: ...

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None: ...

    def create(self, key: str) -> AbstractContextManager[Sink]:
        """The file that is made last is put in place last."""

    def adopt(self, key: str, written: str) -> None:
        """Take for ``key`` a finished file that ``Store.create`` has made."""


class Store(ABC):
    """The local disk, a bucket, a web server or an archive. Making one does no I/O.

    A remote store remembers what it has learnt, and so serves for one job.
    """

    can_list = True
    is_local = False
    #: ``posixpath`` or ``os.path``, by which keys are joined and split.
    syntax: Any = posixpath

    @abstractmethod
    def stat(self, key: str) -> Stat | None:
        """None if there is nothing."""

    @abstractmethod
    def names(self, key: str) -> list[str]:
        """What is in a folder, sorted; nothing if it can't be listed."""

    @abstractmethod
    def open(self, key: str, *, hold: bool = True) -> Source:
        """Without ``hold``, the source keeps no descriptor between reads."""

    @abstractmethod
    def display_name(self, key: str) -> str:
        """For messages. It has none of a URL's secrets."""

    @abstractmethod
    def address(self, key: str) -> Address | str:
        """What finds the key again from another folder or process."""

    @abstractmethod
    def canonical(self, key: str) -> object:
        """Equal for the keys of one file, whatever stores they are in."""

    def absolute(self, key: str) -> str:
        return key

    def container(self) -> StorePath | None:
        """The file that this store is the inside of, if it is an archive."""
        return None

    def join(self, folder: str, name: str) -> str:
        return posixpath.join(folder, name.lstrip("/"))

    def glob(self, pattern: str) -> list[str]:
        """Brackets are too common in names to be wild."""
        folder, name = posixpath.split(pattern)
        matches = fnmatch.filter(self.names(folder), name.replace("[", "[[]"))
        return [self.join(folder, match) for match in matches]

    def is_taken(self, key: str) -> bool:
        """Whether a file of this name would replace something."""
        return (found := self.stat(key)) is not None and found.kind == "file"

    def refusal(self, key: str) -> CheckpointError | None:
        """Why the key seemed not to be there, if the store would not say."""
        return None

    def missing(self, key: str) -> CheckpointError:
        return self.refusal(key) or CheckpointNotFoundError(
            f"{self.syntax.basename(key)} is missing",
            file=self.display_name(key),
            kind="missing",
            advice="put it beside the checkpoint's other files",
        )

    def wait_for_commits(self, folder: str) -> bool:
        """Wait for the saves that are replacing files in a folder, and say if there were any."""
        return False

    def require_writable(self) -> None:
        raise self._read_only()

    def require_replaceable(self, key: str) -> None:
        """Refuse now a key that a transaction would fail on, or should not replace."""
        self.require_writable()

    def scratch_folder(self, key: str) -> str | None:
        """The local folder for data on its way to ``key``; None for the system's."""
        return None

    def transaction(
        self,
        prefix: str,
        *,
        is_single: bool,
        durable: bool,
        superseded: Callable[[], Sequence[str]],
    ) -> Transaction:
        """For the file ``prefix`` if ``is_single``, and else for keys that start with it.

        ``superseded`` gives the other such keys that are to go. It is asked at the last moment.
        """
        raise self._read_only()

    def create(self, key: str, *, durable: bool) -> AbstractContextManager[Sink]:
        """A new file outside any transaction, for one to adopt."""
        raise self._read_only()

    def _read_only(self) -> UnsupportedError:
        message = "web servers and archives can only be read; save to a folder or a bucket"
        return UnsupportedError(message, file=self.display_name(""))


class StorePath:
    """``path / name`` is in a folder, and ``path + suffix`` beside a prefix.

    It is no ``os.PathLike``, so that a URL can't be taken for a local file by mistake.
    """

    __slots__ = ("key", "store")

    def __init__(self, store: Store, key: str) -> None:
        self.store, self.key = store, key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StorePath) and (self.store, self.key) == (other.store, other.key)

    def __hash__(self) -> int:
        return hash((self.store, self.key))

    def __repr__(self) -> str:
        return f"<StorePath {self}>"

    def __str__(self) -> str:
        return self.store.display_name(self.key)

    def __truediv__(self, name: str) -> StorePath:
        return self.with_key(self.store.join(self.key, name))

    def __add__(self, suffix: str) -> StorePath:
        return self.with_key(self.key + suffix)

    def __reduce__(self) -> tuple[Any, ...]:
        return StorePath, (self.store, self.absolute().key)

    @property
    def name(self) -> str:
        name: str = self.store.syntax.basename(self.key)
        return name

    @property
    def parent(self) -> StorePath:
        return self.with_key(self.store.syntax.dirname(self.key))

    def with_key(self, key: str) -> StorePath:
        return StorePath(self.store, key)

    def with_name(self, name: str) -> StorePath:
        return self.with_key(self.key.removesuffix(self.name) + name)

    def absolute(self) -> StorePath:
        return self.with_key(self.store.absolute(self.key))

    def address(self) -> Address | str:
        return self.store.address(self.key)

    def canonical(self) -> object:
        return self.store.canonical(self.key)

    def outermost(self) -> StorePath:
        """The archive that the file is in, or else the file itself."""
        archive = self.store.container()
        return archive.outermost() if archive else self

    def stat(self) -> Stat | None:
        return self.store.stat(self.key)

    def exists(self) -> bool:
        return self.stat() is not None

    def is_file(self) -> bool:
        return self._is("file")

    def is_folder(self) -> bool:
        return self._is("folder")

    def is_pipe(self) -> bool:
        return self._is("pipe")

    def is_taken(self) -> bool:
        return self.store.is_taken(self.key)

    def modified(self) -> int:
        return found.modified if (found := self.stat()) else 0

    def names(self) -> list[str]:
        return self.store.names(self.key)

    def children(self) -> list[StorePath]:
        return [self / name for name in self.names()]

    def open(self, *, hold: bool = True) -> Source:
        return self.store.open(self.key, hold=hold)

    def write(self, content: bytes | Iterable[bytes]) -> None:
        """Replace the file, atomically and durably."""
        saving = self.store.transaction(self.key, is_single=True, durable=True, superseded=tuple)
        with saving as transaction, transaction.create(self.key) as sink:
            for chunk in [content] if isinstance(content, bytes) else content:
                sink.write(chunk)

    def refusal(self) -> CheckpointError | None:
        return self.store.refusal(self.key)

    def missing(self) -> CheckpointError:
        return self.store.missing(self.key)

    def _is(self, kind: Kind) -> bool:
        return (found := self.stat()) is not None and found.kind == kind
