"""HTTP requests, by aiohttp. fsspec only turns ``storage_options`` into a session, and runs it."""

from __future__ import annotations

import re
import string
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import aiohttp
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from ckptcodec.storage.address import Address
from ckptcodec.storage.remote import connection
from ckptcodec.storage.remote.connection import Connection

Result = TypeVar("Result")

_LEGAL = "".join(set(string.punctuation) - set('"#<>'))


class _Request(aiohttp.ClientRequest):
    """Escapes what no URL may hold, such as a space in a redirect, and leaves every other byte."""

    def __init__(self, method: str, url: URL, *args: Any, **kwargs: Any) -> None:
        path, query = (
            quote(part, safe=_LEGAL, errors="surrogateescape")
            for part in (url.raw_path, url.raw_query_string)
        )
        if (path, query) != (url.raw_path, url.raw_query_string):
            url = URL(f"{url.scheme}://{url.raw_authority}{path}?{query}".rstrip("?"), encoded=True)
        super().__init__(method, url, *args, **kwargs)


_SESSION = {
    "request_class": _Request,
    "trust_env": True,  # for proxies
    "requote_redirect_url": False,  # a signature is of the very bytes
    # A download may take any time, so long as it does not stall.
    "timeout": aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=120),
}


def _with_defaults(given: dict[str, Any], address: Address) -> dict[str, Any]:
    """None of them may clash with what is given."""
    theirs, ours = dict(given.get("client_kwargs") or {}), dict(_SESSION)
    if theirs.keys() & {"read_timeout", "conn_timeout"}:
        del ours["timeout"]
    headers = [*dict(given.get("headers") or {}), *dict(theirs.get("headers") or {})]
    if "authorization" in map(str.lower, headers):
        # aiohttp would add the login in .netrc too, and refuse to send both.
        ours["trust_env"] = False
        if not proxy_bypass(address.host):
            given = {"proxy": getproxies().get(address.scheme)} | given
    return given | {"client_kwargs": ours | theirs}


class WebClient:
    def __init__(self, address: Address) -> None:
        self._address = address
        given = connection.for_protocol(address.scheme, address.options)
        if "get_client" not in given:
            given = _with_defaults(given, address)
        self._connection = Connection(lambda: HTTPFileSystem(**given), is_thread_safe=True)

    def get(
        self,
        key: str,
        span: range | None,
        take: Callable[[aiohttp.ClientResponse], Awaitable[Result]],
        *,
        decompress: bool = False,
    ) -> Result:
        """Ask for some bytes, or for all. ``take`` gets the reply before its body has been read."""

        async def request(fs: Any) -> Result:
            headers = {**fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
            if span:
                headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
            arguments = {
                "headers": headers,
                "auto_decompress": decompress,
                "raise_for_status": False,
            }
            session = await fs.set_session()
            async with session.get(self._url(key), **fs.kwargs | arguments) as reply:
                return await take(reply)

        result: Result = self._connection.call(
            self._address.root + key, lambda fs: sync(fs.loop, request, fs)
        )
        return result

    def _url(self, key: str) -> URL:
        """Only what no URL may hold is escaped, and the rest goes as it was given."""
        path = re.sub("%(?![0-9A-Fa-f]{2})", "%25", key).replace("?", "%3F")
        rest = quote(path + self._address.query, safe=_LEGAL, errors="surrogateescape")
        return URL(f"{str(URL(self._address.url(''))).rstrip('/')}/{rest}", encoded=True)
