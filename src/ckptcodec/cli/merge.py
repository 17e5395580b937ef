"""``ckpt-inspect merge``: several checkpoints as one."""

from __future__ import annotations

from typing import Any, get_args

import click

from ckptcodec.cli import options, output
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import merge as tool


@click.command()
@options.path("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.path("target")
@click.option(
    "--on-conflict",
    type=click.Choice(get_args(tool.OnConflict)),
    default="error",
    help="Which source gives a name that is in several. By default that is an error.",
)
@options.format("bundle if the first source is one, and else v3")
@options.skip_unsupported
@options.metadata
@options.state_file
@options.force
@options.as_json
def merge(
    sources: tuple[StorePath, ...], target: StorePath, force: bool, as_json: bool, **rest: Any
) -> None:
    """Write the tensors of all the SOURCEs to TARGET.

    \b
    Example:
      ckpt-inspect merge pretrained.ckpt head.ckpt model.ckpt --on-conflict last
    """
    if not force:
        options.require_new_target(target, "merge")
    with output.bar("Merging") as advance:
        path = tool.merge(sources, target, overwrite=force, progress=advance, **rest)
    if as_json:
        output.print_json({"path": path})
    else:
        print(output.printable(f"Wrote the merged checkpoint to {path}"))
