"""URLs, and keeping what is secret in them out of sight.

Everything above ``storage`` sees only a URL's public name. That has no password or query, and ends
with the part that names the file, so that ".index" can be added to it as to any path:

    https://me:secret@host/m.ckpt?signature=...   https://host/m.ckpt
    zip://m/m.ckpt::s3://bucket/a.zip             zip::s3://bucket/a.zip!/m/m.ckpt
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from ckptcodec.core import patterns
from ckptcodec.errors import InvalidArgumentError

StorageOptions: TypeAlias = Mapping[str, Any] | None

_IS_URL = patterns.lazy(r"[a-zA-Z][a-zA-Z0-9+]+://|\w+::.*://|(?:zip|tar)::")
_ONE_SLASH = patterns.lazy(r"(?:https?|s3|gs|s?ftp|smb|hf):[/\\](?![/\\])")
_CHAINED = patterns.lazy(r"(?P<kind>zip|tar)://(?P<member>.*?)::(?P<archive>.+)", re.DOTALL)
_PUBLIC = patterns.lazy(r"(?P<kind>zip|tar)::(?P<archive>.+)!(?:/(?P<member>.*))?", re.DOTALL)
_PLAIN = patterns.lazy(r"([^:]+)://(?:([^/?#]*)@)?([^/?#]*)/?(.*)", re.DOTALL)
_QUERY = patterns.lazy(r"(?:-\?{5}-of-(?:\?{5})?|[^?#])*", re.DOTALL)  # up to the query
_WEB = ("http", "https")
_CONTAINER_AT_ACCOUNT = ("abfs", "abfss", "az", "wasb", "wasbs", "oci")  # which is no login
_OTHER_CHAIN = patterns.lazy(r"\w+(?:://[^:]*)?::.*://|(?:zip|tar)://", re.DOTALL)


class Address(NamedTuple):
    scheme: str
    host: str  # or the bucket
    key: str
    login: str = ""
    query: str = ""
    options: Mapping[str, Any] = {}
    archive: Address | str | None = None

    def __repr__(self) -> str:
        """Without the login, the query and the options, which may be secret."""
        return f"<Address {os.fspath(self)}>"

    @property
    def root(self) -> str:
        if self.archive is not None:
            return f"{self.scheme}::{os.fspath(self.archive)}!/"
        return f"{self.scheme}://{self.host}/"

    def url(self, key: str) -> str:
        """For the store's library, and not for show."""
        return f"{self.scheme}://{self.login and f'{self.login}@'}{self.host}/{key}"

    def __fspath__(self) -> str:
        return self.root + self.key


def parse(given: Any, options: StorageOptions = None) -> Address | None:
    """None if ``given`` is a local path."""
    if isinstance(given, Address):
        return given
    if isinstance(given, str | os.PathLike) and _ONE_SLASH.match(os.fsdecode(given)):
        raise InvalidArgumentError('a URL needs "://", and pathlib drops a slash; give it as a str')
    if not isinstance(given, str) or not _IS_URL.match(given) or given.startswith("file://"):
        return None
    options = dict(options or {})
    if found := _CHAINED.fullmatch(given) or _PUBLIC.fullmatch(given):
        local = os.path.abspath(os.path.expanduser(without_file_scheme(found["archive"])))
        archive = parse(found["archive"], options) or local
        return Address(found["kind"], "", (found["member"] or "").lstrip("/"), archive=archive)
    # These errors must not repeat the URL, whose secrets we can't tell from the rest.
    if _OTHER_CHAIN.match(given):
        raise InvalidArgumentError(
            "the only chains are zip://MEMBER::ARCHIVE and tar://MEMBER::ARCHIVE"
        )
    if not (found := _PLAIN.fullmatch(given)):
        return None
    scheme, login, host, rest = found.groups("")
    scheme = scheme.lower()
    key = found[0] if scheme in _WEB and (found := _QUERY.match(rest)) else rest
    if re.search(r":\d*[^\d\]:][^\]]*$", host) or re.search(r"\?\w+=", key):
        raise InvalidArgumentError("give this URL's credentials or query as storage_options")
    if scheme in _CONTAINER_AT_ACCOUNT and login and ":" not in login:
        host, login = f"{login}@{host}", ""
    return Address(scheme, host, key, login, rest[len(key) :].partition("#")[0], options)


def secrets_in(text: str) -> list[str]:
    """The logins and queries of the URLs in ``text``, each with its "@" or "?"."""
    logins = re.findall(r"://([^/]*@|[^/]*:[^/0-9].*@)", text, re.DOTALL)
    _, _, rest = text.partition("://")
    query = rest[found.end() :] if (found := _QUERY.match(rest)) else ""
    return [*logins, query] if query[1:] else logins


def without_file_scheme(path: str) -> str:
    """The local path that a ``file://`` URL stands for, or else ``path`` itself."""
    if sys.platform != "win32" or not path.startswith("file://"):
        return path.removeprefix("file://")
    from urllib.request import url2pathname

    rest = path.removeprefix("file://").removeprefix("localhost")
    return url2pathname(rest if re.match("/|[A-Za-z]:", rest) else f"//{rest}")  # or a share
