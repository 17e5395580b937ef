"""An object store or a file server, through whichever fsspec file system its protocol has."""

from __future__ import annotations

import posixpath
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import fsspec

from ckptcodec.errors import UnsupportedError
from ckptcodec.storage.address import Address
from ckptcodec.storage.remote import options, versions
from ckptcodec.storage.remote.connection import Connection
from ckptcodec.storage.remote.failures import AccessError, NotOfferedError, exactly, replaced
from ckptcodec.storage.remote.objects import Objects
from ckptcodec.storage.remote.ranged import THREADS, RangedSource
from ckptcodec.storage.remote.store import RemoteStore
from ckptcodec.storage.remote.upload import Upload
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import Stat, Transaction

_WORTH_A_LISTING = 4  # questions about one folder
_THREAD_SAFE = ("memory", "hf", "hdfs")  # beside those that are asynchronous inside


class Bucket(RemoteStore):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        if address.scheme not in {*fsspec.available_protocols(), *fsspec.registry}:
            raise UnsupportedError(f"there is no protocol {address.scheme}://", file=address.root)
        kind = self._kind = fsspec.get_filesystem_class(address.scheme)
        given = options.for_protocol(address.scheme, address.options)

        def connect() -> Any:
            fs = kind(**options.for_file_system(kind, address.url(""), given))
            if not kind.async_impl:
                fs.invalidate_cache()  # huggingface_hub's starts with another's listings
            if options.speaks(kind, "sftp"):  # whose thread would keep the session open
                weakref.finalize(fs, fs.client.close)
            return fs

        self._is_thread_safe = kind.async_impl or address.scheme in _THREAD_SAFE
        self._connection = Connection(connect, is_thread_safe=self._is_thread_safe)
        self._objects = Objects(self._connection, address, kind)
        self._listings: dict[str, dict[str, Any] | None] = {}
        self._facts: dict[str, dict[str, Any]] = {}
        self._asked: Counter[str] = Counter()

    def require_writable(self) -> None:
        if options.speaks(self._kind, "hf"):  # where each file would be a commit of its own
            raise UnsupportedError(
                "hf:// can only be read",
                file=self._address.root,
                advice="save to a folder, and then run `hf upload`",
            )

    def transaction(
        self,
        prefix: str,
        *,
        is_single: bool,
        durable: bool,
        superseded: Callable[[], Sequence[str]],
    ) -> Transaction:
        self.require_writable()
        return Upload(self, self._objects, prefix, is_single=is_single, superseded=superseded)

    def create(self, key: str, *, durable: bool) -> AbstractContextManager[Sink]:
        return self._objects.put(key)

    def forget(self) -> None:
        """What was learnt, as the files are changing."""
        for known in (self._listings, self._facts, self._sources):
            known.clear()

    def _stat(self, key: str) -> Stat | None:
        if not key:
            return Stat("folder")
        info = self._info(key)
        if info.get("type") == "file":
            return Stat("file", info["size"])
        is_hidden = key in self._refusals and self._has_signs_of_a_folder(key)
        return Stat("folder") if info.get("type") == "directory" or is_hidden else None

    def _is_file(self, key: str) -> bool:
        return self._info(key).get("type") == "file"

    def _names(self, key: str) -> list[str]:
        return list(self._listing(key) or ())

    def _open(self, key: str) -> Source:
        info, name, url = self._info(key), self.display_name(key), self._objects.path(key)
        try:
            fetch = self._connection.call(name, lambda fs: versions.fetcher(fs, url, info))
        except FileNotFoundError:
            raise replaced(name) from None

        def fetch_range(start: int, stop: int) -> bytes:
            return self._connection.call(
                name, lambda fs: exactly(fetch(fs, start, stop), stop - start)
            )

        return RangedSource(
            name, info["size"], fetch_range, threads=THREADS if self._is_thread_safe else 1
        )

    def _info(self, key: str) -> dict[str, Any]:
        if key not in self._facts:
            folder, name = posixpath.split(key)
            self._asked[folder] += 1
            is_listed = folder in self._listings or self._asked[folder] > _WORTH_A_LISTING
            listing = self._listing(folder) if is_listed else None
            if listing and (listed := listing.get(name, {})).get("type") != "link":
                return dict(listed)
            self._facts[key] = self._ask(key, lambda fs, url: fs.info(url)) or {}
        return self._facts[key]

    def _listing(self, key: str) -> dict[str, Any] | None:
        if key not in self._listings:
            found = None
            if key or not options.speaks(self._kind, "hf"):  # there it would be of a whole account
                found = self._ask(key, lambda fs, url: fs.ls(url, detail=True))
            self.can_list = self.can_list and (found is not None or key not in self._refusals)
            itself = self._kind._strip_protocol(self._objects.path(key)).strip("/")
            self._listings[key] = found and {
                posixpath.basename(name): info
                for info in found
                if (name := info["name"].strip("/")) != itself
            }
        return self._listings[key]

    def _ask(self, key: str, question: Callable[[Any, str], Any]) -> Any:
        name, url = self.display_name(key), self._objects.path(key)
        try:
            with suppress(FileNotFoundError, NotOfferedError):
                return self._connection.call(name, lambda fs: question(fs, url))
        except AccessError as refusal:  # without the right to list, that is a store's "not there"
            self._refusals[key] = refusal
        return None
