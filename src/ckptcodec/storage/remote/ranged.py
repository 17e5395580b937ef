"""A remote file, read by ranges."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ckptcodec.metrics import hooks
from ckptcodec.storage.remote.failures import ShortReplyError, replaced, with_retries
from ckptcodec.storage.source import Source

#: Small reads come in crowds (a footer and its index, a trailer and the next header), so they
#: fetch whole pages, which are kept. There is no other read-ahead.
PAGE = 32 << 10
_MAX_PAGES = 64
_READ_SIZE = 8 << 20


class RangedSource(Source):
    """``fetch(start, stop)`` has to fail if the file is no longer the one that was opened."""

    read_size = _READ_SIZE

    def __init__(
        self, name: str, size: int, fetch: Callable[[int, int], bytes], head: bytes = b""
    ) -> None:
        self.name = name
        self.size = size
        self._fetch = fetch
        self._pages = {0: head} if len(head) == min(PAGE, size) else {}
        self._lock = threading.Lock()

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset, size)
        if size > 2 * PAGE:
            return self._request(offset, offset + size)
        numbers = range(offset // PAGE, -(-(offset + size) // PAGE) if size else 0)
        pages = {number: self._pages.get(number, b"") for number in numbers}
        if absent := [number for number, page in pages.items() if not page]:
            data = self._request(absent[0] * PAGE, min(self.size, (absent[-1] + 1) * PAGE))
            with self._lock:
                for number in absent:
                    at = (number - absent[0]) * PAGE
                    pages[number] = self._pages[number] = data[at : at + PAGE]
                while len(self._pages) > _MAX_PAGES:
                    del self._pages[next(iter(self._pages))]
        return b"".join(pages.values())[offset % PAGE :][:size]

    def read_into(self, offset: int, buffer: memoryview) -> None:
        buffer[:] = self.read(offset, len(buffer))

    def view(self, offset: int, size: int) -> memoryview | None:
        return None

    def close(self) -> None:
        """The connections are the library's, and outlive us."""

    def _request(self, start: int, stop: int) -> bytes:
        def request() -> bytes:
            if len(data := self._fetch(start, stop)) != stop - start:
                raise ShortReplyError
            return data

        try:
            with hooks.transfer(stop - start):
                return with_retries(self.name, request)
        except FileNotFoundError:
            raise replaced(self.name) from None
