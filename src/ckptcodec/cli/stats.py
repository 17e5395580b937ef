"""``ckpt-inspect stats``: the range and spread of each tensor's values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache
from itertools import repeat
from operator import add
from typing import Any

import click

from ckptcodec.cli import figures, options, output, terminal
from ckptcodec.cli.column import VARIABLE, Column
from ckptcodec.cli.html.shortlist import Shortlist
from ckptcodec.cli.listings import JsonList, Table
from ckptcodec.cli.options import ReportFile
from ckptcodec.core import frames
from ckptcodec.core.frames import Frame
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.numerics.histogram import with_histograms
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import stats as tool
from ckptcodec.tools.inputs import opened
from ckptcodec.variables.table import Filter, Variables
from ckptcodec.wire.lists import map_alike


def _red_unless_none(cell: str) -> str | None:
    return None if cell == "0" else "red"


_FIGURES = ("min", "max", "mean", "std", "l2_norm")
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
        shortlist = Shortlist(lambda f: [not n for n in map(add, f["nan_count"], f["inf_count"])])
        found = shortlist.through(found) if html else found
        if as_json:
            described = JsonList(t for f in found for t in figures.records_for_json(f, variables))
        else:
            table = Table([*_COLUMNS, VARIABLE])
            for frame in filter(frames.length, map(_non_finite, found) if check else found):
                own = list(map(variables.get, frame["name"], repeat("")))
                table.extend([*_cells(frame), figures.sparklines(frame["histogram"]), own])
        if html:
            _write_page(html, str(read), shortlist, totals, known)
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


def _adding_up(found: Iterable[Frame], totals: dict[str, int]) -> Iterable[Frame]:
    """The same, each added to ``totals`` as it passes."""
    for frame in found:
        totals["tensors"] += frames.length(frame)
        totals["elements"] += sum(map_alike(math.prod, frame["shape"]))
        totals["nan_count"] += sum(frame["nan_count"])
        totals["inf_count"] += sum(frame["inf_count"])
        yield frame


def _non_finite(frame: Frame) -> Frame:
    counts = map(add, frame["nan_count"], frame["inf_count"])
    return frames.picked(frame, [row for row, count in enumerate(counts) if count])


def _cells(frame: Frame) -> list[list[str]]:
    """Of each column but the histogram."""

    def sightings(count: int, first: tuple[int, ...] | None) -> str:
        return f"{count:,}, first at {figures.index(first)}" if count and first else str(count)

    return [
        frame["name"],
        frame["dtype"],
        map_alike(figures.index, frame["shape"]),
        *(figures.numbers(frame[field]) for field in _FIGURES),
        list(map(cache(figures.percent), frame["zero_fraction"])),
        map_alike(sightings, frame["nan_count"], frame["first_nan"]),
        map_alike(sightings, frame["inf_count"], frame["first_inf"]),
    ]


def _write_page(
    file: ReportFile, title: str, shortlist: Shortlist, sums: dict[str, int], known: Variables
) -> None:
    from ckptcodec.cli.html import page

    rows, sizes, variables = [], [], known.names
    for frame in map(with_histograms, shortlist.kept()):
        for i, cells in enumerate(zip(*_cells(frame), strict=True)):
            name, size = frame["name"][i], math.prod(frame["shape"][i])
            fields = (*_FIGURES, "zero_fraction", "nan_count", "inf_count")
            keys = [None, None, size, *(frame[field][i] for field in fields)]
            pictures = [page.histogram(frame["histogram"][i])]
            rows.append(page.Row(list(cells), keys, variables.get(name), pictures, any(keys[-2:])))
            if not known[name].is_optimizers:
                sizes.append((variables.get(name) or name, size))
    layers = {layer: sum(each) for layer, each in page.by_layer(sizes).items()}
    chart = page.bars(
        "Largest layers", "The elements in each, optimizer state aside.", layers, "{:,}".format
    )
    labels = ("tensors", "elements", "NaN", "Inf")
    totals = {label: f"{n:,}" for label, n in zip(labels, sums.values(), strict=True)}
    titles = [column.title for column in _COLUMNS]
    sections = [*shortlist.remarks("those that have a NaN or an Inf"), chart]
    page.write(file, f"Statistics: {title}", totals, sections, titles, rows)
