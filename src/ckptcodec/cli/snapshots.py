"""``ckpt-inspect snapshots``: the numbered checkpoints in a folder."""

from __future__ import annotations

import os
import time
from dataclasses import asdict
from typing import Any

import click

from ckptcodec.cli import figures, options, output, terminal
from ckptcodec.cli.column import Column
from ckptcodec.cli.listings import Table
from ckptcodec.errors import some_of, warn
from ckptcodec.runs import manifest
from ckptcodec.runs.folder import Folder
from ckptcodec.runs.manager import SnapshotManager
from ckptcodec.runs.manifest import Snapshot
from ckptcodec.runs.retention import Retention
from ckptcodec.runs.scan import Save
from ckptcodec.storage.local.store import local_path

_COLUMNS = [
    Column("ID", "number"),
    Column("Name"),
    Column("Step", "number"),
    Column("Time", worth=3),
    Column("Host", worth=1),
    Column("Size", "number", worth=2),
    Column("Pinned", worth=5),
    Column("Status", is_optional=True),
    Column("Metrics", "remark"),
]


@click.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False))
@click.option("--prune", is_flag=True, help="Delete what none of the options below keeps.")
@click.option("--keep-last", type=int, metavar="N", help="The newest N.")
@click.option("--keep-best", type=int, metavar="N", help="The best N by --metric and --mode.")
@click.option("--metric", metavar="NAME")
@click.option("--mode", type=click.Choice(["min", "max"]), default="min")
@click.option("--keep-every", type=int, metavar="N", help="Those whose step is a multiple of N.")
@click.option("--keep-interval", type=float, metavar="SECONDS", help="One for each interval.")
@click.option("--max-bytes", type=int, metavar="N", help="Then trim the oldest down to this.")
@click.option("--repair", is_flag=True, help="Make the state file name the one to resume from.")
@click.option("--dry-run", is_flag=True, help="Say what --prune and --repair would do.")
@options.steps
@options.as_json
def snapshots(
    directory: str,
    prune: bool,
    repair: bool,
    dry_run: bool,
    steps: str | None,
    as_json: bool,
    **keep: Any,
) -> None:
    """List the snapshots in a training folder, ours or TensorFlow's.

    The newest, the pinned, the damaged and the last from before a NaN are never pruned. Nothing is
    pruned before the newest has passed its checksums.

    \b
    Examples:
      ckpt-inspect snapshots runs/bert/
      ckpt-inspect snapshots runs/bert/ --prune --keep-last 3 --keep-every 10000 --dry-run
    """
    has_rule = any(value is not None for k, value in keep.items() if k not in ("metric", "mode"))
    if prune != has_rule:
        raise click.UsageError("--prune and the --keep or --max-bytes options go together")
    manager = SnapshotManager(directory, steps=steps, **keep)
    if keep["keep_best"] and len(manager) and manager.best() is None:
        raise click.BadParameter("no snapshot has this metric", param_hint="--metric")
    folder = Folder(local_path(directory).absolute(), steps, Retention(**keep))
    sizes = {each.id: each.size for each in manager}
    pruned, damaged, _ = folder.prune(dry_run=dry_run) if prune else ([], [], [])
    if damaged:
        warn(f"damaged, and so neither counted nor deleted: {_names(damaged)}")
    best, was_stale = _repair(folder, dry_run) if repair else (None, False)

    run, stats = folder.scan(), manager.stats()
    if not repair:
        current = (save for save in reversed(run.saves) if save.status != "abandoned")
        best = run.final or next(filter(Save.is_complete, current), None)
        best = folder.health.to_resume_from(run) if folder.misses(best) else best
    found, is_stale = [save.snapshot() for save in run.saves], folder.misses(best) and not run.doubt
    if run.doubt:
        warn(f"the order is a guess, since {run.doubt}; --steps gives a pattern")
    if bare := folder.bare_pins(run):
        warn(f"TensorFlow can still delete {_names(bare)}; --repair makes the pin hold")
    if not damaged and (broken := [save for save in run.alive[-1:] if not save.is_complete()]):
        warn(f"the latest, {_names(broken)}, is damaged; `ckpt-inspect verify` says how")
    if unfinished := [save for save in run.saves if save.status == "unfinished"]:
        warn(
            "these are still being written, or their save stopped before it was recorded, so they "
            f"are neither counted nor deleted: {_names(unfinished)}"
        )
    if as_json:
        listed = [
            manifest.encode(each) | {"path": each.path, "files": each.files, "status": each.status}
            for each in found
        ]
        changes = {"pruned": [each.id for each in pruned], "stale_state_file": is_stale}
        output.print_json({"snapshots": listed, "stats": asdict(stats)} | changes)
        return

    if found:
        Table(_COLUMNS, map(_row, found)).print()
        print()
    print(f"{output.count(len(found), 'snapshot')}, {output.size(stats.total_size_bytes)}")
    if not found:
        output.note("note: snapshots are named like ckpt-100; `verify --all` finds any checkpoint")
    if prune:
        ids = "".join(f" {each.id}" for each in pruned) or " nothing"
        freed = output.size(sum(sizes.get(each.id, 0) for each in pruned))
        print(f"{'Would delete' if dry_run else 'Deleted'}{ids} ({freed})")
    if repair:
        done = "would be rewritten" if dry_run else "was rewritten"
        outcome = f"{done} to name {best.name}" if best and was_stale else "needs no repair"
        terminal.say(f"The state file {outcome}" if best or not found else "No snapshot is sound")
    elif is_stale:
        warn(
            "TensorFlow cannot find the newest good snapshot by the state file; --repair mends that"
        )


def _repair(folder: Folder, dry_run: bool) -> tuple[Save | None, bool]:
    """The save to resume from, and whether the state file named another."""
    (run := folder.scan()).require_certain()
    for save in () if dry_run else folder.bare_pins(run):
        folder.pin(save.id, True)
    best = folder.health.to_resume_from(run)
    if passed_over := run.after(best):
        warn(f"damaged, or NaN or Inf, and so not to be resumed from: {_names(passed_over)}")
    is_stale = folder.misses(best)
    if best and is_stale and not dry_run:
        folder.resume_from(best)
    return best, is_stale


def _names(saves: list[Save]) -> str:
    return some_of([save.name for save in saves])


def _row(snapshot: Snapshot) -> list[str]:
    return [
        str(snapshot.id),
        os.path.basename(snapshot.path),
        figures.number(snapshot.step),
        _clock(snapshot.time),
        snapshot.host or "",
        output.size(snapshot.size),
        "yes" if snapshot.pinned else "",
        "" if snapshot.status == "alive" else snapshot.status,
        " ".join(f"{name}={figures.number(value)}" for name, value in snapshot.metrics.items()),
    ]


def _clock(seconds: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
    except (OverflowError, OSError, ValueError):
        return str(seconds)
