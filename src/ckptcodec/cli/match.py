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
from ckptcodec.porting.match import MatchReport
from ckptcodec.porting.matching import as_rules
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

    Exits with 0 if every weight on both sides is paired by value, and else with 1.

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
    counts = Counter(pair.evidence for pair in report.pairs)
    totals = [f"{counts[evidence]:,} by {evidence}" for evidence in ("value", "name", "shape")]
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
        alike[pair.evidence, *pair.notes].append(pair)
    rows = []
    for evidence, pairs in alike.items():
        firsts = as_rules.one_to_one(pairs)
        groups = [each.pairs for each in as_rules.fold(firsts, (pair.source for pair in firsts))]
        stated = set(map(id, firsts))
        for group in groups + [[pair] for pair in pairs if id(pair) not in stated]:
            sources = folding.fold(pair.source for pair in group)
            targets = folding.fold(pair.target for pair in group)
            for source, target in zip(sources, targets, strict=True):
                rows.append([source, target, group[0].rearrange or "", "; ".join(evidence)])
    return sorted(rows)


def _leftovers(report: MatchReport) -> Iterator[str]:
    for group in report.ambiguous:
        sources, targets = folding.listed(group["sources"]), folding.listed(group["targets"])
        yield f"Ambiguous: {sources} could be any of {targets}"
    for side, shapes in (("source", report.unmatched_source), ("target", report.unmatched_target)):
        ambiguous = {name for group in report.ambiguous for name in group[f"{side}s"]}
        for shape, names in _by_shape(shapes, ambiguous).items():
            yield f"Only in the {side}, of shape {list(shape)}: {folding.listed(names)}"


def _by_shape(shapes: Mapping[str, Shape], but: set[str]) -> dict[Shape, list[str]]:
    groups = defaultdict(list)
    for name, shape in shapes.items():
        if name not in but:
            groups[shape].append(name)
    return groups


def _copies(report: MatchReport) -> Iterator[str]:
    stated = set(map(id, as_rules.one_to_one(report.pairs)))
    for pair in report.pairs:
        if id(pair) not in stated:
            yield f"Tied, and so given only once: {pair.source!r} and {pair.target!r}"
