"""``ckpt-inspect diff``: what differs between two checkpoints."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import compress, repeat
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
from ckptcodec.errors import shell_word
from ckptcodec.rules import reading
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import diff as tool
from ckptcodec.tools.diff import DiffSummary, TensorDiff
from ckptcodec.tools.inputs import opened
from ckptcodec.variables.table import Variables, kernels_among
from ckptcodec.wire.lists import map_alike

_STYLES = {"added": "green", "removed": "red", "shape-changed": "yellow"}
_COLUMNS = [
    Column("Name"),
    Column("Status", worth=8, usual="value-changed", style=_STYLES.get),
    Column("Dtype", worth=3, usual="float32"),
    Column("Shape", "shape", worth=5),
    Column("Changed", "number", worth=4),
    Column("Max diff", "number", worth=6, style=figures.alarm),
    Column("Mean diff", "number", worth=1, style=figures.alarm),
    Column("Rel L2", "number", worth=7, style=figures.alarm),
    Column("Cosine", "number", worth=2),
]

#: For --sort: the column and the field. The largest comes first, but of cosines the least.
_ORDERS = {
    "changed": ("Changed", "changed_elements"),
    "max": ("Max diff", "max_abs_diff"),
    "mean": ("Mean diff", "mean_abs_diff"),
    "relative": ("Rel L2", "relative_l2"),
    "cosine": ("Cosine", "cosine_similarity"),
}


@click.command()
@options.path("old")
@options.path("new")
@click.option("--atol", type=float, default=0.0, help="Ignore differences up to this.")
@click.option("--rtol", type=float, default=0.0, help="And up to this share of the old value.")
@click.option("--all", "show_all", is_flag=True, help="List the unchanged tensors too.")
@click.option(
    "--sort",
    type=click.Choice(["name", *_ORDERS]),
    default="name",
    help="By name (default), or the most changed first: by the number of elements, the largest or "
    "the mean difference, the relative L2 distance or the cosine.",
)
@click.option("--shapes-only", is_flag=True, help="Compare names and shapes, and read no values.")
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
    sort: str,
    shapes_only: bool,
    rules: str | StorePath | None,
    reverse: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    html: ReportFile | None,
    executor: Any,
    as_json: bool,
) -> None:
    """Compare two checkpoints, in any formats. Exits with 1 if they differ.

    \b
    Examples:
      ckpt-inspect diff ckpt-1000 ckpt-2000 --exclude '*/Adam*' --sort max
      ckpt-inspect diff model.ckpt model.safetensors --atol 1e-6 --html diff.html
      ckpt-inspect diff bert_model.ckpt bert-for-pytorch/ --rules bert
    """
    with opened(old) as before, opened(new) as after, output.bar("Comparing") as advance:
        rule_set, summing = reading.read_if_given(rules, reverse, None), tool.Summing()
        run = RunOptions(progress=advance, executor=executor)
        tolerance = None if shapes_only else (atol, rtol)
        found: Iterable[Frame] = summing.through(
            tool.diff_of_each(before, after, tolerance, include, exclude, rule_set, run)
        )
        known = Variables.of(after)
        variables = Variables.of(before).names | known.names
        sorted_by, field = _ORDERS.get(sort, ("Name", None))
        shortlist, keys = Shortlist(lambda frame: _page_keys(frame, field)), array("d")
        found = shortlist.through(found) if html else found
        if as_json:
            found = _noting_keys(found, field, keys) if field else found
            records = (t for f in found for t in figures.records_for_json(f, variables))
            described = JsonList(records, keys if field else None)
        else:
            table = Table([*_COLUMNS, VARIABLE])
            for frame in found if show_all else map(_without_unchanged, found):
                table.extend([*_cells(frame), list(map(variables.get, frame["name"], repeat("")))])
                keys.extend(_keys(frame, field) if field else ())
            if keys:  # the text takes much less memory than the frames do
                table.reorder(array("q", _order(keys)))
        if html:
            shown = shortlist.kept()
            if field and (whole := frames.stacked(shown)):
                shown = [frames.picked(whole, _order(_keys(whole, field)))]
            totals = {what: f"{n:,}" for what, n in _totals(summing.result(), shapes_only).items()}
            sections = shortlist.remarks("the most changed")
            sections += [] if shapes_only else _charts(tool.tensors_in(shown), known)
            title = f"Diff: {old} \N{RIGHTWARDS ARROW} {new}"
            _write_page(html, title, totals, sections, shown, variables)
    summary = summing.result()
    if as_json:
        output.print_json({"tensors": described, "summary": asdict(summary)})
    else:
        if table.row_count:
            keeping = [sorted_by, *_telling_columns(summary)]
            table.print(is_by_name=sort == "name", keeping=keeping)
            print()
        terminal.say(
            ", ".join(f"{n:,} {what}" for what, n in _totals(summary, shapes_only).items())
        )
    shared = summary.shape_changed + summary.value_changed + summary.unchanged
    if min(summary.added, summary.removed) > shared:
        output.note(
            "note: most of the names differ; to pair the tensors whatever they are called, run: "
            f"ckpt-inspect match {shell_word(str(old))} {shell_word(str(new))}"
        )
    if summary.has_changes():
        raise click.exceptions.Exit(output.FOUND_SOMETHING)


def _telling_columns(summary: DiffSummary) -> list[str]:
    if summary.shape_changed:
        return ["Status", "Shape"]
    return ["Status"] if summary.added or summary.removed else []


def _totals(summary: DiffSummary, is_of_shapes: bool) -> dict[str, int]:
    totals = {
        "added": summary.added,
        "removed": summary.removed,
        "shape-changed": summary.shape_changed,
    }
    if is_of_shapes:
        return totals | {"of the same shape": summary.unchanged}
    return totals | {
        "value-changed": summary.value_changed,
        "unchanged": summary.unchanged,
        "changed elements": summary.total_changed_elements,
    }


def _keys(frame: Frame, field: str) -> list[float]:
    """For --sort: the least is the most changed."""
    is_cosine = field == "cosine_similarity"
    return [0 if x is None else x - 1 if is_cosine else -x for x in frame[field]]


def _page_keys(frame: Frame, field: str | None) -> list[tuple[int, float]]:
    """First the tensors with no finite distance, then the other changed ones, then the rest."""
    ranks = [
        2 if status == "unchanged" else int(not nans and gap is not None and math.isfinite(gap))
        for status, nans, gap in zip(
            frame["status"], frame["changed_nans"], frame["max_abs_diff"], strict=True
        )
    ]
    return list(zip(ranks, _keys(frame, field or "relative_l2"), strict=True))


def _noting_keys(found: Iterable[Frame], field: str, keys: array[float]) -> Iterator[Frame]:
    for frame in found:
        keys.extend(_keys(frame, field))
        yield frame


def _order(keys: Sequence[float]) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)


def _without_unchanged(frame: Frame) -> Frame:
    if "unchanged" not in (statuses := frame["status"]):
        return frame
    return frames.picked(frame, [row for row, each in enumerate(statuses) if each != "unchanged"])


def _cells(frame: Frame) -> list[list[str]]:
    def change(*both: str | None) -> str:
        return " -> ".join(dict.fromkeys(filter(None, both)))

    def count(status: str, changed: int) -> str:
        return f"{changed:,}" if status == "value_changed" else ""

    distances = [
        figures.numbers(frame[f]) for f in ("max_abs_diff", "mean_abs_diff", "relative_l2")
    ]
    for row in compress(range(frames.length(frame)), frame["changed_nans"]):
        for cells in distances:
            cells[row] = "NaN"
    shapes = (map_alike(figures.index, frame[field]) for field in ("old_shape", "new_shape"))
    return [
        frame["name"],
        map_alike(lambda status: status.replace("_", "-"), frame["status"]),
        map_alike(change, frame["old_dtype"], frame["new_dtype"]),
        map_alike(change, *shapes),
        map_alike(count, frame["status"], frame["changed_elements"]),
        *distances,
        ["" if cosine is None else f"{cosine:.6f}" for cosine in frame["cosine_similarity"]],
    ]


def _charts(found: Iterable[TensorDiff], new: Variables) -> list[str]:
    from ckptcodec.cli.html import page

    compared = {t.name: t for t in found if t.old_shape == t.new_shape}
    compared = {
        key: t for key, t in compared.items() if key in new.tensors and new[key].kind == "weight"
    }
    moved, frozen, from_zero = [], [], []
    for key in kernels_among({key: t.new_shape or () for key, t in compared.items()}):
        tensor, name = compared[key], new.label(key)
        if not tensor.changed_elements:
            frozen.append(name)
        elif tensor.relative_l2 == math.inf and tensor.max_abs_diff != math.inf:
            from_zero.append(name)
        elif tensor.relative_l2:
            moved.append((name, math.nan if tensor.changed_nans else tensor.relative_l2))
    caption = (
        "The relative L2 distance of each layer's kernel or embedding. Biases and the like are "
        "left to the table: they start near zero, so any change to them looks large."
    )
    layers = {layer: figures.largest(each) for layer, each in page.by_layer(moved).items()}
    return [
        page.bars("Layers that moved most", caption, layers, figures.number),
        page.names("Kernels that did not move", frozen),
        page.names("Kernels that were all zeros, and moved", from_zero),
    ]


def _write_page(
    file: ReportFile,
    title: str,
    totals: dict[str, str],
    sections: list[str],
    found: list[Frame],
    variables: dict[str, str],
) -> None:
    from ckptcodec.cli.html import page

    rows, cells = [], (row for frame in found for row in zip(*_cells(frame), strict=True))
    for t, row in zip(tool.tensors_in(found), cells, strict=True):
        size = math.prod(t.new_shape or t.old_shape or ())
        distances = [t.max_abs_diff, t.mean_abs_diff, t.relative_l2, t.cosine_similarity]
        keys = [None, None, None, size, t.changed_elements, *distances]
        pictures, is_flagged = [page.histogram(t.histogram)], bool(t.changed_nans)
        rows.append(page.Row(list(row), keys, variables.get(t.name), pictures, is_flagged))
    titles = [*(column.title for column in _COLUMNS), "New \N{MINUS SIGN} old"]
    page.write(file, title, totals, sections, titles, rows)
