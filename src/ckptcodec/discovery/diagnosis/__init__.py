"""Why a file is missing or damaged, and how to mend it with what is already on this machine."""

from __future__ import annotations

from contextlib import suppress
from contextvars import Context

from ckptcodec.discovery import names
from ckptcodec.discovery.diagnosis import access, line_ends, repairs
from ckptcodec.errors import CheckpointError, with_advice
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.store import StorePath

_LOST = ("absent", "ambiguous", "missing", "truncated", "mismatched", "foreign")
_CHANGED = ("checksum", "malformed", "order", "size", "truncated", "mismatched", "foreign")


class Diagnosis:
    """Improves the errors that come of one local path. Each file is looked into once."""

    def __init__(self, path: StorePath) -> None:
        self._path = path
        self._advice: dict[tuple[StorePath, str | None], str | None] = {}

    def explain(self, error: CheckpointError) -> CheckpointError:
        file = local_path(error.file) if error.file else self._path
        if error.kind in ("absent", "missing") and (obstacle := access.obstacle(file)):
            return obstacle
        if (file, error.kind) not in self._advice:
            self._advice[file, error.kind] = None
            # In a context of its own, the search stays out of the caller's profile.
            with suppress(OSError, CheckpointError):  # the error will do as it is
                self._advice[file, error.kind] = Context().run(_advise, file, error.kind)
        advice = self._advice[file, error.kind]
        return with_advice(error, advice) if advice else error


def _advise(file: StorePath, kind: str | None) -> str | None:
    if kind in _CHANGED and file.is_file() and (advice := line_ends.advice(file)):
        return advice
    if kind not in _LOST:
        return None
    if file.is_folder():
        return repairs.advice_for_folder(file) or repairs.advice_for_folder(file / names.VARIABLES)
    return repairs.advice(file)
