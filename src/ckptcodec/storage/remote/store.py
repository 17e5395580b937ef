"""What the stores behind URLs have in common: keys below the URL's root, and reads by ranges."""

from __future__ import annotations

import copy
import posixpath
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ckptcodec.core import parallel
from ckptcodec.errors import CheckpointError
from ckptcodec.metrics import hooks
from ckptcodec.storage.address import Address
from ckptcodec.storage.remote.failures import replaced
from ckptcodec.storage.source import REMOTE_READ, Source
from ckptcodec.storage.store import Stat, Store

_FOLDER_SIGNS = ("checkpoint", "saved_model.pb", "variables/variables.index")
#: Small reads come in crowds (a footer and its index, a trailer and the next header), so they
#: fetch whole pages, which are kept.
PAGE = 32 << 10
THREADS = 8
_MAX_PAGES = 64


class RemoteStore(Store):
    """Its own abstract methods get keys with no "..", and no slash at either end."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._sources: dict[str, Source] = {}
        #: By key, the refusals that were taken to mean "not there".
        self._refusals: dict[str, CheckpointError] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._address,)

    def stat(self, key: str) -> Stat | None:
        found = self._stat(_normal(key))
        return None if found and found.kind == "file" and key.endswith("/") else found

    def names(self, key: str) -> list[str]:
        return sorted(self._names(_normal(key)))

    def open(self, key: str, *, hold: bool = True) -> Source:
        found, normal = self.stat(key), _normal(key)
        if found is None or found.kind != "file":
            raise self.missing(key)
        if normal not in self._sources:
            self._sources[normal] = self._open(normal)
        return self._sources[normal]

    def display_name(self, key: str) -> str:
        return self._address.root + key

    def address(self, key: str) -> Address:
        return self._address._replace(key=key)

    def canonical(self, key: str) -> object:
        return self.display_name(_normal(key))

    def refusal(self, key: str) -> CheckpointError | None:
        return copy.copy(self._refusals.get(_normal(key)))  # each caller adds its own place

    def _has_signs_of_a_folder(self, key: str) -> bool:
        """Without listings, the given key is a folder if it has one of a few known files."""
        is_given = key == self._address.key.strip("/")
        if not is_given or key.endswith(".index") or "?????" in key:
            return False
        if self._is_file(key) or self._is_file(f"{key}.index"):
            return False
        return any(self._is_file(f"{key}/{sign}".lstrip("/")) for sign in _FOLDER_SIGNS)

    def _is_file(self, key: str) -> bool:
        """Asked by the above, and so it can't use that."""
        return False

    @abstractmethod
    def _stat(self, key: str) -> Stat | None: ...

    @abstractmethod
    def _names(self, key: str) -> list[str]: ...

    @abstractmethod
    def _open(self, key: str) -> Source:
        """Of a key that is a file."""


def _normal(key: str) -> str:
    return posixpath.normpath(f"/{key.lstrip('/')}").lstrip("/")


class RangedSource(Source):
    """``fetch(start, stop)`` has to fail if the file is no longer the one that was opened."""

    read_size = REMOTE_READ
    is_remote = True

    def __init__(
        self,
        name: str,
        size: int,
        fetch: Callable[[int, int], bytes],
        head: bytes = b"",
        threads: int = THREADS,
    ) -> None:
        self.name, self.size, self.threads = name, size, threads
        self._fetch = fetch
        self._pages = {0: head} if len(head) == min(PAGE, size) else {}
        self._lock = threading.Lock()
        self._ahead: dict[object, list[tuple[int, bytes]]] = {}  # by who has asked: offset, data

    @contextmanager
    def prefetched(self, spans: Iterable[range]) -> Iterator[None]:
        wanted = [span for span in spans if span.start >= 0 and span.stop <= self.size]
        requests = _joined(wanted, self.read_size)
        sizes = [parallel.WORTH_A_THREAD] * len(requests)  # each is a wait, however small

        def fetch(span: range, threads: int) -> tuple[int, bytes]:
            return span.start, self.read(span.start, len(span))

        asker = object()
        try:
            self._ahead[asker] = parallel.parallel_map(fetch, requests, sizes, self.threads)
            yield
        finally:
            self._ahead.pop(asker, None)

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset, size)
        for fetched in list(self._ahead.values()):
            for start, data in fetched:
                if start <= offset and offset + size <= start + len(data):
                    return data[offset - start : offset - start + size]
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
        try:
            with hooks.transfer(stop - start):
                return self._fetch(start, stop)
        except FileNotFoundError:
            raise replaced(self.name) from None


def _joined(spans: list[range], max_size: int) -> list[range]:
    """With those that nearly touch made one."""
    joined: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        last = joined[-1] if joined else None
        if last and span.start - last.stop <= PAGE and span.stop - last.start <= max_size:
            joined[-1] = range(last.start, max(last.stop, span.stop))
        else:
            joined.append(span)
    return joined
