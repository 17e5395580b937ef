"""Verifying every checkpoint in a folder."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ckptcodec.discovery.resolve import locate
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.engine.progress import part_of
from ckptcodec.errors import CheckpointNotFoundError, UnavailableError, message_of
from ckptcodec.runs import run
from ckptcodec.storage.store import StorePath
from ckptcodec.tools.verify import Problem, VerifyReport, verify_at


class Checked(NamedTuple):
    path: StorePath
    step: int | None  # None if it is not of the run's series
    unchecked_format: str | None  # its format's name, if it has no checksums
    report: VerifyReport


def verify_all(folder: StorePath, options: RunOptions) -> list[Checked]:
    """The series by step, and then the others."""
    found = run.find(folder)
    run.warn_if_state_file_disagrees(found)
    saves = [*found.series, *((path, None) for path in found.others)]
    checked = []
    for number, (path, step) in enumerate(saves):
        part = replace(options, progress=part_of(options.progress, number, len(saves)))
        try:
            opened, report = verify_at(path, part)
            unchecked = None if opened.has_checksums else opened.format.name
            checked.append(Checked(path, step, unchecked, report))
        except UnavailableError:
            raise
        except CheckpointNotFoundError as error:  # an empty folder, or one that has just gone
            problem = Problem(error.kind or "absent", str(path), None, None, message_of(error))
            checked.append(Checked(path, step, None, VerifyReport([], [problem])))
    return checked


def newest_sound(checked: list[Checked]) -> Checked | None:
    """By step; or if none of the series is sound, by the time of its files."""
    sound = [each for each in checked if each.report.ok]
    if series := [each for each in sound if each.step is not None]:
        return series[-1]
    return max(sound, key=lambda each: _modified(each.path), default=None)


def _modified(path: StorePath) -> int:
    return locate(path).files[0].modified()
