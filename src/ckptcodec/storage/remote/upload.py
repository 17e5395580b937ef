"""Saving to an object store, where one object appears at once but there are no renames.

One file is uploaded in place. Several go up under temporary names, and are then copied on the
server in the order of ``local.file_set``: the old ones out, the new ones in, a bundle's index
last. Nothing keeps two saves to one name apart.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol, Self

from ckptcodec.errors import CheckpointError, CheckpointNotFoundError
from ckptcodec.metrics import hooks
from ckptcodec.storage.remote.failures import with_retries
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.temporary import NEW, new_name
from ckptcodec.wire.crc import Bytes

_PART = 32 << 20  # S3 takes 10,000 parts, so an object may have 312 GiB


class _Bucket(Protocol):
    fs: Any

    def display_name(self, key: str) -> str: ...
    def is_taken(self, key: str) -> bool: ...
    def names(self, key: str) -> list[str]: ...
    def forget(self) -> None: ...


class Upload:
    def __init__(
        self,
        bucket: _Bucket,
        prefix: str,
        *,
        is_single: bool,
        superseded: Callable[[], Sequence[str]],
    ) -> None:
        self._bucket, self._url = bucket, bucket.display_name
        self._prefix, self._is_single, self._superseded = prefix, is_single, superseded
        self.temporary = new_name(prefix) + NEW
        self._staged: dict[str, str] = {}
        self._has_the_only_copy = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._bucket.forget()
        try:
            if failure is None:
                self._commit()
        finally:
            self._bucket.forget()
            if not self._has_the_only_copy:
                self._discard(*self._staged.values(), *self._strays())
                self._bucket.forget()

    @contextmanager
    def create(self, key: str) -> Iterator[Sink]:
        place = key if self._is_single else self.temporary + key.removeprefix(self._prefix)
        with put(self._bucket.fs, self._url(place)) as sink:
            yield sink
        if place != key:
            self._staged[key] = place

    def adopt(self, key: str, written: str) -> None:
        self._staged[key] = written

    def _commit(self) -> None:
        superseded = self._superseded()
        old = [] if self._is_single else list(filter(self._bucket.is_taken, reversed(self._staged)))
        self._has_the_only_copy = bool(old)
        committed = []
        try:
            for key in old:
                self._delete(key)
            for key, place in self._staged.items():
                copy = partial(self._bucket.fs.cp_file, self._url(place), self._url(key))
                _request(self._url(key), copy)
                committed.append(key)
        except BaseException as error:
            self._discard(*reversed(committed))
            if old:
                kept = self._url(self.temporary)
                error.add_note(f"The new checkpoint's files were kept, as {kept}*")
            raise
        self._has_the_only_copy = False
        self._discard(*superseded)

    def _strays(self) -> list[str]:
        """What tasks wrote whose results never came back."""
        with suppress(CheckpointError):
            folder = posixpath.dirname(self.temporary)
            keys = (posixpath.join(folder, name) for name in self._bucket.names(folder))
            return [key for key in keys if key.startswith(self.temporary)]
        return []

    def _delete(self, key: str) -> None:
        _request(self._url(key), partial(self._bucket.fs.rm_file, self._url(key)))

    def _discard(self, *keys: str) -> None:
        for key in dict.fromkeys(keys):
            with suppress(CheckpointError):
                self._delete(key)


@contextmanager
def put(fs: Any, path: str) -> Iterator[Sink]:
    """The object appears on a clean exit. The store's library repeats a part that fails."""

    class Uploading:
        def write(self, data: Bytes) -> None:
            with hooks.transfer(len(data)):
                _request(path, lambda: file.write(data), retry=False)

    file = _request(path, lambda: fs.open(path, "wb", block_size=_PART, autocommit=False))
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
