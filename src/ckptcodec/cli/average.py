"""``ckpt-inspect average``: the mean of several checkpoints."""

from __future__ import annotations

import click

from ckptcodec.cli import options, output, progress, terminal
from ckptcodec.runs import run
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import average as tool


@click.command()
@options.path("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.path("target")
@click.option(
    "--last",
    type=click.IntRange(1),
    metavar="N",
    help="SOURCE is a run's folder: take its last N checkpoints, by step.",
)
@click.option("--weights", metavar="W1,W2,...", help="One for each source. By default all are 1.")
@options.format("bundle for a bundle and v3 for the rest")
@options.skip_unsupported
@options.state_file
@options.force
@options.as_json
def average(
    sources: tuple[StorePath, ...],
    target: StorePath,
    last: int | None,
    weights: str | None,
    format: str | None,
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
        sources = _last_of(sources, last)
    elif not force:
        options.require_new_target(target, "average")
    with tool.opened_sources(sources, shares, None) as terms, progress.bar("Averaging") as advance:
        path = tool.write_mean(
            terms,
            target,
            format=format,
            skip_unsupported=skip_unsupported,
            overwrite=force,
            progress=advance,
            state_file=state_file,
        )
    if as_json:
        output.print_json({"path": path} | ({"sources": list(map(str, sources))} if last else {}))
        return
    chosen = f" ({', '.join(source.name for source in sources)})" if last else ""
    terminal.say(f"Wrote the mean of {output.count(len(terms), 'checkpoint')}{chosen} to {path}")


def _last_of(given: tuple[StorePath, ...], count: int) -> tuple[StorePath, ...]:
    if len(given) > 1:
        raise click.UsageError("--last takes one SOURCE, the folder of a run")
    found = run.find(given[0])
    series = run.series_of(found)
    if len(series) < count:
        counted = output.count(len(series), "checkpoint")
        raise click.BadParameter(f"{given[0]} has only {counted}", param_hint="--last")
    run.warn_if_state_file_disagrees(found)
    return tuple(saved.path for saved in series[-count:])
