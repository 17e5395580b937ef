"""``ckpt-inspect stats``: the range and spread of each tensor's values."""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

import click

from ckptcodec.cli import figures, options, output, progress
from ckptcodec.object_graph.roles import Objects
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import optimizer
from ckptcodec.tools import stats as tool
from ckptcodec.tools.inputs import opened
from ckptcodec.tools.stats import TensorStats

_TITLES = [
    "Name",
    "Dtype",
    "Shape",
    "Min",
    "Max",
    "Mean",
    "Std",
    "L2",
    "Zeros",
    "NaN",
    "Inf",
    "Histogram",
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
    html: str | None,
    executor: Any,
    as_json: bool,
) -> None:
    """Show the range, spread and histogram of each tensor, and any NaN or Inf.

    \b
    Examples:
      ckpt-inspect stats model.ckpt --include '*/kernel' --html stats.html
      ckpt-inspect stats runs/bert/ --check
    """
    output.require_report_path(html, ".html", ".htm")
    with opened(path) as tensors, progress.bar("Reading") as advance:
        found = tool.stats(
            tensors, include=include, exclude=exclude, progress=advance, executor=executor
        )
        read = tensors.path or path
        if html:
            _write_page(html, str(read), found, Objects(tensors))
    suspects = {name: s for name, s in found.items() if s.nan_count or s.inf_count}
    totals = _totals(found)
    if as_json:
        described = (figures.for_json({"name": name} | vars(each)) for name, each in found.items())
        output.print_json({"tensors": described, "totals": totals})
        output.note_choice(path, read)
    else:
        if listed := suspects if check else found:
            rows = ([*_row(name, s), figures.sparkline(s.histogram)] for name, s in listed.items())
            output.print_table(chain([list(map(str.upper, _TITLES))], rows), right=range(3, 11))
            print()
        if output.is_a_choice(path, read):
            print(output.printable(f"{read}:"), end=" ")
        tensors_text, elements = (output.count(totals[f"{n}s"], n) for n in ("tensor", "element"))
        print(
            f"{tensors_text}, {elements}, {totals['nan_count']:,} NaN, {totals['inf_count']:,} Inf"
        )
    if check and suspects:
        raise click.exceptions.Exit(output.FOUND_SOMETHING)


def _totals(found: dict[str, TensorStats]) -> dict[str, int]:
    return {
        "tensors": len(found),
        "elements": sum(math.prod(each.shape) for each in found.values()),
        "nan_count": sum(each.nan_count for each in found.values()),
        "inf_count": sum(each.inf_count for each in found.values()),
    }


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


def _write_page(path: str, title: str, found: dict[str, TensorStats], objects: Objects) -> None:
    from ckptcodec.cli.html import page

    rows, sizes, variables, slots = [], [], objects.names, optimizer.state_of(objects)
    for name, s in found.items():
        size = math.prod(s.shape)
        keys = [None, None, size, s.min, s.max, s.mean, s.std, s.l2_norm, s.zero_fraction]
        keys += [s.nan_count, s.inf_count]
        is_flagged = bool(s.nan_count or s.inf_count)
        rows.append(page.Row(_row(name, s), keys, variables.get(name), s.histogram, is_flagged))
        if name not in slots:
            sizes.append((variables.get(name, name), size))
    layers = page.by_layer(sizes, sum)
    chart = page.Chart(
        "Largest layers", "The elements in each, optimizer state aside.", layers, "{:,}".format
    )
    labels = ("tensors", "elements", "NaN", "Inf")
    totals = {label: f"{n:,}" for label, n in zip(labels, _totals(found).values(), strict=True)}
    page.write(path, f"Statistics: {title}", totals, chart, _TITLES, rows)
