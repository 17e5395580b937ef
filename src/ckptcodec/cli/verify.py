"""``ckpt-inspect verify``: whether a checkpoint is sound, and if not, what is wrong with it."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

from ckptcodec.cli import options, output, progress
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import verify as tool
from ckptcodec.tools.verify import Problem, VerifyReport

_MAX_PLACES = 20
_NO_CHECKSUMS = "has no checksums, so only its structure and size are checked, not its values"


@click.command()
@options.path("path")
@options.scheduler
@options.as_json
def verify(path: StorePath, executor: Any, as_json: bool) -> None:
    """Check every checksum, and explain each fault. Exits with 1 if there is one.

    \b
    Examples:
      ckpt-inspect verify model.ckpt
      ckpt-inspect verify runs/bert/ --json
    """
    with progress.bar("Verifying") as advance:
        opened, report = tool.verify_at(path, RunOptions(progress=advance, executor=executor))
    checked, has_checksums = opened.location.path, opened.format.has_checksums
    if as_json:
        output.print_json(document(report))
        output.note_choice(path, checked)
        if not has_checksums:
            output.note(f"note: {opened.format.name} {_NO_CHECKSUMS}")
    else:
        print_problems(report.problems)
        summary = f"{'OK' if report.ok else 'DAMAGED'}, "
        summary += f"{output.count(len(report.intact), 'tensor')} intact"
        if not report.ok:
            summary += f", {len(report.lost):,} lost"
        if output.is_a_choice(path, checked):
            summary += f", in {checked}"
        if not has_checksums:
            summary += f"; {opened.format.name} {_NO_CHECKSUMS}"
        print(output.printable(f"{path}: {summary}"))
    if not report.ok:
        raise click.exceptions.Exit(output.FOUND_SOMETHING)


def document(report: VerifyReport) -> dict[str, object]:
    problems = list(map(asdict, report.problems))
    return {"ok": report.ok, "intact": report.intact, "lost": report.lost, "problems": problems}


def print_problems(problems: list[Problem], with_places: bool = True) -> None:
    """Say each thing once, with the places that it is true of."""
    groups: dict[tuple[str, str, str], list[Problem]] = {}
    for problem in problems:
        groups.setdefault((problem.file, problem.kind, problem.message), []).append(problem)
    for (file, kind, message), group in groups.items():
        print(output.printable(f"{file}: [{kind}] {message}"))
        places = list(filter(None, map(_place, group))) if with_places else []
        for place in places[:_MAX_PLACES]:
            print(output.printable(f"  {place}"))
        if len(places) > _MAX_PLACES:
            print(f"  and {len(places) - _MAX_PLACES:,} more, which --json lists")
        print()


def _place(problem: Problem) -> str:
    offset = None if problem.offset is None else f"offset {problem.offset}"
    tensor = None if problem.tensor is None else f"tensor {problem.tensor!r}"
    return ", ".join(filter(None, (offset, tensor)))
