"""``ckpt-inspect salvage``: a sound checkpoint from what is left of a damaged one."""

from __future__ import annotations

import click

from ckptcodec.cli import options, output
from ckptcodec.cli.verify import document, print_problems
from ckptcodec.engine.target import FormatName
from ckptcodec.storage.store import StorePath
from ckptcodec.tools import salvage as tool


@click.command()
@options.path("source")
@options.path("target")
@options.format("the source's")
@options.force
@options.as_json
def salvage(
    source: StorePath, target: StorePath, format: FormatName | None, force: bool, as_json: bool
) -> None:
    """Copy the tensors that pass their checksums to TARGET, and list what is lost.

    SOURCE is never changed.

    \b
    Example:
      ckpt-inspect salvage half-downloaded.ckpt rescued.ckpt
    """
    with output.bar("Salvaging") as advance:
        report = tool.salvage(source, target, format, overwrite=force, progress=advance)
    if as_json:
        output.print_json({"path": report.path} | document(report))
        return
    print_problems(report.problems, with_places=False)
    if report.lost:
        print(f"Lost {output.count(len(report.lost), 'tensor')}:")
        print("\n".join(output.printable(f"  {name}") for name in report.lost))
    print(output.printable(f"Wrote {output.count(len(report.intact), 'tensor')} to {report.path}"))
