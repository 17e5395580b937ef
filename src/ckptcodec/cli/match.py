"""``ckpt-inspect match``: which weight of one checkpoint is which of another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import click

from ckptcodec.cli import options, output, terminal
from ckptcodec.cli.column import Column
from ckptcodec.cli.listings import Table
from ckptcodec.core import folding
from ckptcodec.core.regions import Shape
from ckptcodec.engine import guard
from ckptcodec.porting import match as tool
from ckptcodec.porting.layers.ports import Port
from ckptcodec.porting.match import MatchReport
from ckptcodec.porting.matching import as_rules
from ckptcodec.porting.matching.links import COPY, Link
from ckptcodec.storage.store import StorePath
from ckptcodec.tools.inputs import opened


@click.command()
@options.path("source")
@options.path("target")
@click.option("--write-rules", metavar="FILE", help="Write the mapping as rules, for convert.")
@options.exclude
@options.force
@options.as_json
def match(
    source: StorePath,
    target: StorePath,
    write_rules: str | None,
    exclude: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Pair the weights of two checkpoints, whatever they are called.

    Exits with 0 if every weight on both sides is paired by value, and nothing shows the port
    to be wrong. Else it exits with 1.

    \b
    Examples:
      ckpt-inspect match bert_model.ckpt model.safetensors
      ckpt-inspect match trained.ckpt fresh.safetensors --write-rules port.toml
    """
    file = options.checked(guard.RULES, write_rules, default=False) if write_rules else None
    with opened(source) as old, opened(target) as new, output.bar("Matching") as advance:
        report, folded = tool.match_sets(old, new, exclude, advance)
    if file:
        remarks = [f"From {source} to {target}.", *_leftovers(report), *_copies(report)]
        text = as_rules.as_toml(folded, list(map(output.printable, remarks)))
        file.write(text.encode(errors="backslashreplace"))
    if as_json:
        output.print_json({"ok": report.ok, **asdict(report)})
    else:
        _print(report)
    if not report.ok:
        raise click.exceptions.Exit(output.FOUND_SOMETHING)


def _print(report: MatchReport) -> None:
    if report.pairs:
        _print_pairs(_rows(report))
        print()
    if lines := list(_leftovers(report)):
        for line in lines:
            terminal.say(line)
        print()
    counts = Counter[str](pair.evidence for pair in report.pairs)
    kinds = ["value", *["layer"] * ("layer" in counts), "name", "shape"]
    totals = [f"{counts[evidence]:,} by {evidence}" for evidence in kinds]
    ours, theirs = len(report.unmatched_source), len(report.unmatched_target)
    left = f"{ours:,} in the source, {theirs:,} in the target"
    terminal.say(f"Paired {', '.join(totals)}; left: {left}")


def _print_pairs(rows: list[list[str]]) -> None:
    """Notes must not be cut short, so on a terminal they are footnotes."""
    numbers: dict[str, int] = {}
    for row in rows:
        evidence, _, notes = row[-1].partition("; ")
        if notes and terminal.is_in_use():
            row[-1] = f"{evidence} [{numbers.setdefault(notes, len(numbers) + 1)}]"
    columns = [Column("Source"), Column("Target"), Column("Rearrange"), Column("Evidence")]
    Table(columns, rows).print(is_by_name=True)
    for notes, number in numbers.items():
        terminal.say(f"[{number}] {notes}")


def _rows(report: MatchReport) -> list[list[str]]:
    """Layers share a row if each has the same number on both sides."""
    alike = defaultdict(list)
    for pair in report.pairs:
        link = Link(Port((pair.source,), (pair.target,), {}), pair.evidence, [])
        alike[pair.rearrange or "", pair.evidence, *pair.notes].append(link)
    rows = []
    for (pattern, *evidence), found in alike.items():
        keys = [link.port.sources[0] for link in found]
        is_one_to_one = len(set(keys)) == len(keys) == len({link.port.targets for link in found})
        folded = as_rules.fold(found, keys) if is_one_to_one else []
        for group in [each.links for each in folded] or [[link] for link in found]:
            sources = folding.fold(link.port.sources[0] for link in group)
            targets = folding.fold(link.port.targets[0] for link in group)
            for source, target in zip(sources, targets, strict=True):
                rows.append([source, target, pattern, "; ".join(evidence)])
    return sorted(rows)


def _leftovers(report: MatchReport) -> Iterator[str]:
    for group in report.ambiguous:
        sources, targets = folding.listed(group["sources"]), folding.listed(group["targets"])
        yield f"Ambiguous: {sources} could be any of {targets}"
    listed = {name for group in report.ambiguous for name in group["targets"]}
    unsettled = {name: why for name, why in report.unsettled.items() if name not in listed}
    for verdict, reasons in (("Unsettled", unsettled), ("Wrong", report.wrong)):
        alike: defaultdict[str, list[str]] = defaultdict(list)
        for name, why in reasons.items():
            alike[why] += [name] if verdict == "Unsettled" or name not in unsettled else []
        yield from (f"{verdict}: {folding.listed(n)}: {why}" for why, n in alike.items() if n)
    if report.created:
        yield f"Created, as the source has no such weight: {folding.listed(report.created)}"
    for side, shapes in (("source", report.unmatched_source), ("target", report.unmatched_target)):
        ambiguous = {name for group in report.ambiguous for name in group[f"{side}s"]}
        for shape, names in _by_shape(shapes, ambiguous | unsettled.keys()).items():
            yield f"Only in the {side}, of shape {list(shape)}: {folding.listed(names)}"


def _by_shape(shapes: Mapping[str, Shape], but: set[str]) -> dict[Shape, list[str]]:
    groups = defaultdict(list)
    for name, shape in shapes.items():
        if name not in but:
            groups[shape].append(name)
    return groups


def _copies(report: MatchReport) -> Iterator[str]:
    for pair in report.pairs:
        if COPY in pair.notes:
            yield f"Tied, and so given only once: {pair.source!r} and {pair.target!r}"
