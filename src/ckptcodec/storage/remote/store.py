"""What the stores behind URLs have in common. Their keys are below the URL's root."""

from __future__ import annotations

import copy
import posixpath
from abc import abstractmethod
from dataclasses import replace
from typing import Any

from ckptcodec.errors import CheckpointError
from ckptcodec.storage.address import Address
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import Stat, Store

_FOLDER_SIGNS = ("checkpoint", "saved_model.pb", "variables/variables.index")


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
        return replace(self._address, key=key)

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
