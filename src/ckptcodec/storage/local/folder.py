"""Making a folder so that it appears whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ckptcodec.errors import CheckpointNotFoundError, InvalidArgumentError
from ckptcodec.storage import temporary
from ckptcodec.storage.local.atomic import sync_folder


def require_replaceable(folder: str, *, overwrite: bool, needed: Iterable[str]) -> None:
    """To replace a folder is to delete what is in it, so a slip of the hand must not cost much."""
    real = os.path.realpath(folder)
    if not os.path.isdir(os.path.dirname(real)):
        message = f"the folder {os.path.dirname(real)} does not exist; create it first"
        raise CheckpointNotFoundError(message, file=folder)
    if not os.path.lexists(real):
        return
    # Of a link, both it and what it leads to.
    homes = [os.path.realpath(each) for path in needed for each in (path, os.path.dirname(path))]
    if not os.path.isdir(real):
        reason = "this is not a folder; give the name of one to make"
    elif any(Path(home).is_relative_to(real) for home in homes):
        reason = "the source is in this folder, so it is never replaced; give a new one"
    elif os.path.samefile(real, os.curdir):
        reason = "this is the current folder, so it is never replaced; give a new one"
    elif any(os.path.isdir(os.path.join(real, name)) for name in os.listdir(real)):
        reason = "this exists and has folders in it, so it is never replaced; give a new one"
    elif not overwrite:
        reason = "this exists already; to replace it and all in it, pass --force (overwrite=True)"
    else:
        return
    raise InvalidArgumentError(reason, file=folder)


@contextmanager
def staged(folder: str, *, overwrite: bool) -> Iterator[str]:
    """Gives an empty folder, which takes the place of ``folder`` on a clean exit."""
    real = os.path.realpath(folder)
    new = temporary.new_name(real)
    old = new + temporary.OLD
    os.mkdir(new)
    try:
        yield new
        if overwrite and os.path.isdir(real):
            shutil.copymode(real, new)
            os.rename(real, old)
        os.rename(new, real)
    except BaseException:
        if os.path.isdir(old) and not os.path.lexists(real):
            os.rename(old, real)
        shutil.rmtree(new, ignore_errors=True)
        raise
    sync_folder(os.path.dirname(real))
    shutil.rmtree(old, ignore_errors=True)
