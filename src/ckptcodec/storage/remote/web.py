"""A web server, which has files but no listings."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, NamedTuple

from fsspec.implementations.http import HTTPFileSystem

from ckptcodec.errors import UnsupportedError
from ckptcodec.storage.address import Address
from ckptcodec.storage.files import Store
from ckptcodec.storage.remote.failures import AccessError, ShortReplyError, replaced, with_retries
from ckptcodec.storage.remote.ranged import PAGE, RangedSource
from ckptcodec.storage.source import MemorySource, Source

_MAX_WHOLE = 16 << 20  # what we take in one piece from a server that ignores Range
_FOLDER_SIGNS = ("checkpoint", "saved_model.pb", "variables/variables.index")
_RANGE = re.compile(r"bytes ([0-9]+)-[0-9]+/([0-9]+)")


class _Reply(NamedTuple):
    data: bytes
    size: int  # of the file
    version: str | None
    is_page: bool


class _EmptyFileError(Exception):
    pass


class WebServer(Store):
    can_list = False

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._fs = HTTPFileSystem(**address.options)
        self._heads: dict[str, _Reply | None] = {}
        self._sources: dict[str, Source] = {}

    def is_file(self, key: str) -> bool:
        return self._head(key) is not None and not self.is_folder(key)

    def is_folder(self, key: str) -> bool:
        """A folder answers with a page, or not at all; but it has one of a few known files."""
        is_given = key == self.address.key.strip("/")
        if not is_given or key.endswith(".index") or "?????" in key:
            return False
        head = self._head(key)
        if (head and not head.is_page) or (not head and self._head(f"{key}.index")):
            return False
        return any(self._head(f"{key}/{sign}".lstrip("/")) for sign in _FOLDER_SIGNS)

    def names(self, key: str) -> list[str]:
        return []

    def source(self, key: str) -> Source:
        head, name = self._head(key), self.address.root + key
        assert head is not None
        if len(head.data) == head.size:
            return MemorySource(name, head.data)
        fetch = partial(self._fetch, key, head)
        return self._sources.setdefault(key, RangedSource(name, head.size, fetch, head.data))

    def _head(self, key: str) -> _Reply | None:
        """One request tells whether a file is there, its size, its version and how it starts."""
        if key not in self._heads:
            try:
                self._heads[key] = with_retries(
                    self.address.root + key, lambda: self._get(key, 0, PAGE)
                )
            except FileNotFoundError:
                self._heads[key] = None
            except AccessError as refusal:  # which is how many servers say "not there"
                self._heads[key], self.refusals[key] = None, refusal
        return self._heads[key]

    def _fetch(self, key: str, head: _Reply, start: int, stop: int) -> bytes:
        reply = self._get(key, start, stop)
        if (reply.size, reply.version) != (head.size, head.version):
            raise replaced(self.address.root + key)
        return reply.data[start:stop] if len(reply.data) == reply.size else reply.data

    def _get(self, key: str, start: int, stop: int) -> _Reply:
        """fsspec sends Range but does not look at what comes back, so we do, before the body."""
        seen: list[Any] = []

        async def inspect(response: Any) -> None:
            if response.status == 416 and not start:
                response.release()
                raise _EmptyFileError
            response.raise_for_status()
            seen[:] = response.status, response.headers
            is_small = (response.content_length or 0) <= _MAX_WHOLE
            if response.status != 206 and not is_small:
                response.close()
                raise UnsupportedError(
                    "this server ignores Range, and the file is too large to take whole; "
                    "download it first",
                    file=self.address.root + key,
                )

        a = self.address
        url = f"{a.scheme}://{a.login and f'{a.login}@'}{a.host}/{key.replace('?', '%3F')}{a.query}"
        headers = {**a.options.get("headers", {}), "Accept-Encoding": "identity"}
        try:
            data = self._fs.cat_file(url, start, stop, headers=headers, raise_for_status=inspect)
        except _EmptyFileError:
            return _Reply(b"", 0, None, False)
        status, headers = seen
        size = len(data)
        if status == 206:
            sent = _RANGE.fullmatch(headers.get("Content-Range", ""))
            if not sent or int(sent[1]) != start or size != min(stop, int(sent[2])) - start:
                raise ShortReplyError
            size = int(sent[2])
        version = headers.get("ETag") or headers.get("Last-Modified")
        return _Reply(data, size, version, "html" in headers.get("Content-Type", ""))
