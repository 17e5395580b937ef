"""A web server, which has files but no listings."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, NamedTuple

from fsspec.implementations.http import HTTPFileSystem

from ckptcodec.errors import UnsupportedError
from ckptcodec.storage.address import Address
from ckptcodec.storage.remote.failures import AccessError, ShortReplyError, replaced, with_retries
from ckptcodec.storage.remote.ranged import PAGE, RangedSource
from ckptcodec.storage.remote.store import RemoteStore
from ckptcodec.storage.source import MemorySource, Source
from ckptcodec.storage.store import Stat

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


class WebServer(RemoteStore):
    can_list = False

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._fs = HTTPFileSystem(**address.options)
        self._heads: dict[str, _Reply | None] = {}

    def canonical(self, key: str) -> object:
        """A query may choose among versions of a file."""
        return super().canonical(key), self._address.query

    def _stat(self, key: str) -> Stat | None:
        if self._is_folder(key):
            return Stat("folder")
        return Stat("file", head.size) if (head := self._head(key)) else None

    def _names(self, key: str) -> list[str]:
        return []

    def _open(self, key: str) -> Source:
        head, name = self._head(key), self.display_name(key)
        assert head is not None
        if len(head.data) == head.size:
            return MemorySource(name, head.data)
        return RangedSource(name, head.size, partial(self._fetch, key, head), head.data)

    def _is_folder(self, key: str) -> bool:
        """A folder answers with a page, or not at all; but it has one of a few known files."""
        is_given = key == self._address.key.strip("/")
        if not is_given or key.endswith(".index") or "?????" in key:
            return False
        head = self._head(key)
        if (head and not head.is_page) or (not head and self._head(f"{key}.index")):
            return False
        return any(self._head(f"{key}/{sign}".lstrip("/")) for sign in _FOLDER_SIGNS)

    def _head(self, key: str) -> _Reply | None:
        """One request tells whether a file is there, its size, its version and how it starts."""
        if key not in self._heads:
            try:
                self._heads[key] = with_retries(
                    self.display_name(key), lambda: self._get(key, 0, PAGE)
                )
            except FileNotFoundError:
                self._heads[key] = None
            except AccessError as refusal:  # which is how many servers say "not there"
                self._heads[key], self._refusals[key] = None, refusal
        return self._heads[key]

    def _fetch(self, key: str, head: _Reply, start: int, stop: int) -> bytes:
        reply = self._get(key, start, stop)
        if (reply.size, reply.version) != (head.size, head.version):
            raise replaced(self.display_name(key))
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
                    file=self.display_name(key),
                )

        a = self._address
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
