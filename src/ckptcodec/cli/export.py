"""``ckpt-inspect export``: a folder that transformers loads."""

from __future__ import annotations

import json
import os
from collections import Counter
from dataclasses import asdict
from typing import Any

import click

from ckptcodec.cli import options, output
from ckptcodec.porting import transformers_export as tool
from ckptcodec.porting.config import Settings
from ckptcodec.porting.families import FAMILIES
from ckptcodec.storage.store import StorePath


@click.command()
@options.path("source")
@options.path("folder")
@click.option("--family", type=click.Choice(list(FAMILIES)), help="By default it is detected.")
@click.option(
    "--config",
    metavar="KEY=VALUE|FILE",
    multiple=True,
    help="Settings, such as num_attention_heads=12, or a file of them; may be repeated.",
)
@click.option(
    "--tokenizer",
    metavar="PATH",
    help="Its folder or file, if it is not beside the checkpoint or the --config file.",
)
@options.exclude
@options.ema
@options.force
@options.as_json
def export(
    source: StorePath,
    folder: StorePath,
    config: tuple[str, ...],
    tokenizer: str | None,
    force: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Write a BERT, GPT-2 or T5 as a FOLDER that transformers loads.

    SOURCE may also be the zip or tar archive in which the checkpoint was published.

    \b
    Examples:
      ckpt-inspect export uncased_L-12_H-768_A-12.zip bert/
      ckpt-inspect export runs/gpt2/model-1000 tuned/ --config n_head=12
    """
    settings = list(map(_settings, config))
    with output.bar("Exporting") as advance:
        report = tool.export(
            source,
            folder,
            config=settings,
            tokenizer=None if tokenizer is None else options.resolved(tokenizer),
            overwrite=force,
            progress=advance,
            **rest,
        )
    if as_json:
        output.print_json(asdict(report))
        return
    written = f"{output.count(len(report.written), 'tensor')}, {output.size(report.nbytes)}"
    model = report.config["architectures"][0]
    print(output.printable(f"Wrote a {model} of {written}, to {report.path}"))
    print(f"Files: {', '.join(report.files)}")
    if "do_lower_case" in report.tokenizer_config:
        print(f"The tokenizer is {'un' * bool(report.tokenizer_config['do_lower_case'])}cased")
    for why, count in sorted(Counter(report.dropped.values()).items()):
        print(f"Dropped {output.count(count, f'{why} tensor')}")


def _settings(given: str) -> Settings:
    """A VALUE is JSON, or else text."""
    key, equals, value = given.partition("=")
    if not equals or not key.strip().isidentifier() or os.path.exists(given):
        return options.resolved(given)
    try:
        return {
            key.strip(): json.loads(value.lower() if value.lower() in ("true", "false") else value)
        }
    except ValueError:
        return {key.strip(): value}
