"""Why a file is missing or damaged, and how to mend it with what is already on this machine."""

from __future__ import annotations

import os
from contextlib import suppress
from contextvars import Context

from ckptcodec.discovery.diagnosis import access, line_ends, misnamed
from ckptcodec.errors import CheckpointError, with_advice
from ckptcodec.formats import naming

_LOST = ("absent", "ambiguous", "missing", "truncated", "mismatched", "foreign")
_CHANGED = ("checksum", "malformed", "order", "size", "truncated", "mismatched", "foreign")


class Diagnosis:
    """Improves the errors that come of one local path. Each file is looked into once."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._advice: dict[tuple[str, str | None], str | None] = {}

    def explain(self, error: CheckpointError) -> CheckpointError:
        file = error.file or self._path
        if error.kind in ("absent", "missing") and (obstacle := access.obstacle(file)):
            return obstacle
        if (file, error.kind) not in self._advice:
            self._advice[file, error.kind] = None
            # In a context of its own, the search stays out of the caller's profile.
            with suppress(OSError, ValueError):  # the error will do as it is
                self._advice[file, error.kind] = Context().run(_advise, file, error.kind)
        advice = self._advice[file, error.kind]
        return with_advice(error, advice) if advice else error


def _advise(file: str, kind: str | None) -> str | None:
    if kind in _CHANGED and os.path.isfile(file) and (advice := line_ends.advice(file)):
        return advice
    if kind not in _LOST:
        return None
    if not os.path.isdir(file):
        return misnamed.advice(file)
    variables = os.path.join(file, os.path.dirname(naming.SAVED_MODEL_PREFIX))
    return misnamed.advice_for_folder(file) or misnamed.advice_for_folder(variables)
