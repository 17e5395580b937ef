"""The files that commands write beside their output: pages, traces and rules."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import click

from ckptcodec.errors import InvalidArgumentError
from ckptcodec.storage.paths import resolve
from ckptcodec.storage.store import StorePath

if TYPE_CHECKING:
    from ckptcodec.engine.guard import Overwrite, Report

_FORCE = "ckptcodec.force"


class ReportFile(NamedTuple):
    kind: Report
    path: StorePath
    overwrite: Overwrite

    def write(self, content: bytes) -> None:
        self.kind.write(self.path, content, self.overwrite)


def note_force(context: click.Context, _: click.Parameter, is_given: bool) -> bool:
    """The callback of ``--force``, which holds for every file that the command writes."""
    context.meta[_FORCE] = is_given
    return is_given


def checked(kind: Report, given: str, default: Overwrite = None) -> ReportFile:
    """Refuse a path before the work is done, and not after. ``default`` is for no ``--force``."""
    path = resolve(given)
    if not path.store.is_local:
        raise InvalidArgumentError(f"{kind.noun} is written to a local file", file=str(path))
    file = ReportFile(kind, path, click.get_current_context().meta.get(_FORCE) or default)
    kind.require_writable(path, file.overwrite)
    return file


def page(context: click.Context, _: click.Parameter, given: str | None) -> ReportFile | None:
    """The callback of ``--html``."""
    if given is None or context.resilient_parsing:
        return None
    from ckptcodec.engine import guard  # only a command that writes has to wait for it

    return checked(guard.PAGE, given)
