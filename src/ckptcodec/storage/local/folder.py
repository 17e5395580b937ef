"""Putting several files into a folder, so that all of them appear or none does."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from ckptcodec.errors import CheckpointNotFoundError, InvalidArgumentError
from ckptcodec.storage import temporary
from ckptcodec.storage.local.atomic import sync_folder
from ckptcodec.storage.local.file_set import FileSetTransaction


def require_can_fill(folder: str) -> None:
    parent = os.path.dirname(real := os.path.realpath(folder))
    if not os.path.isdir(parent):
        message = f"the folder {parent} does not exist; create it first"
        raise CheckpointNotFoundError(message, file=folder)
    if os.path.lexists(real) and not os.path.isdir(real):
        message = "this is not a folder; give the name of one to make"
        raise InvalidArgumentError(message, file=folder)


@contextmanager
def staged(folder: str) -> Iterator[str]:
    """Gives an empty folder. On a clean exit its files move to ``folder``, which may be new.

    They replace the files of the same names there, and leave all the others.
    """
    real = os.path.realpath(folder)
    exists = os.path.isdir(real)
    new = temporary.new_name(os.path.join(real, "export") if exists else real)
    os.mkdir(new)
    try:
        yield new
        if exists:
            with FileSetTransaction(os.path.join(real, ""), durable=True) as transaction:
                for name in sorted(os.listdir(new)):
                    transaction.adopt(os.path.join(real, name), os.path.join(new, name))
        else:
            os.rename(new, real)
            sync_folder(os.path.dirname(real))
    finally:
        shutil.rmtree(new, ignore_errors=True)
