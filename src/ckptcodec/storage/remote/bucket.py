"""An object store or a file server, through whichever fsspec file system its protocol has."""

from __future__ import annotations

import posixpath
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any, TypeAlias

import fsspec

from ckptcodec.errors import UnsupportedError
from ckptcodec.storage.address import Address
from ckptcodec.storage.remote import connection
from ckptcodec.storage.remote.connection import Connection, speaks
from ckptcodec.storage.remote.failures import AccessError, NotOfferedError, exactly, replaced
from ckptcodec.storage.remote.store import THREADS, RangedSource, RemoteStore
from ckptcodec.storage.remote.upload import Objects, Upload
from ckptcodec.storage.sink import Sink
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import Stat, Transaction

_WORTH_A_LISTING = 4  # questions about one folder
_THREAD_SAFE = ("memory", "hf", "hdfs")  # beside those that are asynchronous inside
Info: TypeAlias = Mapping[str, Any]
#: Takes a file system, a start and a stop. Raises FileNotFoundError if that version is gone.
Fetch: TypeAlias = Callable[[Any, int, int], bytes]

_VERSIONS = ("ETag", "etag", "generation", "blob_id", "xet_hash", "mtime", "modify", "created")
_HUB_PREFIXES = {"model": "", "dataset": "datasets/", "space": "spaces/"}


class Bucket(RemoteStore):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        if address.scheme not in {*fsspec.available_protocols(), *fsspec.registry}:
            raise UnsupportedError(f"there is no protocol {address.scheme}://", file=address.root)
        kind = self._kind = fsspec.get_filesystem_class(address.scheme)
        given = connection.for_protocol(address.scheme, address.options)

        def connect() -> Any:
            fs = kind(**connection.for_file_system(kind, address.url(""), given))
            if not kind.async_impl:
                fs.invalidate_cache()  # huggingface_hub's starts with another's listings
            if connection.speaks(kind, "sftp"):  # whose thread would keep the session open
                weakref.finalize(fs, fs.client.close)
            return fs

        self._is_thread_safe = kind.async_impl or address.scheme in _THREAD_SAFE
        self._connection = Connection(connect, is_thread_safe=self._is_thread_safe)
        self._objects = Objects(self._connection, address, kind)
        self._listings: dict[str, dict[str, Any] | None] = {}
        self._facts: dict[str, dict[str, Any]] = {}
        self._asked: Counter[str] = Counter()

    def require_writable(self) -> None:
        if connection.speaks(self._kind, "hf"):  # where each file would be a commit of its own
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
            fetch = self._connection.call(name, lambda fs: fetcher(fs, url, info))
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
            if key or not connection.speaks(
                self._kind, "hf"
            ):  # there it would be of a whole account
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


def fetcher(fs: Any, url: str, opened: Info) -> Fetch:
    if speaks(fs, "s3"):
        return _by_if_match(url, opened)
    if speaks(fs, "gs") and opened.get("generation"):
        return _as_it_is(url, generation=opened["generation"])
    if speaks(fs, "hf") and (pinned := _at_its_commit(fs, url)):
        _require_same(fs.info(pinned), opened)
        return _as_it_is(pinned, cache_type="none")
    return _checked_afterwards(url, opened)


def _as_it_is(url: str, **options: str) -> Fetch:
    """Where the URL or the options name one version."""
    return lambda fs, start, stop: bytes(fs.cat_file(url, start, stop, **options))


def _by_if_match(url: str, opened: Info) -> Fetch:
    """An open file of s3fs's sends its ETag with each request."""
    idle: dict[int, list[Any]] = {}  # each has a position, so each thread takes its own

    def fetch(fs: Any, start: int, stop: int) -> bytes:
        files = idle.setdefault(id(fs), [])
        try:
            file = files.pop()
        except IndexError:
            file = fs.open(url, "rb", cache_type="none")
            _require_same(file.details, opened)
        file.seek(start)
        data = bytes(file.read(stop - start))
        files.append(file)
        return data

    return fetch


def _checked_afterwards(url: str, opened: Info) -> Fetch:
    def fetch(fs: Any, start: int, stop: int) -> bytes:
        data = _read(fs, url, start, stop)
        fs.invalidate_cache()
        _require_same(fs.info(url), opened)
        return data

    return fetch


def _read(fs: Any, url: str, start: int, stop: int) -> bytes:
    if speaks(fs, "sftp"):
        with fs.open(url, "rb") as file:  # readv has many requests under way at once
            return b"".join(file.readv([(start, stop - start)]))
    return bytes(fs.cat_file(url, start, stop))


def _at_its_commit(fs: Any, url: str) -> str | None:
    """The URL with the commit that its branch is at; None in a bucket, which has no commits."""
    from huggingface_hub import HfApi

    path = fs.resolve_path(url)
    if (prefix := _HUB_PREFIXES.get(getattr(path, "repo_type", ""))) is None:
        return None
    hub = HfApi(endpoint=fs.endpoint, token=fs.token)
    commit = hub.repo_info(path.repo_id, repo_type=path.repo_type, revision=path.revision).sha
    return commit and f"hf://{prefix}{path.repo_id}@{commit}/{path.path_in_repo}"


def _require_same(now: Info, opened: Info) -> None:
    field = next((field for field in _VERSIONS if opened.get(field) and now.get(field)), "size")

    def identity(info: Info) -> tuple[object, ...]:
        # FTP's times are in whole seconds, but many servers also tell one file from the next.
        return info["size"], _version(info[field]), info.get("unique")

    if identity(now) != identity(opened):
        raise FileNotFoundError


def _version(value: object) -> str:
    """A listing and a reply may spell one ETag or time in two ways."""
    return str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
