"""Options that several commands take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_args

import click

from ckptcodec.formats.stored import Format

Decorator = Callable[[Any], Any]

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
verify = click.option(
    "--verify/--no-verify", default=True, help="Check the checksums of what is read (default)."
)
force = click.option("--force", is_flag=True, help="Replace the target if it exists.")
skip_unsupported = click.option(
    "--skip-unsupported", is_flag=True, help="Leave out tensors that the target cannot hold."
)
html = click.option(
    "--html",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Also write a page to open in a browser.",
)


def filters(command: Any) -> Any:
    for name, text in (("--exclude", "Leave out"), ("--include", "Take only")):
        text = f"{text} the tensors that match; may be repeated."
        command = click.option(name, metavar="GLOB", multiple=True, help=text)(command)
    return command


def format(default: str) -> Decorator:
    return click.option(
        "--format",
        type=click.Choice(get_args(Format)),
        help=f"Of the target. By default its suffix decides, or else it is {default}.",
    )
