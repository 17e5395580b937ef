"""Making, moving and deleting single files through fsspec."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fsspec import AbstractFileSystem

from ckptcodec.errors import CheckpointNotFoundError
from ckptcodec.metrics import hooks
from ckptcodec.storage.address import Address
from ckptcodec.storage.remote.connection import Connection
from ckptcodec.storage.remote.options import path_for, speaks
from ckptcodec.storage.sink import Sink
from ckptcodec.wire.crc import Bytes

_PART = 32 << 20  # S3 takes 10,000 parts, so an object may have 312 GiB


class Objects:
    """An object store shows a file only once it is whole, and copies where a file server moves."""

    def __init__(self, connection: Connection, address: Address, kind: Any) -> None:
        self._connection, self._address, self._kind = connection, address, kind
        self.is_object_store = bool(kind.async_impl)
        #: fsspec's default is to copy and delete.
        self.can_move = kind.mv is not AbstractFileSystem.mv

    def path(self, key: str) -> str:
        return path_for(self._kind, self._address, key)

    @contextmanager
    def put(self, key: str) -> Iterator[Sink]:
        """In an object store it appears on a clean exit. The library repeats a part that fails."""
        request, is_atomic = self._request, self.is_object_store
        is_sftp = speaks(self._kind, "sftp")  # which takes only bytes, and is slow with a buffer
        part = None if is_sftp else _PART

        class Uploading:
            def write(self, data: Bytes) -> None:
                with hooks.transfer(len(data)):
                    given = bytes(data) if is_sftp else data
                    request(key, lambda fs, url: file.write(given), retry=False)

        file = request(
            key, lambda fs, url: fs.open(url, "wb", block_size=part, autocommit=not is_atomic)
        )
        try:
            yield Sink(Uploading())
            with hooks.transfer(0):
                request(key, lambda fs, url: file.close(), retry=False)
                if is_atomic:
                    request(key, lambda fs, url: file.commit())
        except BaseException:
            with suppress(Exception):
                request(
                    key, lambda fs, url: file.discard() if is_atomic else file.close(), retry=False
                )
            with suppress(AttributeError):
                file.closed = True  # or it would upload what it holds when it is collected
            raise

    def copy(self, old: str, new: str) -> None:
        self._request(new, lambda fs, url: fs.cp_file(self.path(old), url))

    def move(self, old: str, new: str) -> None:
        """It is not tried again, as one whose reply was lost may have happened."""
        self._request(new, lambda fs, url: fs.mv(self.path(old), url), retry=False)

    def delete(self, key: str) -> None:
        self._request(key, lambda fs, url: fs.rm_file(url))

    def _request(self, key: str, job: Callable[[Any, str], Any], *, retry: bool = True) -> Any:
        name, url = self._address.root + key, self.path(key)
        try:
            return self._connection.call(name, lambda fs: job(fs, url), retry=retry)
        except FileNotFoundError:
            place = "bucket" if self.is_object_store else "folder"
            message = f"there is no such {place}; create it first"
            raise CheckpointNotFoundError(message, file=name) from None
