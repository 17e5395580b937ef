"""Saving to a remote store.

One file goes straight into an object store. All else goes up under temporary names, and is then
put in place in the order of ``local.file_set``: the old files out, the new ones in, a bundle's
index last. Nothing keeps two saves to one name apart.

A store that can move keeps the old files aside until that is done. One that can only copy has to
delete them first, and does so only after it has copied and deleted a trial file.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol, Self

from fsspec import AbstractFileSystem

from ckptcodec.errors import CheckpointError, CheckpointNotFoundError, shell_word, warn, with_advice
from ckptcodec.metrics import hooks
from ckptcodec.storage.address import Address
from ckptcodec.storage.remote.connection import Connection, path_for, speaks
from ckptcodec.storage.remote.failures import AccessError, NotOfferedError
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.temporary import NEW, OLD, new_name
from ckptcodec.wire.crc import Bytes

_PART = 32 << 20  # S3 takes 10,000 parts, so an object may have 312 GiB
_REFUSALS = (AccessError, CheckpointNotFoundError, NotOfferedError)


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
    def put(self, key: str, replaced: str | None = None) -> Iterator[Sink]:
        """In an object store it appears on a clean exit. The library repeats a part that fails.

        Over SFTP it gets the permissions of the file that it is to replace.
        """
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
            with suppress(CheckpointError):
                if is_sftp and replaced:
                    request(replaced, lambda fs, url: file.chmod(fs.ftp.stat(url).st_mode & 0o777))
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


class _Bucket(Protocol):
    def display_name(self, key: str) -> str: ...
    def is_taken(self, key: str) -> bool: ...
    def refusal(self, key: str) -> CheckpointError | None: ...
    def names(self, key: str) -> list[str]: ...
    def forget(self) -> None: ...


class Upload:
    def __init__(
        self,
        bucket: _Bucket,
        objects: Objects,
        prefix: str,
        *,
        is_single: bool,
        superseded: Callable[[], Sequence[str]],
    ) -> None:
        self._bucket, self._objects = bucket, objects
        self._prefix, self._superseded = prefix, superseded
        self._is_direct = is_single and objects.is_object_store
        self._save = new_name(prefix)
        self.temporary = self._save + NEW
        self._staged: dict[str, str] = {}
        self._keeps_its_files = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._bucket.forget()
        try:
            if failure is None:
                self._commit()
        finally:
            self._bucket.forget()
            if not self._keeps_its_files:
                self._discard(*self._leftovers())
                self._bucket.forget()

    @contextmanager
    def create(self, key: str) -> Iterator[Sink]:
        if not self._is_direct:
            self._staged[key] = self._aside(key, NEW)
        with self._objects.put(self._staged.get(key, key), key) as sink:
            yield sink

    def adopt(self, key: str, written: str) -> None:
        self._staged[key] = written

    def _commit(self) -> None:
        superseded = self._superseded()
        keys = list(reversed(self._staged))
        old = [key for key in keys if self._bucket.is_taken(key)]
        hidden = [key for key in keys if key not in old and self._may_be_hidden(key)]
        if self._objects.can_move and not self._objects.is_object_store:
            self._replace_by_moving(old, hidden)
        else:
            try:
                self._replace_by_copying(old, hidden)
            except NotOfferedError:
                if self._keeps_its_files or not self._objects.can_move:
                    raise
                self._replace_by_moving(old, hidden)
        self._discard(*superseded)

    def _may_be_hidden(self, key: str) -> bool:
        """A store that denies a file which was just written may deny an old one too."""
        return bool(self._bucket.refusal(key)) or not self._bucket.is_taken(self._staged[key])

    def _replace_by_moving(self, old: list[str], hidden: list[str]) -> None:
        """``hidden`` are the keys of which the store will not say whether they are taken."""
        done: list[tuple[str, str]] = []
        is_placing = False

        def move(source: str, target: str) -> None:
            self._objects.move(source, target)
            done.append((source, target))

        try:
            for key in old:
                move(key, self._aside(key, OLD))
            for key in hidden:
                with suppress(*_REFUSALS):
                    move(key, self._aside(key, OLD))
            is_placing = True
            for key, place in self._staged.items():
                move(place, key)
        except BaseException as error:
            # After anything but a refusal, the last move may have happened, so none is undone.
            is_undone = isinstance(error, _REFUSALS) and self._undo(done)
            if old or hidden or not is_undone:
                is_whole = is_undone or not is_placing
                self._keep_the_new_files(error, is_whole=is_whole, is_old_in_place=is_undone)
            raise
        self._discard(*(self._aside(key, OLD) for key in hidden))  # which no listing will show

    def _undo(self, moves: list[tuple[str, str]]) -> bool:
        try:
            for source, target in reversed(moves):
                self._objects.move(target, source)
        except CheckpointError:
            return False
        return True

    def _replace_by_copying(self, old: list[str], hidden: list[str]) -> None:
        if old:
            self._try_copying()
        copied = []
        try:
            for key in old:
                self._objects.delete(key)
            for key, place in self._staged.items():
                self._objects.copy(place, key)
                copied.append(key)
        except BaseException as error:
            self._discard(*reversed(copied))
            if old or (hidden and copied):
                self._keep_the_new_files(error, is_whole=True, is_old_in_place=False)
            raise

    def _try_copying(self) -> None:
        trial, copy = f"{self._save}.trial", f"{self._save}.trial-copy"
        try:
            with self._objects.put(trial) as sink:
                sink.write(b"0")
            self._objects.copy(trial, copy)
            self._objects.delete(copy)
        except CheckpointError as error:
            advice = "it has to copy and delete to replace a checkpoint, so the old one was kept"
            raise with_advice(error, advice) from None
        finally:
            self._discard(trial)

    def _keep_the_new_files(
        self, error: BaseException, *, is_whole: bool, is_old_in_place: bool
    ) -> None:
        """And say so: in place of an error of ours, or beside any other."""
        self._keeps_its_files = True
        kept = self._bucket.display_name(self.temporary)
        if is_whole and all(place == self._aside(key, NEW) for key, place in self._staged.items()):
            cure = (
                f"with the same login and options, run: ckpt-inspect salvage {shell_word(kept)} NEW"
            )
        else:  # no one prefix opens them
            names = (map(posixpath.basename, pair) for pair in self._staged.items())
            renames = ", ".join(f"{place} to {key}" for key, place in names)
            cure = f"rename each of these that is still there: {renames}"
        state = "is as it was"
        if not is_old_in_place:
            state = f"may not be whole, and files that were moved aside have {OLD} in their names"
        advice = (
            f"the old checkpoint {state}. The new one's files were kept as {kept}*; "
            f"to recover it, {cure}"
        )
        if isinstance(error, CheckpointError):
            raise with_advice(error, advice) from None
        warn(f"the save was stopped, and {advice}")

    def _aside(self, key: str, part: str) -> str:
        return self._save + part + key.removeprefix(self._prefix)

    def _leftovers(self) -> list[str]:
        """With what tasks wrote whose results never came back, if the store can list them."""
        folder, names = posixpath.dirname(self._save), []
        with suppress(CheckpointError):
            names = self._bucket.names(folder)
        keys = (posixpath.join(folder, name) for name in names)
        return [key for key in keys if key.startswith(self._save)] or [*self._staged.values()]

    def _discard(self, *keys: str) -> None:
        for key in keys:
            with suppress(CheckpointError):
                self._objects.delete(key)
