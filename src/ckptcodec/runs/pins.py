"""A pinned snapshot's own copy of its files, under a name that no trainer knows.

    FOLDER/snapshots.pinned/ID/NAME.index, ...

TensorFlow deletes and replaces the files that hold the values, but never writes into them, so hard
links do, and take no room. It does write into an .index that is there, and Keras into any file, so
those are copied.
"""

from __future__ import annotations

import filecmp
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress

from ckptcodec.discovery.names import owner_of, owner_of_data
from ckptcodec.storage import temporary
from ckptcodec.storage.local.atomic import sync_folder
from ckptcodec.storage.store import StorePath

NAME = "snapshots.pinned"


def folder_of(folder: StorePath, id: int) -> StorePath:
    return folder / NAME / str(id)


def make(folder: StorePath, id: int, files: Sequence[StorePath], *, may_link: bool) -> None:
    """The pin appears whole or not at all. ``files`` are anywhere below ``folder``."""
    pin = folder_of(folder, id).key
    os.makedirs(new := temporary.new_name(pin))
    try:
        for file in files:
            copy = os.path.join(new, os.path.relpath(file.key, folder.key))
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            is_index = owner_of(file.name) and not owner_of_data(file.name)
            with suppress(OSError):  # not every file system has links
                if may_link and not is_index:
                    os.link(os.path.realpath(file.key), copy)
            if not os.path.exists(copy):
                with open(shutil.copy2(file.key, copy), "rb+") as written:
                    os.fsync(written.fileno())
        sync_folder(new)
        if os.path.isdir(pin):  # of a snapshot that the manifest no longer knows, so it stays
            os.rename(pin, temporary.new_name(pin) + temporary.OLD)
        os.rename(new, pin)
    finally:
        shutil.rmtree(new, ignore_errors=True)
    sync_folder(os.path.dirname(pin))


def remove(folder: StorePath, id: int) -> None:
    shutil.rmtree(folder_of(folder, id).key, ignore_errors=True)
    with suppress(OSError):
        os.rmdir((folder / NAME).key)


def is_still_in_place(folder: StorePath, id: int, copies: Sequence[StorePath]) -> bool:
    """Whether the files under the snapshot's own name are still those that were pinned."""
    pin = folder_of(folder, id).key

    def is_same(copy: StorePath) -> bool:
        original = os.path.join(folder.key, os.path.relpath(copy.key, pin))
        if owner_of_data(copy.name):  # its index has the checksums of its content
            return os.path.getsize(original) == os.path.getsize(copy.key)
        return filecmp.cmp(original, copy.key)

    with suppress(OSError):
        return all(map(is_same, copies))
    return False
