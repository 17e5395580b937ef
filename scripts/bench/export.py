"""Exporting BERT-base, beside the conversion script of transformers 4, as whole processes."""

from __future__ import annotations

import compileall
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import ckptcodec as cc
from scripts import authors
from scripts.bench.timing import medians

BERT_BASE = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "hidden_act": "gelu",
}
# Runs a module, and then prints the most memory that the process ever had resident.
MEASURED = """
import atexit, re, runpy, sys
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.findall(r"VmHWM:\\s*(\\d+)", status())[0]))
sys.argv.pop(0)
runpy.run_module(sys.argv[0], run_name="__main__")
"""


def measure(folder: Path, rounds: int) -> dict[str, tuple[float, float]]:
    """The seconds and the peak MiB, under "ours" and "theirs"."""
    source, settings, out = folder / "bert_model.ckpt", folder / "bert_config.json", folder / "out"
    cc.save(source, authors.values(authors.bert(BERT_BASE)), "bundle")
    settings.write_text(json.dumps(BERT_BASE))
    for package in (Path(cc.__file__).parent, Path(sys.prefix)):
        compileall.compile_dir(package, quiet=2, workers=0)

    commands = {
        "ours": ["ckptcodec", "export", source, out / "bert"],
        "theirs": [
            "transformers.models.bert.convert_bert_original_tf_checkpoint_to_pytorch",
            *("--tf_checkpoint_path", source, "--bert_config_file", settings),
            *("--pytorch_dump_path", out / "pytorch_model.bin"),
        ],
    }
    peaks = dict.fromkeys(commands, 0.0)

    def run(side: str) -> None:
        words = [sys.executable, "-c", MEASURED, *commands[side]]
        done = subprocess.run(words, env=authors.transformers_4(), capture_output=True, check=True)
        peaks[side] = max(peaks[side], int(done.stdout.split()[-1]) / 1024)

    def clear() -> None:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        os.sync()

    times = medians({side: partial(run, side) for side in commands}, rounds, clear)
    return {side: (times[side], peaks[side]) for side in commands}
