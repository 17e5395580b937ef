"""``ckpt-inspect export``: a model for PyTorch, Keras 3 or transformers."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import click

from ckptcodec.cli import model_options, options, output
from ckptcodec.porting import export as tool
from ckptcodec.porting.config import Settings
from ckptcodec.porting.families import FAMILIES
from ckptcodec.storage.store import StorePath

_BACK_ENDS = ("torch", "jax", "tensorflow")


@click.command()
@options.path("source")
@options.path("target")
@click.option("--to", type=click.Choice(tool.TARGETS), help="By default, as described above.")
@model_options.choice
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
    target: StorePath,
    config: tuple[str, ...],
    tokenizer: str | None,
    force: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Turn a model into one for PyTorch, Keras 3 or transformers.

    A TARGET that ends in .keras is for Keras 3. A BERT, ALBERT, ELECTRA, GPT-2 or T5 becomes a
    folder that transformers loads. Any other model becomes a folder with a PyTorch module,
    model.py, and its weights. SOURCE may also be the zip or tar archive in which the model was
    published.

    \b
    Examples:
      ckpt-inspect export saved_model/ ported/
      ckpt-inspect export model.ckpt ported/ --output logits
      ckpt-inspect export old.h5 new.keras
      ckpt-inspect export uncased_L-12_H-768_A-12.zip bert/
      ckpt-inspect export runs/gpt2/model-1000 tuned/ --config n_head=12
    """
    settings = list(map(_settings, config))
    _choose_a_back_end_for_keras()
    with output.bar("Exporting") as advance:
        report = tool.export(
            source,
            target,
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
    models = {"torch": "PyTorch module", "keras": "Keras 3 model"}
    model = models.get(report.to) or report.config["architectures"][0]
    article = "an" if model[0] in "AE" else "a"
    print(output.printable(f"Wrote {article} {model} of {written}, to {report.path}"))
    listed = {"Files": report.files * (report.to != "keras"), "Inputs": report.inputs}
    for title, names in (listed | {"Outputs": report.outputs}).items():
        if names:
            print(output.printable(f"{title}: {', '.join(names)}"))
    if "do_lower_case" in report.tokenizer_config:
        print(f"The tokenizer is {'un' * bool(report.tokenizer_config['do_lower_case'])}cased")
    for key, why in report.assumed.items():
        print(output.printable(f"Assumed {key} = {why}"))
    for why, count in sorted(Counter(report.dropped.values()).items()):
        print(f"Dropped {output.count(count, f'{why} tensor')}")


def _choose_a_back_end_for_keras() -> None:
    """Keras would want TensorFlow. The file that it writes is the same on any back end."""
    if "keras" not in sys.modules and (found := next(filter(find_spec, _BACK_ENDS), None)):
        os.environ.setdefault("KERAS_BACKEND", found)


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
