"""A web server, which has no listings. A file is read by ranges, or else downloaded whole."""

from __future__ import annotations

import asyncio
import re
import threading
from contextlib import closing
from typing import NamedTuple

from aiohttp import ClientResponse, ClientResponseError

from ckptcodec.storage.address import Address
from ckptcodec.storage.remote.failures import AccessError, ShortReplyError, replaced
from ckptcodec.storage.remote.store import PAGE, RangedSource, RemoteStore
from ckptcodec.storage.remote.web_client import WebClient
from ckptcodec.storage.source import MemorySource, Source, source_of
from ckptcodec.storage.spool import SharedSpool
from ckptcodec.storage.store import Stat

_RANGE = re.compile(r"bytes ([0-9]+)-([0-9]+)/([0-9]+)")
_GZIPPED = (".gz", ".tgz")


class WebServer(RemoteStore):
    can_list = False

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._client = WebClient(address)
        self._files: dict[str, WebFile | None] = {}

    def canonical(self, key: str) -> object:
        """A query may choose among versions of a file."""
        return super().canonical(key), self._address.query

    def _stat(self, key: str) -> Stat | None:
        if self._has_signs_of_a_folder(key):
            return Stat("folder")
        return Stat("file", file.size) if (file := self._file(key)) else None

    def _is_file(self, key: str) -> bool:
        """A folder answers with a page, or not at all."""
        return bool((file := self._file(key)) and not file.is_page)

    def _names(self, key: str) -> list[str]:
        return []

    def _open(self, key: str) -> Source:
        file = self._file(key)
        assert file is not None
        return file.source()

    def _file(self, key: str) -> WebFile | None:
        if key not in self._files:
            try:
                self._files[key] = WebFile(self._client, key, self.display_name(key))
            except FileNotFoundError:
                self._files[key] = None
            except AccessError as refusal:  # which is how many servers say "not there"
                self._files[key], self._refusals[key] = None, refusal
        return self._files[key]


class _Reply(NamedTuple):
    data: bytes  # the start of the range; or if the server has no ranges, of the file
    size: int | None  # of the file
    version: str | None
    is_page: bool = False
    is_range: bool = False


class WebFile:
    """Making one takes a request, which tells whether it is there, its size and how it starts."""

    def __init__(self, client: WebClient, key: str, name: str) -> None:
        self._client, self._key, self._name = client, key, name
        self._lock = threading.Lock()
        self._copy: Source | None = None
        self._first = self._get(range(PAGE))
        self.is_page = self._first.is_page
        self.size = self._download().size if self._first.size is None else self._first.size

    def source(self) -> Source:
        head = self._first.data
        if len(head) == self.size:
            return MemorySource(self._name, head)
        return RangedSource(self._name, self.size, self._fetch, head)

    def _fetch(self, start: int, stop: int) -> bytes:
        parts = []
        # A server may send less than it was asked for.
        while start < stop and self._first.is_range and self._copy is None:
            reply = self._get(range(start, stop))
            self._require_same(reply.size, reply.version)
            if not reply.is_range:
                break
            parts.append(reply.data)
            start += len(reply.data)
        if start < stop:
            parts.append(self._download().read(start, stop - start))
        return b"".join(parts)

    def _get(self, span: range) -> _Reply:
        async def take(reply: ClientResponse) -> _Reply:
            if reply.status == 416:  # it is empty, or has shrunk
                return _Reply(b"", 0, None)
            _require_status(reply, 200, 206)
            version, is_page = _version(reply), "html" in reply.headers.get("Content-Type", "")
            sent = _RANGE.fullmatch(reply.headers.get("Content-Range", ""))
            if self._is_encoded(reply) or (reply.status == 206 and not sent):
                return _Reply(b"", None, version, is_page)
            if not sent:
                size = reply.content_length
                return _Reply(await _start_of(reply, min(PAGE, size or 0)), size, version, is_page)
            first, last, size = map(int, sent.groups())
            if first != span.start or last < first:
                raise ShortReplyError
            data = await _start_of(reply, min(span.stop, last + 1) - first)
            return _Reply(data, size, version, is_page, is_range=True)

        return self._client.get(self._key, span, take)

    def _download(self) -> Source:
        """Into a temporary file, once."""

        async def take(reply: ClientResponse) -> Source:
            _require_status(reply, 200)
            with closing(SharedSpool()) as spool:
                async for data in reply.content.iter_any():
                    spool.append(data)
                self._require_same(spool.size, _version(reply))
                return source_of(self._name, spool)

        with self._lock:
            if self._copy is None:
                decompress = not self._key.lower().endswith(_GZIPPED)
                self._copy = self._client.get(self._key, None, take, decompress=decompress)
            return self._copy

    def _is_encoded(self, reply: ClientResponse) -> bool:
        """Servers say that of a .gz file too, but its gzip is a part of the file."""
        is_said = reply.headers.get("Content-Encoding", "identity").lower() != "identity"
        return is_said and not self._key.lower().endswith(_GZIPPED)

    def _require_same(self, size: int | None, version: str | None) -> None:
        is_resized = None not in (size, self._first.size) and size != self._first.size
        if is_resized or version != self._first.version:
            raise replaced(self._name)


def _require_status(reply: ClientResponse, *expected: int) -> None:
    """The body of any other, even of a success such as 202, is not the file."""
    if reply.status not in expected:
        raise ClientResponseError(
            reply.request_info, (), status=reply.status, headers=reply.headers
        )


async def _start_of(reply: ClientResponse, size: int) -> bytes:
    try:
        return await reply.content.readexactly(size)
    except asyncio.IncompleteReadError:
        raise ShortReplyError from None


def _version(reply: ClientResponse) -> str | None:
    return reply.headers.get("ETag") or reply.headers.get("Last-Modified")
