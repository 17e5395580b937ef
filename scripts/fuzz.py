"""Run atheris on the readers: `python -m scripts.fuzz FOLDER [libFuzzer's flags]`.

FOLDER keeps the inputs from one run to the next, and any finding is written beside it.
"""

from __future__ import annotations

import hashlib
import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ckptcodec"]):
    from scripts import fuzz_target


def main(folder: str, *flags: str) -> None:
    os.fsync = lambda descriptor: None  # salvage would spend its time waiting for the disk
    inputs = Path(folder)
    inputs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for seed in fuzz_target.seeds(Path(scratch)):
            (inputs / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        limits = ["-timeout=30", "-max_len=2048", f"-artifact_prefix={folder}-"]
        arguments = [sys.argv[0], folder, *limits, *flags]
        atheris.Setup(arguments, lambda data: fuzz_target.check(data, Path(scratch)))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
