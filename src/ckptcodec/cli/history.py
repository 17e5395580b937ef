"""``ckpt-inspect history``: each tensor through the checkpoints of a run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from ckptcodec.cli import figures, options, output, terminal
from ckptcodec.cli.column import VARIABLE, Column
from ckptcodec.cli.listings import JsonList, Table
from ckptcodec.cli.options import ReportFile
from ckptcodec.core import folding
from ckptcodec.errors import some_of
from ckptcodec.runs import history as tool
from ckptcodec.runs.history import History, Sighting, TensorHistory
from ckptcodec.storage.store import StorePath

_MAX_MOVERS = 5
_MAX_NAMED = 8  # after folding
_COLUMNS = [
    Column("Name"),
    Column("Shape", "shape", worth=1),
    Column("First norm", "number", worth=2, style=figures.alarm),
    Column("Last norm", "number", worth=4, style=figures.alarm),
    Column("Moved", "number"),
    Column("Norm", worth=3),
    Column("Movement"),
]


@click.command()
@options.path("directory", metavar="DIR")
@options.filters
@options.steps
@options.html
@options.as_json
def history(
    directory: StorePath,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    steps: str | None,
    html: ReportFile | None,
    as_json: bool,
) -> None:
    """Find the first NaN of a run, and which weights moved.

    It follows each tensor through the checkpoints in DIR, by step: its norm, and how far it moved
    since the checkpoint before.

    \b
    Examples:
      ckpt-inspect history runs/bert/ --html history.html
      ckpt-inspect history runs/bert/ --include '*/kernel'
    """
    with output.bar("Reading") as advance:
        found = tool.history(
            directory, include=include, exclude=exclude, progress=advance, steps=steps
        )
    if html:
        _write_page(html, str(directory), found)
    if as_json:
        tensors = ({"name": name, **vars(each)} for name, each in found.tensors.items())
        output.print_json(vars(found) | {"tensors": JsonList(map(figures.for_json, tensors))})
        return

    span = " to ".join(map(str, dict.fromkeys([found.steps[0], found.steps[-1]])))
    checkpoints = output.count(len(found.steps), "checkpoint")
    terminal.say(f"{directory}: {checkpoints}, step {span}", "bold")
    for sentence in _alarms(found):
        terminal.say(sentence, "red")
    for sentence in _findings(found):
        terminal.say(sentence)
    if found.tensors:
        print()
        rows = ([*_row(n, t), *_sparklines(t), t.variable or ""] for n, t in found.tensors.items())
        Table([*_COLUMNS, VARIABLE], rows).print(is_by_name=True)


def _alarms(found: History) -> Iterator[str]:
    first, nan = found.first_non_finite, found.first_nan
    sightings = {}
    if first and first != nan:
        is_mixed = nan is not None and nan["path"] == first["path"]
        sightings["NaN or Inf" if is_mixed else "Inf"] = first
    if later := _first_new_inf(found):
        sightings["new Inf"] = later
    if nan:
        sightings["NaN"] = nan
    for what, seen in sorted(sightings.items(), key=lambda s: found.paths.index(s[1]["path"])):
        names = _listed(found, seen["tensors"], among=list(found.tensors))
        yield f"First {what}: step {seen['step']} ({seen['path']}), in {names}"
    for problem in found.damaged.values():
        yield f"Damaged, and passed over: {problem}"


def _first_new_inf(found: History) -> Sighting | None:
    """An Inf that is there from the start is likely meant, as in a mask or a best loss so far."""
    others = {name: t.inf_counts for name, t in found.tensors.items() if not t.inf_counts[0]}
    if len(others) == len(found.tensors):
        return None
    for position, (path, step) in enumerate(zip(found.paths, found.steps, strict=True)):
        if names := [name for name, counts in others.items() if counts[position]]:
            return Sighting(path=path, step=step, tensors=names)
    return None


def _findings(found: History) -> Iterator[str]:
    if not found.tensors:
        yield "There is no tensor of numbers to follow."
    elif not found.first_non_finite:
        yield "No NaN or Inf."
    weights = _weights(found)
    if len(found.steps) == 1:
        yield "It takes a second checkpoint to see what moved."
    elif found.never_moved:
        share = f"{len(found.never_moved):,} of {output.count(len(weights), 'weight')}"
        yield f"Never moved ({share}): {_listed(found, found.never_moved, among=weights)}"
    elif weights:
        yield "No weight stayed the same."
    if names := found.moved_most[:_MAX_MOVERS]:
        shares = (figures.change(found.tensors[name].moved) for name in names)
        yield "Moved most: " + ", ".join(map("{} ({})".format, _labels(found, names), shares))
    yield f"Resume from: {found.resume_from or 'none, as each is damaged or has diverged'}"


def _labels(found: History, keys: Sequence[str]) -> list[str]:
    """A variable goes by its own name, if no other has that."""
    uses = Counter(tensor.variable for tensor in found.tensors.values())
    own = (found.tensors[key].variable for key in keys)
    return [name if name and uses[name] == 1 else key for key, name in zip(keys, own, strict=True)]


def _listed(found: History, keys: Sequence[str], among: Sequence[str]) -> str:
    labels = _labels(found, keys)
    if len(folding.fold(labels)) > _MAX_NAMED:
        labels = folding.scopes(labels, _labels(found, among))
    return some_of(folding.fold(labels), _MAX_NAMED)


def _weights(found: History) -> list[str]:
    return [name for name, tensor in found.tensors.items() if tensor.is_weight]


def _norms(tensor: TensorHistory) -> tuple[float, float]:
    """The first and the last."""
    present = [norm for norm in tensor.l2_norms if norm is not None]
    return present[0], present[-1]


def _row(name: str, tensor: TensorHistory) -> list[str]:
    norms = map(figures.number, _norms(tensor))
    return [name, figures.index(tensor.shape), *norms, figures.change(tensor.moved)]


def _sparklines(tensor: TensorHistory) -> list[str]:
    return [
        figures.trend(tensor.l2_norms, from_zero=False),
        figures.trend(tensor.distances[1:], from_zero=True),
    ]


def _write_page(file: ReportFile, title: str, found: History) -> None:
    from ckptcodec.cli.html import page

    rows = []
    for name, tensor in found.tensors.items():
        keys = [None, math.prod(tensor.shape), *_norms(tensor), tensor.moved]
        pictures = [page.trend(tensor.l2_norms), page.trend(tensor.distances[1:])]
        is_flagged = any(tensor.nan_counts) or any(tensor.inf_counts)
        rows.append(page.Row(_row(name, tensor), keys, tensor.variable, pictures, is_flagged))

    weights = _weights(found)
    layers = page.by_layer(zip(_labels(found, weights), weights, strict=True))
    shares = {
        layer: [_share([found.tensors[key] for key in keys], i) for i in range(len(found.steps))]
        for layer, keys in layers.items()
    }
    caption = "How far a layer's weights moved since the checkpoint before, over their norm."
    sections = [
        page.findings([*_alarms(found), *_findings(found)]),
        page.heat_map("Layers by step", caption, found.steps, shares),
    ]
    counts = {"checkpoints": found.steps, "damaged": found.damaged, "tensors": found.tensors}
    totals = {label: f"{len(items):,}" for label, items in counts.items()}
    titles = [column.title for column in _COLUMNS]
    page.write(file, f"History: {title}", totals, sections, titles, rows)


def _share(layer: list[TensorHistory], position: int) -> float | None:
    """Its weights count as one vector, so that a small bias does not speak for a large kernel."""
    if any(tensor.nan_counts[position] for tensor in layer):
        return math.nan
    if any(tensor.inf_counts[position] for tensor in layer):
        return math.inf
    compared = [tensor for tensor in layer if tensor.distances[position] is not None]
    if not compared:
        return None
    distance = math.hypot(*(tensor.distances[position] or 0 for tensor in compared))
    norms = (math.hypot(*(t.l2_norms[i] or 0 for t in compared)) for i in (position - 1, position))
    return distance and distance / max(norms)
