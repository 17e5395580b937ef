"""The way into an archive in which a checkpoint was published."""

from __future__ import annotations

from ckptcodec.discovery import names
from ckptcodec.discovery.find import format_of
from ckptcodec.formats import foreign
from ckptcodec.storage.paths import archive_at
from ckptcodec.storage.store import StorePath


def enter(path: StorePath) -> StorePath:
    """The folder in a zip or tar archive that has its files; any other path as it is."""
    if not path.is_file() or format_of(path):
        return path
    with path.open() as source:
        kind = foreign.archive_kind(source)
    if kind is None:
        return path
    folder = archive_at(path, kind)
    while True:
        inside = [each for each in folder.children() if not _is_incidental(each)]
        if len(inside) != 1 or not inside[0].is_folder():
            return folder
        folder = inside[0]


def _is_incidental(path: StorePath) -> bool:
    is_notice = path.name.upper().startswith(("README", "LICENSE"))
    return is_notice or path.name == "__MACOSX" or names.is_os_metadata(path.name)
