"""``ckpt-inspect ls``: the tensors in a checkpoint."""

from __future__ import annotations

import click

from ckptcodec.cli import options
from ckptcodec.cli.tensor_list import print_tensors
from ckptcodec.storage.store import StorePath


@click.command()
@options.path("path")
@click.argument("patterns", metavar="[GLOB]...", nargs=-1)
@click.option("--tree", is_flag=True, help="Group names by their slashes, with subtotals.")
@click.option(
    "--sort",
    type=click.Choice(["name", "size"]),
    default="name",
    help="By name (default), or the largest first.",
)
@options.verify
@options.as_json
def ls(
    path: StorePath, patterns: tuple[str, ...], tree: bool, sort: str, verify: bool, as_json: bool
) -> None:
    """List the tensors, or those that match a GLOB.

    \b
    Examples:
      ckpt-inspect ls model.ckpt
      ckpt-inspect ls runs/bert/ '*/attention/*' --sort size
    """
    print_tensors(path, patterns, tree=tree, sort=sort, verify=verify, as_json=as_json)
