"""Asking about paths, on this machine or in the store that is being visited.

Finding a checkpoint takes many such questions, about names made from the one that was given.
``visiting`` says where they are to be asked. While a store is visited nothing local is, so a remote
state file can't lead to a local file.
"""

from __future__ import annotations

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from ckptcodec.errors import CheckpointError
from ckptcodec.storage.address import Address, parse

if TYPE_CHECKING:
    from ckptcodec.storage.source import Source


class Store(ABC):
    """It remembers what it has learnt, and so serves for one visit. Keys are below the root."""

    can_list = True

    def __init__(self, address: Address) -> None:
        self.address = address
        #: By key, the refusals that were taken to mean "not there".
        self.refusals: dict[str, CheckpointError] = {}

    @abstractmethod
    def is_file(self, key: str) -> bool: ...

    @abstractmethod
    def is_folder(self, key: str) -> bool: ...

    @abstractmethod
    def names(self, key: str) -> list[str]: ...

    @abstractmethod
    def source(self, key: str) -> Source:
        """Of a key that is a file."""

    def key(self, path: str) -> str | None:
        root = self.address.root
        if not f"{path}/".startswith(root):
            return None
        return posixpath.normpath(f"/{path[len(root) :].lstrip('/')}").lstrip("/")


_store: ContextVar[Store | None] = ContextVar("store", default=None)
visited = _store.get


@contextmanager
def visiting(given: object) -> Iterator[Store | None]:
    store = None
    if address := parse(given):
        from ckptcodec.storage.remote.connect import connect

        store = connect(address)
    token = _store.set(store)
    try:
        yield store
    finally:
        _store.reset(token)


def is_file(path: str) -> bool:
    if not (store := _store.get()):
        return os.path.isfile(path)
    return bool((key := store.key(path)) and not path.endswith("/") and store.is_file(key))


def is_folder(path: str) -> bool:
    if not (store := _store.get()):
        return os.path.isdir(path)
    return (key := store.key(path)) is not None and store.is_folder(key)


def exists(path: str) -> bool:
    return is_file(path) or is_folder(path) if _store.get() else os.path.exists(path)


def is_taken(path: str) -> bool:
    """Whether a file of this name would replace something."""
    return is_file(path) if _store.get() else os.path.lexists(path)


def is_pipe(path: str) -> bool:
    return not _store.get() and os.path.exists(path) and Path(path).is_fifo()


def can_list() -> bool:
    return not (store := _store.get()) or store.can_list


def list_folder(folder: str) -> list[str]:
    """The names in ``folder``, sorted; none if it can't be listed."""
    if store := _store.get():
        return [] if (key := store.key(folder)) is None else sorted(store.names(key))
    try:
        return sorted(os.listdir(folder or os.curdir))
    except (OSError, ValueError):  # the latter for a NUL in the path
        return []


def refusal(path: str) -> CheckpointError | None:
    """Why ``path`` seemed not to be there, if a store would not say."""
    store = _store.get()
    return store.refusals.get(store.key(path) or "") if store else None
