"""``ckpt-inspect tune``: the thread count and read size that suit a checkpoint's storage."""

from __future__ import annotations

from dataclasses import asdict

import click

from ckptcodec.cli import options, output, profiling
from ckptcodec.cli.column import Column
from ckptcodec.cli.listings import Table
from ckptcodec.core import parallel
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import tune as tool

_SHOWN = ("throughput", "latency", "cpu_utilization", "io_wait_time", "peak_memory_usage")
_COLUMNS = [
    Column("Threads", "number"),
    Column("Read size", "number"),
    Column("Throughput", "number"),
    Column("Latency", "number", worth=2),
    Column("CPU", "number", worth=4),
    Column("I/O wait", "number", worth=3),
    Column("Peak memory", "number", worth=1),
]


@click.command()
@options.path("path")
@click.option(
    "--mebibytes", type=click.IntRange(1), default=256, help="To read in each trial (256)."
)
@click.option("--warm", is_flag=True, help="Leave the files in the page cache.")
@options.as_json
def tune(path: StorePath, mebibytes: int, warm: bool, as_json: bool) -> None:
    """Try thread counts and read sizes, and say which are best here.

    \b
    Example:
      ckpt-inspect tune /mnt/nfs/model.ckpt
    """
    with output.bar("Trying") as advance:
        report = tool.tune(path, max_bytes=mebibytes << 20, cold=not warm, progress=advance)
    if as_json:
        output.print_json(asdict(report))
        return
    rows = [
        [
            str(t.threads),
            output.size(t.read_size),
            *map(profiling.formatted(t.metrics).__getitem__, _SHOWN),
        ]
        for t in report.trials
    ]
    Table(_COLUMNS, rows).print()
    arguments = ", ".join(f"{name}={value}" for name, value in report.options.items())
    print(f"\nReading is bound by {'I/O' if report.bound == 'io' else 'the CPU'}. Best:")
    print(f"  ckptcodec.open(path, {arguments})\n  export {parallel.VARIABLE}={report.environment}")
