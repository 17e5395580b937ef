"""``ckpt-inspect stats``: the range and spread of each tensor's values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import click

from ckptcodec.cli import figures, options, output, terminal
from ckptcodec.cli.column import VARIABLE, Column
from ckptcodec.cli.listings import JsonList, Table
from ckptcodec.cli.options import ReportFile
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import stats as tool
from ckptcodec.tools.inputs import opened
from ckptcodec.tools.stats import TensorStats
from ckptcodec.variables.table import Filter, Variables

_Found: TypeAlias = Iterable[tuple[str, TensorStats]]


def _red_unless_none(cell: str) -> str | None:
    return None if cell == "0" else "red"


_COLUMNS = [
    Column("Name"),
    Column("Dtype", worth=2, usual="float32"),
    Column("Shape", "shape", worth=4),
    Column("Min", "number", worth=7),
    Column("Max", "number", worth=8),
    Column("Mean", "number", worth=6),
    Column("Std", "number", worth=9),
    Column("L2", "number", worth=1),
    Column("Zeros", "number", worth=5, usual="0%"),
    Column("NaN", "number", worth=11, usual="0", style=_red_unless_none),
    Column("Inf", "number", worth=10, usual="0", style=_red_unless_none),
    Column("Histogram", worth=3),
]


@click.command()
@options.path("path")
@click.option(
    "--check", is_flag=True, help="List only tensors with NaN or Inf; exit with 1 if any."
)
@options.filters
@options.html
@options.scheduler
@options.as_json
def stats(
    path: StorePath,
    check: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    html: ReportFile | None,
    executor: Any,
    as_json: bool,
) -> None:
    """Show the range, spread and histogram of each tensor, and any NaN or Inf.

    \b
    Examples:
      ckpt-inspect stats model.ckpt --include '*/kernel' --html stats.html
      ckpt-inspect stats runs/bert/ --check
    """
    with opened(path) as tensors, output.bar("Reading") as advance:
        read, run = tensors.path or path, RunOptions(progress=advance, executor=executor)
        totals = dict.fromkeys(["tensors", "elements", "nan_count", "inf_count"], 0)
        found = _adding_up(
            tool.stats_of(tensors, Filter(include, exclude).select(tensors), run), totals
        )
        known = Variables.of(tensors)
        variables = known.names
        if html:
            found = list(found)
            _write_page(html, str(read), found, totals, known)
        if as_json:
            fields = ({"name": n, **vars(s), "variable": variables.get(n)} for n, s in found)
            described = JsonList(map(figures.for_json, fields))
        else:
            listed = ((name, s) for name, s in found if s.nan_count or s.inf_count or not check)
            rows = (
                [*_row(name, s), figures.sparkline(s.histogram), variables.get(name, "")]
                for name, s in listed
            )
            table = Table([*_COLUMNS, VARIABLE], rows)
    if as_json:
        output.print_json({"tensors": described, "totals": totals})
        output.note_choice(path, read)
    else:
        if table.row_count:
            table.print(is_by_name=True)
            print()
        subject = f"{read}: " if output.is_a_choice(path, read) else ""
        counts = [output.count(totals[f"{noun}s"], noun) for noun in ("tensor", "element")]
        counts += f"{totals['nan_count']:,} NaN", f"{totals['inf_count']:,} Inf"
        terminal.say(subject + ", ".join(counts))
    if check and (totals["nan_count"] or totals["inf_count"]):
        raise click.exceptions.Exit(output.FOUND_SOMETHING)


def _adding_up(found: _Found, totals: dict[str, int]) -> _Found:
    """The same, each added to ``totals`` as it passes."""
    for name, each in found:
        totals["tensors"] += 1
        totals["elements"] += math.prod(each.shape)
        totals["nan_count"] += each.nan_count
        totals["inf_count"] += each.inf_count
        yield name, each


def _row(name: str, s: TensorStats) -> list[str]:
    def sightings(count: int, first: tuple[int, ...] | None) -> str:
        return f"{count:,}, first at {figures.index(first)}" if count and first else str(count)

    return [
        name,
        s.dtype,
        figures.index(s.shape),
        *map(figures.number, (s.min, s.max, s.mean, s.std, s.l2_norm)),
        figures.percent(s.zero_fraction),
        sightings(s.nan_count, s.first_nan),
        sightings(s.inf_count, s.first_inf),
    ]


def _write_page(
    file: ReportFile, title: str, found: _Found, sums: dict[str, int], known: Variables
) -> None:
    from ckptcodec.cli.html import page

    rows, sizes, variables = [], [], known.names
    for name, s in found:
        size = math.prod(s.shape)
        keys = [None, None, size, s.min, s.max, s.mean, s.std, s.l2_norm, s.zero_fraction]
        keys += [s.nan_count, s.inf_count]
        pictures, is_flagged = [page.histogram(s.histogram)], bool(s.nan_count or s.inf_count)
        rows.append(page.Row(_row(name, s), keys, variables.get(name), pictures, is_flagged))
        if not known[name].is_optimizers:
            sizes.append((variables.get(name, name), size))
    layers = {layer: sum(each) for layer, each in page.by_layer(sizes).items()}
    chart = page.bars(
        "Largest layers", "The elements in each, optimizer state aside.", layers, "{:,}".format
    )
    labels = ("tensors", "elements", "NaN", "Inf")
    totals = {label: f"{n:,}" for label, n in zip(labels, sums.values(), strict=True)}
    titles = [column.title for column in _COLUMNS]
    page.write(file, f"Statistics: {title}", totals, [chart], titles, rows)
