"""Prints the tables of docs/performance.md, and exits with an error if a target is missed."""

from __future__ import annotations

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ckptcodec.wire import native
from scripts.bench import export, fallback, growth, models, remote, scale, tools
from scripts.bench.memory import in_new_process
from scripts.bench.timing import milliseconds
from scripts.bench.workloads import WORKLOADS

# How many times faster than TensorFlow we mean to be.
TARGETS = {
    "dense v3 load": 5,
    "dense v3 load, copy=False": 15,
    "dense v3 save": 4,
    "dense v3 ls": 35,
    "dense bundle load": 1.5,
    "dense bundle save": 1.4,
    "half v3 load": 6,
    "half v3 save": 3,
    "int8 v3 load": 3,
    "int8 v3 save": 3,
    "int64 v3 load": 1.5,
    "int64 v3 save": 1.5,
    "many v3 load": 40,
    "many v3 save": 4,
    "many bundle load": 4,
    "many bundle save": 4,
}
MIN_OF_BARE = 0.87  # the bare loop's time over ours, for a load of "dense"
MAX_GROWTH = 12
MAX_MIB = 64
MAX_MIB_FOR_A_TOOL = 256
MAX_MIB_FOR_A_MILLION = 600
MAX_MIB_FOR_STRINGS = 128
MAX_OVER_LOAD = 4  # in CPU time, on column slices
MAX_OVER_REMOTE_LOAD = 1.5
MAX_SECONDS_A_ROW = 1e-3
MIN_DESCRIBE_RATIO = 15
MAX_FOR_A_LARGE_GRAPH = 5, 500  # seconds and MiB
MAX_SECONDS_FOR_A_META = 0.05
MAX_SECONDS_TO_EXPORT = 3
MAX_OVER_TRANSFORMERS = 1.15
MIN_EXPORT_RATIOS = {"time": 5, "memory": 4}


def header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def speed(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    """Yields what is missed, as the other parts do."""
    import tensorflow as tf

    from scripts.bench.speed import rows

    print(f"TensorFlow {tf.__version__}")
    header(
        "Job",
        "Ours",
        "TensorFlow",
        "Ratio",
        "Target",
        "safetensors",
        "ztensor",
        "Bare loop",
        "Extra MiB: ours",
        "TensorFlow",
    )
    for workload in options.workloads:
        for job, format, times in rows(folder, workload, options.rounds):
            label, ratio = f"{workload} {format} {job}", times["theirs"] / times["ours"]
            path = folder / (f"{workload}-{format}" if job == "load" else "out")
            memory = [
                float(in_new_process("memory", side, job, workload, format, path))
                for side in ("ours", "theirs")
                if job in ("load", "save") and options.memory
            ]
            for file in folder.glob("out*"):
                file.unlink()
            sides = ("ours", "theirs", "safetensors", "ztensor", "bare")
            ours, theirs, *others = (milliseconds(times.get(side)) for side in sides)
            mebibytes = [f"{figure:.0f}" for figure in memory] or ["", ""]
            row(label, ours, theirs, f"{ratio:.2f}", TARGETS.get(label, ""), *others, *mebibytes)
            if ratio < TARGETS.get(label, 0):
                yield label
            if (workload, job) == ("dense", "load") and times["bare"] < MIN_OF_BARE * times["ours"]:
                yield f"{label}, against the bare loop"
            if memory and memory[0] >= MAX_MIB:
                yield f"{label}, in memory"


def against_scripts(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    from scripts.bench import rivals

    header("Job", "Ours", "The script", "Ratio", "Target")
    for label, least, times in rivals.rows(folder, options.workloads, options.rounds):
        ratio = times["theirs"] / times["ours"]
        row(
            label, milliseconds(times["ours"]), milliseconds(times["theirs"]), f"{ratio:.2f}", least
        )
        if ratio < least:
            yield label


def without_c(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    found = fallback.slowdowns(folder, min(options.rounds, 3))
    header("Times as long", *found)
    row("without the C module", *(f"{factor:.1f}" for factor in found.values()))
    yield from ()  # it has no target


def at_scale(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    header("3,000 column slices", "CPU", "Times `load`'s")
    for label, seconds, factor in scale.column_slices(folder, min(options.rounds, 3)):
        row(label, milliseconds(seconds), f"{factor:.1f}")
        if factor > MAX_OVER_LOAD:
            yield f"column slices, {label}"

    header("One row", "The first", "Each later one")
    for label, first, later in scale.single_rows(folder):
        row(label, milliseconds(first), f"{later * 1e3:.2f} ms")
        if later >= MAX_SECONDS_A_ROW:
            yield f"one row, {label}"

    header("Command", "100,000 tensors", "1,000,000", "Growth", "Peak MiB")
    for line, before, after, peak in scale.very_many(folder):
        times = f"{before:.2f} s", f"{after:.1f} s", f"{after / before:.1f}"
        row(f"`{line}`", *times, f"{peak:.0f}")
        if after / before > MAX_GROWTH or peak >= MAX_MIB_FOR_A_MILLION:
            yield f"a million tensors, {line}"

    header("Five million strings", "Time", "Peak MiB")
    for line, seconds, peak in scale.strings(folder):
        row(f"`{line}`", f"{seconds:.1f} s", f"{peak:.0f}")
        if peak >= MAX_MIB_FOR_STRINGS:
            yield f"five million strings, {line}"


def over_a_slow_link(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    header("With 50 ms a request", "Time", "Times `load`'s")
    for label, seconds, factor in remote.rows(folder, options.workloads, min(options.rounds, 5)):
        row(label, milliseconds(seconds), f"{factor:.2f}")
        if factor > MAX_OVER_REMOTE_LOAD:
            yield f"{label}, over a slow link"


def grow(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    header("Job", "Before", "At ten times", "Growth", "Extra MiB")
    for case, words in growth.CASES.items():
        for format in ("v3", "bundle"):
            for job, found in growth.measure(
                case, format, folder, min(options.rounds, 3 if case == "dense" else 5)
            ).items():
                label, factor = f"{words}, {format} {job}", found["10"] / found["1"]
                memory = f"{found['memory']:.0f}" if "memory" in found else ""
                row(
                    label,
                    milliseconds(found["1"]),
                    milliseconds(found["10"]),
                    f"{factor:.1f}",
                    memory,
                )
                if (factor > MAX_GROWTH and "bare" not in job) or found.get("memory", 0) >= MAX_MIB:
                    yield label


def use_tools(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    times = tools.diff_and_load(folder, options.rounds)
    print("\nIdentical dense files:", ", ".join(f"{k} {milliseconds(t)}" for k, t in times.items()))
    if times["diff"] > times["load both"]:
        yield "diff of identical files"
    times = tools.cost_of_profiling(folder, options.rounds)
    off, on = times["hooks"] / times["off"], times["on"] / times["off"] - 1
    print(f"Profiling a dense load of {milliseconds(times['off'])}: {off:.2%} off, {on:.1%} on")
    if off >= 0.01 or on >= 0.05:
        yield "the cost of profiling"
    header("Command", "Time", "Peak MiB")
    for line, seconds, mebibytes in tools.commands(folder):
        row(f"`{line}`", f"{seconds:.1f} s", f"{mebibytes:.0f}")
        if mebibytes >= MAX_MIB_FOR_A_TOOL:
            yield line


def export_bert(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    found = export.measure(folder, min(options.rounds, 5))
    header("Export of BERT-base", "Ours", "transformers 4", "Ratio", "Target")
    for (label, least), unit, ours, theirs in zip(
        MIN_EXPORT_RATIOS.items(),
        ("{:.2f} s", "{:,.0f} MiB"),
        found["ours"],
        found["theirs"],
        strict=True,
    ):
        row(label, unit.format(ours), unit.format(theirs), f"{theirs / ours:.1f}", least)
        if theirs / ours < least:
            yield f"export, in {label}"


def read_models(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    rounds = min(options.rounds, 5)
    header("`describe` of", "Ours", "`saved_model_cli show --all`", "Ratio")
    for label, times in models.against_saved_model_cli(folder, min(rounds, 3)):
        ratio = times["theirs"] / times["ours"]
        row(label, f"{times['ours']:.2f} s", f"{times['theirs']:.1f} s", f"{ratio:.1f}")
        if ratio < MIN_DESCRIBE_RATIO:
            yield f"describe, of {label}"

    header("`describe` of a graph", "Time", "Peak MiB")
    for share, others in (("a seventh", 30), ("all", 0)):
        for nodes, seconds, peak in (found := list(models.large_graphs(folder, others))):
            row(label := f"{nodes:,} nodes, {share} forward", f"{seconds:.2f} s", f"{peak:.0f}")
            if seconds >= MAX_FOR_A_LARGE_GRAPH[0] or peak >= MAX_FOR_A_LARGE_GRAPH[1]:
                yield f"describe, of {label}"
        if found[1][1] / found[0][1] > MAX_GROWTH:
            yield f"describe, in growth with {share} forward"

    times = models.listing_with_a_graph(folder, options.rounds)
    header("`ls` of BERT-base", "Without its `.meta`", "With it")
    row("with Adam's slots", milliseconds(times["False"]), milliseconds(times["True"]))
    if times["True"] - times["False"] > MAX_SECONDS_FOR_A_META:
        yield "ls, with a .meta file"

    header("ResNet50 to PyTorch, from", "Time", "Peak MiB")
    for label, seconds, peak in models.exporting(folder, rounds):
        row(label, f"{seconds:.2f} s", f"{peak:.0f}")
        if seconds >= MAX_SECONDS_TO_EXPORT:
            yield f"export of ResNet50, from {label}"

    header("Its forward pass", "Ours", "transformers' ResNet-50", "Ratio")
    for batch, times in models.forward_pass(folder, options.rounds):
        ratio = times["theirs"] / times["ours"]
        row(f"a batch of {batch}", *map(milliseconds, times.values()), f"{ratio:.2f}")
        if 1 / ratio > MAX_OVER_TRANSFORMERS:
            yield f"ResNet50's forward pass, on {batch}"


def use_cluster(folder: Path, options: argparse.Namespace) -> Iterator[str]:
    from scripts.bench import cluster

    header("On two workers", "Time", "Peak MiB of a worker")
    for label, seconds, mebibytes in cluster.jobs(folder):
        row(label, f"{seconds:.0f} s", f"{mebibytes:.0f}")
        if mebibytes >= 1024:
            yield label


PARTS = {
    "speed": speed,
    "scripts": against_scripts,
    "fallback": without_c,
    "scale": at_scale,
    "remote": over_a_slow_link,
    "growth": grow,
    "tools": use_tools,
    "export": export_bert,
    "models": read_models,
    "cluster": use_cluster,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    options = parser.parse_args()

    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, NumPy {np.__version__}, "
        f"{native.describe()}; medians of {options.rounds}"
    )
    missed: list[str] = []
    for part in options.parts:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            missed += PARTS[part](Path(folder), options)
    print(f"\nMissed: {'; '.join(missed)}" if missed else "\nEvery target was met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
