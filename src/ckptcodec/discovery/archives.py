"""The way into an archive in which a checkpoint was published."""

from __future__ import annotations

import posixpath

from ckptcodec.discovery import names, state_file
from ckptcodec.discovery.find import format_of, list_checkpoints, list_exports
from ckptcodec.discovery.names import Location
from ckptcodec.discovery.not_found import none_or_several
from ckptcodec.errors import UnknownFormatError
from ckptcodec.formats import foreign
from ckptcodec.storage.paths import archive_at
from ckptcodec.storage.store import StorePath

_MAX_OPENED = 100  # files in each folder


def folder_in(path: StorePath, *, may_be_above: bool = False) -> StorePath | None:
    """The folder that has a zip or tar archive's checkpoints; None if it is no such archive.

    If they are in several, that is an error, unless it ``may_be_above`` them all.
    """
    if not path.is_file() or format_of(path):
        return None
    with path.open() as source:
        content = foreign.identify(source, faint=False)
    if content is None or (kind := content.archive) is None:
        return None
    folders = [archive_at(path, kind)]
    try:
        for folder in folders:
            folders += (each for each in folder.children() if each.is_folder())
    except UnknownFormatError:
        if content.is_surely_an_archive:
            raise
        return None

    # A SavedModel's own folder stands for its variables.
    folders = [f for f in folders if not names.is_saved_model_prefix(f / names.VARIABLES)]
    for listing in (list_checkpoints, list_exports):
        if found := {folder: each for folder in folders if (each := listing(folder, _MAX_OPENED))}:
            return _chosen(found, path, may_be_above)
    if partial := next(filter(names.lacking_indexes, folders), None):
        return partial
    raise UnknownFormatError(
        f"this {kind} archive holds no checkpoint that we read",
        file=str(path),
        advice=f"`{'unzip -l' if kind == 'zip' else 'tar -tf'}` lists what it does hold",
    )


def _chosen(
    found: dict[StorePath, list[Location]], archive: StorePath, may_be_above: bool
) -> StorePath:
    """``found`` has the shallowest folder first."""
    first = next(iter(found))
    distinct = list(dict.fromkeys(each for listed in found.values() for each in listed))
    if len(found) == 1 or len(distinct) == 1:
        return first
    top = first.with_key(posixpath.commonpath([folder.key for folder in found]))
    if may_be_above or (top == first and (top / state_file.NAME).is_file()):
        return top
    raise none_or_several(f"the archive {archive}", distinct, top)
