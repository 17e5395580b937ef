"""The way into an archive in which a checkpoint was published."""

from __future__ import annotations

from ckptcodec.discovery import names
from ckptcodec.discovery.find import format_of, list_checkpoints
from ckptcodec.discovery.not_found import none_or_several
from ckptcodec.formats import foreign
from ckptcodec.storage.paths import archive_at
from ckptcodec.storage.store import StorePath

_MAX_OPENED = 100  # files in each folder


def enter(path: StorePath) -> StorePath:
    """The folder in a zip or tar archive that has its checkpoint; any other path as it is."""
    if not path.is_file() or format_of(path):
        return path
    with path.open() as source:
        kind = foreign.archive_kind(source)
    if kind is None:
        return path
    folders = [archive_at(path, kind)]
    for folder in folders:
        folders += (each for each in folder.children() if each.is_folder())
    found = [f for f in folders if f.name != names.VARIABLES and list_checkpoints(f, _MAX_OPENED)]
    if len(found) > 1:
        several = [each for folder in found for each in list_checkpoints(folder, _MAX_OPENED)]
        raise none_or_several(f"the archive {path}", several, folders[0])
    return found[0] if found else folders[0]
