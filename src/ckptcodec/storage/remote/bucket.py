"""An object store, through whichever fsspec file system its protocol has."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any

import fsspec

from ckptcodec.errors import UnsupportedError
from ckptcodec.storage.address import Address
from ckptcodec.storage.remote import upload
from ckptcodec.storage.remote.failures import AccessError, replaced, with_retries
from ckptcodec.storage.remote.ranged import RangedSource
from ckptcodec.storage.remote.store import RemoteStore
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import Stat, Transaction

_WORTH_A_LISTING = 4  # questions about one folder
_VERSIONS = ("ETag", "etag", "generation", "mtime", "created")


class Bucket(RemoteStore):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        if address.scheme not in fsspec.available_protocols():
            raise UnsupportedError(f"there is no protocol {address.scheme}://", file=address.root)
        kind = fsspec.get_filesystem_class(address.scheme)
        # fsspec keeps listings for good, and s3fs trusts a server to heed If-Match.
        options: dict[str, Any] = {"use_listings_cache": False}
        self._checks_versions = "s3" in kind.protocol
        if self._checks_versions:
            options["local_expiry_check"] = True
        if address.login:
            options |= kind._get_kwargs_from_urls(
                f"{address.scheme}://{address.login}@{address.host}"
            )
        self.fs = with_retries(address.root, lambda: kind(**options | dict(address.options)))
        self._listings: dict[str, dict[str, Any] | None] = {}
        self._facts: dict[str, dict[str, Any]] = {}
        self._asked: Counter[str] = Counter()

    def require_writable(self) -> None:
        return

    def transaction(
        self,
        prefix: str,
        *,
        is_single: bool,
        durable: bool,
        superseded: Callable[[], Sequence[str]],
    ) -> Transaction:
        # fsspec's memory:// shows a file from the moment that it is opened, so that is staged.
        is_single = is_single and self._address.scheme != "memory"
        return upload.Upload(self, prefix, is_single=is_single, superseded=superseded)

    def create(self, key: str, *, durable: bool) -> AbstractContextManager[Sink]:
        return upload.put(self.fs, self.display_name(key))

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
        return Stat("folder") if info.get("type") == "directory" else None

    def _names(self, key: str) -> list[str]:
        return list(self._listing(key) or ())

    def _open(self, key: str) -> Source:
        info = self._info(key)
        return RangedSource(self.display_name(key), info["size"], self._fetcher(key, info))

    def _info(self, key: str) -> dict[str, Any]:
        if key not in self._facts:
            folder, name = posixpath.split(key)
            self._asked[folder] += 1
            is_listed = folder in self._listings or self._asked[folder] > _WORTH_A_LISTING
            if is_listed and (listing := self._listing(folder)):
                return dict(listing.get(name, {}))
            self._facts[key] = self._ask(key, self.fs.info) or {}
        return self._facts[key]

    def _listing(self, key: str) -> dict[str, Any] | None:
        if key not in self._listings:
            found = self._ask(key, lambda url: self.fs.ls(url, detail=True))
            itself = self.fs._strip_protocol(self.display_name(key)).strip("/")
            self._listings[key] = found and {
                posixpath.basename(name): info
                for info in found
                if (name := info["name"].strip("/")) != itself
            }
        return self._listings[key]

    def _ask(self, key: str, question: Callable[[str], Any]) -> Any:
        try:
            return with_retries(self.display_name(key), lambda: question(self.display_name(key)))
        except FileNotFoundError:
            return None
        except AccessError as refusal:  # without the right to list, that is S3's "not there"
            self._refusals[key] = refusal
            return None

    def _fetcher(self, key: str, opened: dict[str, Any]) -> Callable[[int, int], bytes]:
        idle: list[Any] = []  # fsspec's files have a position, so each thread takes its own

        def require_same(now: dict[str, Any]) -> None:
            field = next((f for f in _VERSIONS if opened.get(f) and now.get(f)), "size")
            if len({(each["size"], _version(each[field])) for each in (now, opened)}) > 1:
                raise replaced(self.display_name(key))

        def fetch(start: int, stop: int) -> bytes:
            if not self._checks_versions:
                data: bytes = self.fs.cat_file(self.display_name(key), start, stop)
                require_same(self.fs.info(self.display_name(key)))
                return data
            try:
                file = idle.pop()
            except IndexError:
                file = self.fs.open(self.display_name(key), "rb", cache_type="none")
                require_same(file.details)
            file.seek(start)
            data = bytes(file.read(stop - start))
            idle.append(file)
            return data

        return fetch


def _version(value: object) -> str:
    """A listing and a reply may spell one ETag or time in two ways."""
    return str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
