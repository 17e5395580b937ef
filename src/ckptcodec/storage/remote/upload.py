"""Saving to an object store, where one object appears at once but there are no renames.

One file is uploaded in place. Several go up under temporary names, and are then copied on the
server in the order of ``storage.file_set``: the old ones out, the new ones in, a bundle's index
last. Nothing keeps two saves to one name apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self

from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, UnsupportedError
from ckptcodec.metrics import hooks
from ckptcodec.storage import files, leftovers
from ckptcodec.storage.remote.failures import with_retries
from ckptcodec.storage.sink import Sink
from ckptcodec.wire.crc import Bytes

_PART = 32 << 20  # S3 takes 10,000 parts, so an object may have 312 GiB


class Upload:
    def __init__(
        self, name: str, *, is_single: bool, superseded: Callable[[], Sequence[str]] = tuple
    ) -> None:
        self._store = writable(files.visited())
        self._name, self._is_single, self._superseded = name, is_single, superseded
        self.temporary = leftovers.new_name(name) + leftovers.NEW
        self._staged: dict[str, str] = {}
        self._has_the_only_copy = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._store.forget()
        try:
            if failure is None:
                self._commit()
        finally:
            self._store.forget()
            if not self._has_the_only_copy:
                self._discard(*self._staged.values(), *self._strays())
                self._store.forget()

    @contextmanager
    def create(self, path: str) -> Iterator[Sink]:
        place = path if self._is_single else self.temporary + path.removeprefix(self._name)
        with put(self._store, place) as sink:
            yield sink
        if place != path:
            self._staged[path] = place

    def adopt(self, path: str, written: str) -> None:
        self._staged[path] = written

    def _commit(self) -> None:
        fs, superseded = self._store.fs, self._superseded()
        old = [] if self._is_single else list(filter(files.is_file, reversed(self._staged)))
        self._has_the_only_copy = bool(old)
        committed = []
        try:
            for path in old:
                _request(path, partial(fs.rm_file, path))
            for path, place in self._staged.items():
                _request(path, partial(fs.cp_file, place, path))
                committed.append(path)
        except BaseException as error:
            self._discard(*reversed(committed))
            if old:
                error.add_note(f"The new checkpoint's files were kept, as {self.temporary}*")
            raise
        self._has_the_only_copy = False
        self._discard(*superseded)

    def _strays(self) -> list[str]:
        """What tasks wrote whose results never came back."""
        with suppress(CheckpointError):
            folder = self.temporary.rpartition("/")[0]
            paths = (f"{folder}/{name}" for name in files.list_folder(folder))
            return [path for path in paths if path.startswith(self.temporary)]
        return []

    def _discard(self, *paths: str) -> None:
        for path in dict.fromkeys(paths):
            with suppress(CheckpointError):
                _request(path, partial(self._store.fs.rm_file, path))


def writable(store: files.Store | None) -> Any:
    if not hasattr(store, "fs"):
        assert store is not None
        message = "web servers and archives can only be read; save to a folder or a bucket"
        raise UnsupportedError(message, file=store.address.root)
    return store


@contextmanager
def put(store: Any, path: str) -> Iterator[Sink]:
    """The object appears on a clean exit. The store's library repeats a part that fails."""

    class Uploading:
        def write(self, data: Bytes) -> None:
            with hooks.transfer(len(data)):
                _request(path, lambda: file.write(data), retry=False)

    file = _request(path, lambda: store.fs.open(path, "wb", block_size=_PART, autocommit=False))
    try:
        yield Sink(Uploading())
        with hooks.transfer(0):
            _request(path, file.close, retry=False)
            _request(path, file.commit)
    except BaseException:
        with suppress(Exception):
            file.discard()
        with suppress(AttributeError):
            file.closed = True  # or it would upload what it holds when it is collected
        raise


def _request(path: str, request: Callable[[], Any], *, retry: bool = True) -> Any:
    try:
        return with_retries(path, request, retry=retry)
    except FileNotFoundError:
        raise CheckpointNotFoundError(
            "there is no such bucket; create it first", file=path
        ) from None
