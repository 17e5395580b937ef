"""``ckpt-inspect verify``: whether a checkpoint is sound, and if not, what is wrong with it."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import Any

import click

from ckptcodec.cli import options, output, terminal
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.errors import some_of
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import verify as tool
from ckptcodec.tools.verify import Problem, VerifyReport

_MAX_PLACES = 20
_NO_CHECKSUMS = "has no checksums, so only its structure and size are checked, not its values"


@click.command()
@options.path("path")
@click.option(
    "--all",
    "is_of_all",
    is_flag=True,
    help="Check every checkpoint in the folder PATH, and name the one to resume from.",
)
@options.steps
@options.scheduler
@options.as_json
def verify(
    path: StorePath, is_of_all: bool, steps: str | None, executor: Any, as_json: bool
) -> None:
    """Check every checksum, and explain each fault. Exits with 1 if there is one.

    \b
    Examples:
      ckpt-inspect verify model.ckpt
      ckpt-inspect verify runs/bert/ --all
    """
    if steps and not is_of_all:
        raise click.UsageError("--steps goes with --all")
    check = partial(_verify_all, steps=steps) if is_of_all else _verify_one
    if not check(path, executor, as_json):
        raise click.exceptions.Exit(output.FOUND_SOMETHING)


def _verify_one(path: StorePath, executor: Any, as_json: bool) -> bool:
    with output.bar("Verifying") as advance:
        opened, report = tool.verify_at(path, RunOptions(progress=advance, executor=executor))
    checked, format = opened.location.path, opened.format
    if as_json:
        output.print_json(document(report))
        output.note_choice(path, checked)
        if not opened.has_checksums:
            output.note(f"note: {format.name} {_NO_CHECKSUMS}")
        return report.ok
    print_problems(report.problems)
    summary = _summary(report)
    if output.is_a_choice(path, checked):
        summary += f", in {checked}"
    if not opened.has_checksums:
        summary += f"; {format.name} {_NO_CHECKSUMS}"
    terminal.say(f"{path}: {summary}", None if report.ok else "red")
    return report.ok


def _verify_all(folder: StorePath, executor: Any, as_json: bool, steps: str | None) -> bool:
    from ckptcodec.runs.health import Health
    from ckptcodec.runs.scan import find_run

    (run := find_run(folder, steps)).warn_of_the_order()
    with output.bar("Verifying") as advance:
        health = Health(RunOptions(progress=advance, executor=executor))
        checked = health.check_all(run)
        others = [each.save for each in checked[len(run.saves) :] if each.report.ok]
        newest = health.to_resume_from(run) or max(
            others, key=lambda s: s.snapshot().time, default=None
        )
    damaged = [each for each in checked if not each.report.ok]
    if as_json:
        listed = [
            {"path": str(save.path), "step": None, "status": None}
            | ({"step": save.step, "status": save.status} if number < len(run.saves) else {})
            | document(report)
            for number, (save, report, _) in enumerate(checked)
        ]
        path = str(newest.path) if newest else None
        output.print_json({"ok": not damaged, "newest_sound": path, "checkpoints": listed})
    else:
        for each in damaged:
            print_problems(each.report.problems, with_places=False)
        for save, report, _ in checked:
            status = " (abandoned)" if save.status == "abandoned" else ""
            terminal.say(f"{save.path}{status}: {_summary(report)}", None if report.ok else "red")
        print()
        terminal.say(f"{output.count(len(checked), 'checkpoint')}, {len(damaged):,} damaged.")
        if diverged := [s.name for s in run.after(newest) if health.is_sound(s)]:
            terminal.say(f"The weights have gone NaN or Inf in {some_of(diverged)}.", "red")
        which = " from before that" if diverged else ""
        terminal.say(
            f"The newest sound one{which} is {newest.path}" if newest else f"None{which} is sound"
        )
    for name in sorted({c.unchecked_format for c in checked if c.unchecked_format}):
        output.note(f"note: {name} {_NO_CHECKSUMS}")
    return not damaged


def _summary(report: VerifyReport) -> str:
    if not (report.ok or report.intact or report.lost):
        return "DAMAGED, and its tensors can't be listed"
    intact = f"{output.count(len(report.intact), 'tensor')} intact"
    return f"OK, {intact}" if report.ok else f"DAMAGED, {intact}, {len(report.lost):,} lost"


def document(report: VerifyReport) -> dict[str, object]:
    problems = list(map(asdict, report.problems))
    return {"ok": report.ok, "intact": report.intact, "lost": report.lost, "problems": problems}


def print_problems(problems: list[Problem], with_places: bool = True) -> None:
    """Say each thing once, with the places that it is true of."""
    groups: dict[tuple[str, str, str], list[Problem]] = {}
    cuts = {p.file: p.message for p in problems if p.kind == "truncated" and p.tensor is None}
    for problem in problems:
        message = problem.message
        if problem.kind == "truncated":  # what is said of the file goes for its tensors too
            message = cuts.get(problem.file, message)
        groups.setdefault((problem.file, problem.kind, message), []).append(problem)
    for (file, kind, message), group in groups.items():
        print(output.printable(f"{file}: [{kind}] {message}"))
        shown = [problem for problem in group if problem.tensor is not None] or group
        places = list(filter(None, map(_place, shown))) if with_places else []
        for place in places[:_MAX_PLACES]:
            print(output.printable(f"  {place}"))
        if len(places) > _MAX_PLACES:
            print(f"  and {len(places) - _MAX_PLACES:,} more, which --json lists")
        print()


def _place(problem: Problem) -> str:
    offset = None if problem.offset is None else f"offset {problem.offset}"
    tensor = None if problem.tensor is None else f"tensor {problem.tensor!r}"
    return ", ".join(filter(None, (offset, tensor)))
