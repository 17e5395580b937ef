"""``ckpt-inspect diff``: what differs between two checkpoints."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from typing import Any

import click

from ckptcodec.cli import figures, options, output, progress
from ckptcodec.cli.listings import JsonList, Table
from ckptcodec.engine.jobs import RunOptions
from ckptcodec.object_graph.roles import Objects
from ckptcodec.rules import reading
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import diff as tool
from ckptcodec.tools import optimizer
from ckptcodec.tools.diff import Diff, DiffSummary, TensorDiff
from ckptcodec.tools.inputs import opened

_TITLES = [
    "Name",
    "Status",
    "Dtype",
    "Shape",
    "Changed",
    "Max diff",
    "Mean diff",
    "Rel L2",
    "Cosine",
]


@click.command()
@options.path("old")
@options.path("new")
@click.option("--atol", type=float, default=0.0, help="Ignore differences up to this.")
@click.option("--rtol", type=float, default=0.0, help="And up to this share of the old value.")
@click.option("--all", "show_all", is_flag=True, help="List the unchanged tensors too.")
@options.rules
@options.filters
@options.html
@options.scheduler
@options.as_json
def diff(
    old: StorePath,
    new: StorePath,
    atol: float,
    rtol: float,
    show_all: bool,
    rules: str | StorePath | None,
    reverse: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    html: str | None,
    executor: Any,
    as_json: bool,
) -> None:
    """Compare two checkpoints, in any formats. Exits with 1 if they differ.

    \b
    Examples:
      ckpt-inspect diff model.ckpt-1000 model.ckpt-2000 --exclude '*/Adam*'
      ckpt-inspect diff model.ckpt model.safetensors --atol 1e-6 --html diff.html
      ckpt-inspect diff bert_model.ckpt bert-for-pytorch/ --rules bert
    """
    output.require_report_path(html, ".html", ".htm")
    with opened(old) as before, opened(new) as after, progress.bar("Comparing") as advance:
        rule_set, summing = reading.read_if_given(rules, reverse, None), tool.Summing()
        run = RunOptions(progress=advance, executor=executor)
        found: Iterable[TensorDiff] = summing.through(
            tool.diff_of_each(before, after, (atol, rtol), include, exclude, rule_set, run)
        )
        if html:
            found = list(found)
            title = f"{old} \N{RIGHTWARDS ARROW} {new}"
            _write_page(html, title, Diff(found, summing.result()), Objects(after))
        if as_json:
            described = JsonList(figures.for_json(vars(tensor)) for tensor in found)
        else:
            rows = (_row(tensor) for tensor in found if show_all or tensor.status != "unchanged")
            table = Table(chain([list(map(str.upper, _TITLES))], rows))
    summary = summing.result()
    if as_json:
        output.print_json({"tensors": described, "summary": asdict(summary)})
    else:
        if table.row_count > 1:
            table.print(right=range(4, 9))
            print()
        print(", ".join(f"{count:,} {what}" for what, count in _totals(summary).items()))
    if summary.has_changes():
        raise click.exceptions.Exit(output.FOUND_SOMETHING)


def _totals(summary: DiffSummary) -> dict[str, int]:
    totals = {key.replace("_", "-"): count for key, count in asdict(summary).items()}
    totals["changed elements"] = totals.pop("total-changed-elements")
    return totals


def _row(tensor: TensorDiff) -> list[str]:
    def change(*both: str | None) -> str:
        return " -> ".join(dict.fromkeys(filter(None, both)))

    is_changed, cosine = tensor.status == "value_changed", tensor.cosine_similarity
    return [
        tensor.name,
        tensor.status.replace("_", "-"),
        change(tensor.old_dtype, tensor.new_dtype),
        change(figures.index(tensor.old_shape), figures.index(tensor.new_shape)),
        f"{tensor.changed_elements:,}" if is_changed else "",
        *map(figures.number, (tensor.max_abs_diff, tensor.mean_abs_diff, tensor.relative_l2)),
        "" if cosine is None else f"{cosine:.6f}",
    ]


def _write_page(path: str, title: str, found: Diff, new: Objects) -> None:
    from ckptcodec.cli.html import page

    rows, moved, variables, slots = [], [], new.names, optimizer.state_of(new)
    for t in found.tensors:
        size = math.prod(t.new_shape or t.old_shape or ())
        distances = [t.max_abs_diff, t.mean_abs_diff, t.relative_l2, t.cosine_similarity]
        keys = [None, None, None, size, t.changed_elements, *distances]
        rows.append(page.Row(_row(t), keys, variables.get(t.name), t.histogram))
        if t.relative_l2 and t.new_shape and t.name not in slots:  # those would dwarf the rest
            moved.append((variables.get(t.name, t.name), t.relative_l2))
    chart = page.Chart(
        "Layers that moved most",
        "The largest relative L2 distance in each, scalars and optimizer state aside.",
        page.by_layer(moved, max),
        figures.number,
    )
    totals = {what: f"{count:,}" for what, count in _totals(found.summary).items()}
    page.write(path, f"Diff: {title}", totals, chart, [*_TITLES, "New \N{MINUS SIGN} old"], rows)
