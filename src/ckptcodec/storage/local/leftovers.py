"""Removing what saves have left in a folder. ``storage.temporary`` describes the names."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from ckptcodec.storage import temporary
from ckptcodec.storage.temporary import Leftover


def remove_interrupted(target: str) -> None:
    """Having saved, and still holding the lock, remove what those who died holding it left.

    A save that has not begun to commit may still be running.
    """
    folder, name = os.path.split(target)
    found = _leftovers(folder)
    committing = {each.save for each in found.values() if each.is_of_a_commit}
    dead = {save for save in committing if temporary.belongs_to(save, name)}
    remove(*(path for path, each in found.items() if each.save in dead))


def remove_save(save: str) -> None:
    folder, name = os.path.split(save)
    remove(*(path for path, each in _leftovers(folder).items() if each.save == name))


def remove_all(folder: str, targets: Iterable[str]) -> None:
    """Remove the leftovers of every save to these names, none of which may still be running."""
    stems = set(map(temporary.stem, targets))
    remove(*(os.path.join(folder, stem + temporary.LOCK) for stem in stems))
    for path, each in _leftovers(folder).items():
        if each.save.rpartition(temporary.MARK)[0] in stems:
            remove(path)


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder or os.curdir)
    except (OSError, ValueError):  # the latter for a NUL in the path
        return []


def _leftovers(folder: str) -> dict[str, Leftover]:
    parsed = ((name, temporary.parse(name)) for name in names_in(folder))
    return {os.path.join(folder, name): leftover for name, leftover in parsed if leftover}
