"""``--profile`` and ``--trace``, which every command takes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from ckptcodec.cli import options, output
from ckptcodec.cli.column import Column
from ckptcodec.cli.listings import Table

if TYPE_CHECKING:
    from ckptcodec.engine.profile import Profile
    from ckptcodec.metrics.records import PipelinePerformanceMetrics


def add_options(command: click.Command) -> click.Command:
    run = command.callback
    assert run is not None

    def measured(is_profiled: bool, trace: str | None, **arguments: Any) -> Any:
        if not is_profiled and trace is None:
            return run(**arguments)
        from ckptcodec.engine import guard
        from ckptcodec.engine.profile import profile

        file = None if trace is None else options.checked(guard.TRACE, trace)
        with profile() as found:
            try:
                return run(**arguments)
            finally:  # a failure is when the figures are wanted most
                sys.stdout.flush()
                if is_profiled:
                    _print(found)
                if file:
                    found.write_trace(file.path, overwrite=file.overwrite)

    command.callback = measured
    command.params += [
        click.Option(
            ["--profile", "is_profiled"], is_flag=True, help="Report times on standard error."
        ),
        click.Option(["--trace"], metavar="FILE", help="Write a trace that Perfetto opens."),
    ]
    if not any(parameter.name == "force" for parameter in command.params):
        text = "Let a page or a trace replace a file of another kind."
        details: dict[str, Any] = {"is_flag": True, "is_eager": True, "expose_value": False}
        command.params.append(
            click.Option(["--force"], callback=options.note_force, help=text, **details)
        )
    return command


def formatted(metrics: PipelinePerformanceMetrics) -> dict[str, str]:
    from ckptcodec.cli import figures  # only a profile has to wait for it

    units: dict[str, Callable[[Any], str]] = {
        **dict.fromkeys(("peak_memory_usage", "avg_memory_usage", "data_size"), output.size),
        **dict.fromkeys(("latency", "io_wait_time"), _milliseconds),
        "throughput": _rate,
        "power_consumption": "{:.1f} W".format,
    }
    return {
        name: "not measured" if value is None else units.get(name, figures.percent)(value)
        for name, value in vars(metrics).items()
    }


def _print(found: Profile) -> None:
    columns = [
        Column("Operation"),
        Column("Count", "number"),
        Column("Errors", "number", worth=4, usual="0"),
        Column("Bytes", "number"),
        Column("Bandwidth", "number"),
        Column("P50", "number", worth=3),
        Column("P95", "number", worth=1),
        Column("P99", "number", worth=2),
    ]
    rows = [
        [
            *(kind, f"{s.count:,}", f"{s.errors:,}", output.size(s.bytes), _rate(s.bandwidth or 0)),
            *map(_milliseconds, (s.p50, s.p95, s.p99)),
        ]
        for kind, s in found.summary.items()
    ]
    with redirect_stdout(sys.stderr):
        print()
        Table(columns, rows).print()
        print()
        Table([Column(""), Column("", "number")], formatted(found.metrics).items()).print()


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms"


def _rate(bytes_a_second: float) -> str:
    return f"{output.size(round(bytes_a_second))}/s"
