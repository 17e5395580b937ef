"""Which kind of store a URL is in."""

from __future__ import annotations

from ckptcodec.errors import UnsupportedError
from ckptcodec.storage.address import Address
from ckptcodec.storage.files import Store


def connect(address: Address) -> Store:
    try:
        if address.archive is not None:
            from ckptcodec.storage.remote.archive import Archive

            return Archive(address)
        if address.scheme in ("http", "https"):
            from ckptcodec.storage.remote.web import WebServer

            return WebServer(address)
        from ckptcodec.storage.remote.bucket import Bucket

        return Bucket(address)
    except ImportError as error:
        raise UnsupportedError(
            f"URLs need the extra ckptcodec[remote], and gs:// also gcsfs ({error})",
            file=address.root,
        ) from None
