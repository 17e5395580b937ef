"""``ckpt-inspect average``: the mean of several checkpoints."""

from __future__ import annotations

import click

from ckptcodec.cli import options, output, terminal
from ckptcodec.engine.target import FormatName
from ckptcodec.errors import some_of, warn
from ckptcodec.runs.scan import find_run
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import average as tool


@click.command()
@options.path("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.path("target")
@click.option(
    "--last",
    type=click.IntRange(1),
    metavar="N",
    help="SOURCE is a run's folder: take the last N checkpoints that are alive.",
)
@click.option("--weights", metavar="W1,W2,...", help="One for each source. By default all are 1.")
@options.format("bundle for a bundle and v3 for the rest")
@options.steps
@options.skip_unsupported
@options.state_file
@options.force
@options.as_json
def average(
    sources: tuple[StorePath, ...],
    target: StorePath,
    last: int | None,
    steps: str | None,
    weights: str | None,
    format: FormatName | None,
    skip_unsupported: bool,
    force: bool,
    as_json: bool,
    state_file: bool,
) -> None:
    """Write the mean of the SOURCEs to TARGET.

    Tensors that are not floating, such as global_step, are taken from the last source.

    \b
    Examples:
      ckpt-inspect average runs/bert/ mean.ckpt --last 5
      ckpt-inspect average model.ckpt-8000 model.ckpt-9000 mean.ckpt --weights 1,3
    """
    try:
        shares = None if weights is None else [float(weight) for weight in weights.split(",")]
    except ValueError:
        raise click.BadParameter("give numbers such as 1,1,2", param_hint="--weights") from None
    if last:
        sources = _last_of(sources, last, steps)
    elif steps:
        raise click.UsageError("--steps goes with --last")
    elif not force:
        options.require_new_target(target, "average")
    with output.bar("Averaging") as advance:
        path, count = tool.average_and_count(
            sources, target, shares, format, skip_unsupported, force, advance, None, state_file
        )
    if as_json:
        output.print_json({"path": path} | ({"sources": list(map(str, sources))} if last else {}))
        return
    chosen = f" ({', '.join(source.name for source in sources)})" if last else ""
    terminal.say(f"Wrote the mean of {output.count(count, 'checkpoint')}{chosen} to {path}")


def _last_of(given: tuple[StorePath, ...], count: int, steps: str | None) -> tuple[StorePath, ...]:
    if len(given) > 1:
        raise click.UsageError("--last takes one SOURCE, the folder of a run")
    (run := find_run(given[0], steps)).require_certain()
    if unfinished := [save.name for save in run.current() if save.status == "unfinished"]:
        warn(f"these are unfinished saves, and are left out: {some_of(unfinished)}")
    if len(run.alive) < count:
        counted = output.count(len(run.alive), "checkpoint")
        raise click.BadParameter(f"{given[0]} has only {counted}", param_hint="--last")
    return tuple(save.path for save in run.alive[-count:])
