"""An fsspec file system made from ``storage_options``, for any thread or forked process."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar
from urllib.parse import unquote

import fsspec
from fsspec.registry import known_implementations

from ckptcodec.storage.address import Address
from ckptcodec.storage.remote.failures import AccessError, is_denial, with_retries

Result = TypeVar("Result")


class Connection:
    """It connects at its first use. A file system that is not thread-safe gets a thread of its own.

    Such a one, as for FTP, holds a single session, so after a failure it connects again.
    """

    def __init__(self, connect: Callable[[], Any], *, is_thread_safe: bool) -> None:
        self._connect, self._is_thread_safe = connect, is_thread_safe
        # By process. A child keeps its parent's too: to close those would disturb the parent.
        self._file_systems: dict[int, Any] = {}
        self._threads: dict[int, ThreadPoolExecutor] = {}
        self._refusal: Exception | None = None

    def call(self, name: str, job: Callable[[Any], Result], *, retry: bool = True) -> Result:
        """``job`` gets the file system. Its failures are told as those of the file ``name``."""
        if self._is_thread_safe:
            return with_retries(name, lambda: self._run(job), retry=retry)
        thread = self._threads.setdefault(os.getpid(), ThreadPoolExecutor(1))
        return with_retries(
            name, lambda: thread.submit(copy_context().run, self._run, job).result(), retry=retry
        )

    def _run(self, job: Callable[[Any], Result]) -> Result:
        process = os.getpid()
        if self._refusal:  # to try a wrong password again might lock the account
            raise self._refusal
        if process not in self._file_systems:
            try:
                self._file_systems.setdefault(process, self._connect())
            except Exception as error:
                self._refusal = error if is_denial(error) else None
                raise
        try:
            return job(self._file_systems[process])
        except (FileNotFoundError, NotImplementedError):
            raise
        except Exception:
            if not self._is_thread_safe:
                del self._file_systems[process]
            raise


def for_protocol(scheme: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """As in fsspec, a mapping under a protocol's name is for that alone, by any of its names."""
    protocols = {*known_implementations, *fsspec.registry}
    sections = {k: v for k, v in options.items() if k in protocols and isinstance(v, Mapping)}
    chosen = {key: value for key, value in options.items() if key not in sections}
    for name in sorted(sections, key=lambda name: name == scheme):
        if _class_name(name) == _class_name(scheme):
            chosen |= sections[name]
    return chosen


def for_file_system(kind: Any, url: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of an fsspec class: our defaults, what the URL says, and the user's."""
    # fsspec would keep listings for good, and share one session among jobs and threads.
    chosen = {"use_listings_cache": False, "skip_instance_cache": not kind.async_impl}
    if speaks(kind, "s3"):
        chosen["local_expiry_check"] = True  # or s3fs trusts a server to heed If-Match
    given = dict(kind._get_kwargs_from_urls(url))
    for key in given.keys() & {"username", "password"}:  # which fsspec leaves as the URL has them
        given[key] = given[key] and unquote(given[key])
    given |= options
    if speaks(kind, "sftp"):
        return _for_sftp(given)
    if speaks(kind, "gs"):
        if given.pop("anon", False):  # s3fs's spelling, which gcsfs would ignore
            given.setdefault("token", "anon")
        if not (logger := logging.getLogger("gcsfs")).handlers:
            logger.addHandler(logging.NullHandler())  # or each refusal prints a traceback
    return chosen | given


def path_for(kind: Any, address: Address, key: str) -> str:
    """What a file system's methods take for a key. Most take the URL, but these only its path."""
    return f"/{key}" if speaks(kind, "sftp") or speaks(kind, "smb") else address.url(key)


def _for_sftp(given: dict[str, Any]) -> dict[str, Any]:
    """fsspec passes every other argument on to paramiko, and by default trusts any server."""
    import paramiko

    class AcceptUnlessChanged(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
        def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
            known = paramiko.HostKeys()
            with suppress(OSError):
                known.load(os.path.expanduser("~/.ssh/known_hosts"))
            if known.lookup(hostname) and not known.check(hostname, key):
                message = "the server's key is not the one in ~/.ssh/known_hosts"
                raise AccessError(message, file=hostname, advice="see whether `ssh` connects")

    if not (logger := logging.getLogger("paramiko")).handlers:
        logger.addHandler(logging.NullHandler())  # or each failure prints a traceback
    ours = {"skip_instance_cache": True, "timeout": 30, "host_key_policy": AcceptUnlessChanged()}
    return ours | given


def speaks(kind: Any, protocol: str) -> bool:
    return protocol in ([kind.protocol] if isinstance(kind.protocol, str) else kind.protocol)


def _class_name(protocol: str) -> object:
    known = known_implementations.get(protocol)
    return known["class"] if known else fsspec.registry.get(protocol, protocol)
