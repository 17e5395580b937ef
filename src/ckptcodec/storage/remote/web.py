"""A web server, which has files but no listings."""

from __future__ import annotations

from ckptcodec.storage.address import Address
from ckptcodec.storage.remote.failures import AccessError
from ckptcodec.storage.remote.store import RemoteStore
from ckptcodec.storage.remote.web_client import WebClient
from ckptcodec.storage.remote.web_file import WebFile
from ckptcodec.storage.source import Source
from ckptcodec.storage.store import Stat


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
