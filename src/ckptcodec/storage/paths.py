"""From a path or a URL, as a caller gives it, to a store and a key."""

from __future__ import annotations

import os
from typing import TypeAlias, TypeGuard

from ckptcodec.errors import UnsupportedError
from ckptcodec.storage.address import Address, StorageOptions, parse, without_file_scheme
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.store import Store, StorePath

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes] | StorePath


def is_path(given: object) -> TypeGuard[AnyPath]:
    return isinstance(given, str | bytes | os.PathLike | StorePath)


def resolve(given: AnyPath, options: StorageOptions = None) -> StorePath:
    """Shells leave the tilde in ``--flag=~/x``. Whatever is really called ``~`` comes first."""
    if isinstance(given, StorePath):
        return given
    if address := parse(given, options):
        return StorePath(_connect(address), address.key)
    path = without_file_scheme(os.fsdecode(given))
    is_literal = os.path.lexists(path.split(os.sep)[0])
    return local_path(path if is_literal else os.path.expanduser(path))


def archive_at(file: StorePath, kind: str) -> StorePath:
    """The top of the zip or tar archive that ``file`` is."""
    return StorePath(_connect(Address(kind, "", "", archive=file.address())), "")


def _connect(address: Address) -> Store:
    """fsspec and the archive modules are slow to import, so they wait for a URL."""
    if address.archive is not None:
        from ckptcodec.storage.remote.archive import Archive

        return Archive(address, resolve(address.archive))
    try:
        if address.scheme in ("http", "https"):
            from ckptcodec.storage.remote.web import WebServer

            return WebServer(address)
        from ckptcodec.storage.remote.bucket import Bucket

        return Bucket(address)
    except ImportError as error:
        raise UnsupportedError(
            "URLs need the extra ckptcodec[remote]; gs:// also needs gcsfs, sftp:// paramiko and "
            f"smb:// smbprotocol ({error})",
            file=address.root,
        ) from None
