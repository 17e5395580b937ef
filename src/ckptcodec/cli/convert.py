"""``ckpt-inspect convert``: a checkpoint in another format, filtered, renamed or changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import chain, zip_longest
from typing import Any

import click

from ckptcodec.cli import options, output, rename_map, terminal
from ckptcodec.cli.column import Column
from ckptcodec.cli.listings import Table
from ckptcodec.core.regions import Shape
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import convert as tool
from ckptcodec.tools.convert import ConvertReport


@click.command()
@options.path("source")
@options.path("target")
@options.format("bundle for a bundle and v3 for the rest")
@options.filters
@click.option(
    "--rename",
    shell_complete=options.files,
    metavar="REGEX=NEW|FILE",
    multiple=True,
    help="Substitute in every name, or follow a file of old and new names; may be repeated.",
)
@click.option("--readable-names", is_flag=True, help="Replace TF2 keys with variables' names.")
@options.rules
@options.ema
@click.option("--cast", metavar="DTYPE", help="For the floating tensors, such as bfloat16.")
@click.option(
    "--allow-overflow", is_flag=True, help="Let --cast turn values that are too large into Inf."
)
@click.option("--strip-optimizer", is_flag=True, help="Drop optimizer slots and counters.")
@options.skip_unsupported
@click.option("--shards", type=int, default=1, help="How many files to spread the values over.")
@options.metadata
@options.state_file
@click.option("--dry-run", is_flag=True, help="Say what would become of each tensor.")
@options.force
@options.scheduler
@options.as_json
def convert(
    source: StorePath,
    target: StorePath,
    rename: tuple[str, ...],
    force: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Copy SOURCE to TARGET, in any format.

    \b
    Examples:
      ckpt-inspect convert runs/bert/ bert.safetensors --strip-optimizer --cast bfloat16
      ckpt-inspect convert old.ckpt new.ckpt --format bundle --rename '^bert/=encoder/'
      ckpt-inspect convert model.ckpt model.safetensors --rules port.toml --dry-run
    """
    steps = list(map(rename_map.parse_argument, rename))
    with output.bar("Converting") as advance:
        report = tool.convert(
            source, target, rename=steps, overwrite=force, progress=advance, **rest
        )
    if as_json:
        document = dict(vars(report))
        if rest["rules"] is None:
            del document["changes"]
        output.print_json(document)
    else:
        _print(report, rest["dry_run"])


def _print(report: ConvertReport, is_dry: bool) -> None:
    if is_dry:
        _print_plan(report)
        print()
    count = sum(len(change["new"]) for change in report.changes) or len(report.written)
    written = f"{output.count(count, 'tensor')}, {output.size(report.nbytes)}"
    verb = "Would write" if is_dry else "Wrote"
    terminal.say(f"{verb} {written}, to {report.path} ({report.format})")
    for why, count in sorted(Counter(report.dropped.values()).items()):
        if why == "average":
            print(f"Put {output.count(count, 'moving average')} in place")
        elif why == "rule":
            print(f"Dropped {output.count(count, 'tensor')} by rule")
        else:
            saved = f", saving {output.size(report.stripped_bytes)}" if why == "optimizer" else ""
            print(f"Dropped {output.count(count, f'{why} tensor')}{saved}")


def _print_plan(report: ConvertReport) -> None:
    name, becomes, shape = Column("Name"), Column("Becomes"), Column("Shape", "shape", worth=1)
    if report.changes:
        is_one_to_one = all(len(each["old"]) == len(each["new"]) == 1 for each in report.changes)
        Table([name, shape, becomes, shape], _with_shapes(report)).print(is_by_name=is_one_to_one)
        return
    fates = report.written | {key: f"(dropped: {why})" for key, why in report.dropped.items()}
    Table([name, becomes], sorted(fates.items())).print(is_by_name=True)


def _with_shapes(report: ConvertReport) -> list[list[str]]:
    """What is joined or split takes a line for each of its parts."""

    def cells(shapes: Mapping[str, Shape]) -> list[list[str]]:
        return [[name, str(list(shape))] for name, shape in shapes.items()]

    groups = [[[key, "", f"(dropped: {why})", ""]] for key, why in report.dropped.items()]
    for change in report.changes:
        lines = zip_longest(cells(change["old"]), cells(change["new"]), fillvalue=["", ""])
        groups.append([old + new for old, new in lines])
    groups.sort(key=lambda rows: terminal.name_order(rows[0][0]))
    return list(chain.from_iterable(groups))
